"""Whether a run delivered what it produced."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from threadlog.schemas.journal import RECEIPT_EVENT_TYPE, DeliveryRecorded
from threadlog.schemas.runs import OutputFile, RunFinalizing
from threadlog.schemas.values import dump_json

PRESENTED_EVENT_TYPE = "delivery.presented"
_NAMED_PATHS = 5


class Presentation(NamedTuple):
    tool: str
    path: str


def _covered(files: Iterable[OutputFile], presented: Iterable[str]) -> tuple[set[str], set[str]]:
    """The files that are, or lie inside, a presented path; and the presented paths that hold a file."""
    wanted = set(presented)
    covered, used = set(), set()
    for file in files:
        if holders := wanted.intersection([".", *accumulate(file.path.split("/"), "{}/{}".format)]):
            covered.add(file.path)
            used |= holders
    return covered, used


def _some(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _NAMED_PATHS} more" if len(paths) > _NAMED_PATHS else ""
    return ", ".join(paths[:_NAMED_PATHS]) + more


def receipt_for(
    finalizing: RunFinalizing,
    user_id: str | None,
    before: Sequence[OutputFile],
    after: Sequence[OutputFile],
    presentations: Sequence[Presentation],
    scan_error: str | None = None,
) -> DeliveryRecorded:
    """Satisfied when every new or changed file was presented, and all that was presented is there."""
    unchanged = {(file.path, file.sha256) for file in before}
    produced = [file for file in after if (file.path, file.sha256) not in unchanged]
    presented = list(dict.fromkeys(path for _, path in presentations))
    covered, used = _covered(after, presented)
    unpresented = [file.path for file in produced if file.path not in covered]
    missing = [path for path in presented if path not in used]
    fault = scan_error or (
        (unpresented and f"produced but never presented: {_some(unpresented)}")
        or (missing and f"presented but not in the output folder: {_some(missing)}")
    )
    outcome, error = finalizing.outcome, finalizing.error
    if fault and outcome == "success":
        outcome, error = "error", f"Delivery incomplete: {fault}"
    by_tool: dict[str, list[str]] = {}
    for tool, path in dict.fromkeys(presentations):
        by_tool.setdefault(tool, []).append(path)
    content = {
        "presented": len(presented),
        "paths": presented,
        "by_tool": by_tool,
        "produced_paths": [file.path for file in produced],
        "presented_paths": presented,
        "matched_paths": [file.path for file in produced if file.path in covered],
        "satisfied": not fault,
        "files": [vars(file) for file in produced],
        "outcome": outcome,
    }
    return DeliveryRecorded(
        run_id=finalizing.run_id,
        event_type=RECEIPT_EVENT_TYPE,
        category="outputs",
        user_id=user_id,
        content=dump_json(content),
        satisfied=not fault,
        produced=produced,
        presented=presented,
        outcome=outcome,
        error=error,
    )
