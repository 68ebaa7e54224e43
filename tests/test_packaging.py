"""What an installed copy holds."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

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
