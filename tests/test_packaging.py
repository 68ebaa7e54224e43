"""What an installed copy holds."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import threadlog

ROOT = Path(__file__).parent.parent
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
FILES = [
    Path(folder, name).relative_to(ROOT)
    for folder, _, names in os.walk(ROOT / "threadlog", followlinks=True)
    for name in names
    if not folder.endswith("__pycache__")
]


def test_every_package_is_listed():
    found = {".".join(path.parent.parts) for path in FILES if path.suffix == ".py"}
    assert sorted(found) == SETUPTOOLS["packages"]


def test_every_data_file_is_listed():
    patterns = SETUPTOOLS["package-data"]["*"]
    assert [path for path in FILES if path.suffix != ".py" and not any(map(path.match, patterns))] == []


def test_importing_and_opening_load_only_what_they_need(tmp_path):
    script = """
import sys, threadlog
loaded = lambda: sorted({"duckdb", "fastapi", "kafka", "langgraph", "pydantic"} & set(sys.modules))
print(loaded())
with threadlog.open(sys.argv[1]) as log:
    log.sync.runs.get("r1")
print(loaded())
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed.splitlines() == ["[]", "['duckdb', 'pydantic']"]


def test_each_name_that_type_checkers_see_can_be_imported():
    names = re.findall(r"import (\w+) as \1$", (ROOT / "threadlog" / "__init__.py").read_text(), re.MULTILINE)
    assert "open" in names
    assert [name for name in names if not hasattr(threadlog, name)] == []
