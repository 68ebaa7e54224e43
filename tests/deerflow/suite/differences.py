"""Reading differences.toml, and holding a run's outcomes against it."""

import re
import tomllib
from pathlib import Path
from typing import NamedTuple

PASSED = "Passed"


class Difference(NamedTuple):
    reason: str
    tests: list[str]
    evidence: str | None = None
    passes_without_receipts: bool = False
    may_pass: bool = False


_LISTING = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
FILES = _LISTING["files"]
DIFFERENCES = [Difference(**entry) for entry in _LISTING["difference"]]


def difference_of(test):
    return next((entry for entry in DIFFERENCES if test.partition("[")[0] in entry.tests), None)


def surprise(result):
    """What is wrong with how a test ended, or None."""
    listed = difference_of(result["test"])
    if listed is None:
        return "failed and is not listed" if result["outcome"] == "failed" else None
    if listed.evidence is None:
        return None
    if result["outcome"] != "failed":
        return None if listed.may_pass else f"is listed, but {result['outcome']}"
    return None if re.search(listed.evidence, result["report"]) else "failed for another reason"


def heading_of(result):
    """The line of the count that a test belongs to, or None if it says nothing about the stores."""
    if listed := difference_of(result["test"]):
        return listed.reason
    return PASSED if result["outcome"] == "passed" and result["called_a_store"] else None
