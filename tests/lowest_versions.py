"""Prints pip constraints that pin each dependency of the product to the lowest version that it allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in ("arrow", "postgres", "serve")]
for requirements in (project["dependencies"], *extras):
    for requirement in requirements:
        print("{}=={}".format(*re.match(r"([\w-]+).*?>=([\d.]+)", requirement).groups()))
