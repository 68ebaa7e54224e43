"""What differs between two pieces of plain JSON data."""

from collections.abc import Iterator
from typing import Any

_ABSENT = object()


def differences(before: Any, after: Any, path: str = "") -> Iterator[dict[str, Any]]:
    """Each has a `path`, a `change` (added, removed or changed), and the values `before` and `after`."""
    if before is _ABSENT or after is _ABSENT:
        added = before is _ABSENT
        yield _change(
            path, "added" if added else "removed", None if added else before, after if added else None
        )
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else key
            yield from differences(before.get(key, _ABSENT), after.get(key, _ABSENT), inner)
    elif isinstance(before, list) and isinstance(after, list):
        old, new = _by_id(before), _by_id(after)
        if old is None or new is None or [k for k in old if k in new] != [k for k in new if k in old]:
            old, new = ({str(place): item for place, item in enumerate(side)} for side in (before, after))
        for key in old | new:
            yield from differences(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}[{key}]")
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield _change(path, "changed", before, after)


def _by_id(items: list[Any]) -> dict[str, Any] | None:
    """Messages are matched by id, so that dropping the first does not make all the others look changed."""
    by_id = {f"id={item['id']}": item for item in items if isinstance(item, dict) and item.get("id")}
    return by_id if len(by_id) == len(items) else None


def _change(path: str, change: str, before: Any, after: Any) -> dict[str, Any]:
    return {"path": path, "change": change, "before": before, "after": after}
