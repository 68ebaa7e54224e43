"""Which events a consumer wants."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from threadlog.projections.changes import Place
from threadlog.schemas.base import INTERNAL_THREAD_PREFIX, check_thread_id
from threadlog.schemas.control import ChangesSequenced, Fragment, KeyClaimed, ThreadErased
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.events import EVENT_TYPES

Names = str | Iterable[str] | None

# Fragments are joined, and the other two occur only on internal threads.
KINDS = frozenset(model.kind for model in {*EVENT_TYPES} - {Fragment, KeyClaimed, ChangesSequenced})


class Selection(NamedTuple):
    kinds: frozenset[str]
    threads: frozenset[str] | None

    @classmethod
    def of(cls, kinds: Names, threads: Names) -> "Selection":
        """A kind may be a pattern such as `run.*`. None selects all."""
        return cls(
            KINDS if kinds is None else frozenset().union(*map(_matching, _listed("kinds", kinds))),
            None if threads is None else frozenset(map(check_thread_id, _listed("threads", threads))),
        )

    def with_erasures(self) -> "Selection":
        return self._replace(kinds=self.kinds | {ThreadErased.kind})

    def wants(self, place: Place) -> bool:
        if place.kind not in self.kinds:
            return False
        if self.threads is None:
            return not place.thread_id.startswith(INTERNAL_THREAD_PREFIX)
        return place.thread_id in self.threads


def _listed(label: str, names: str | Iterable[str]) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed:
        raise InvalidInput(f"{label} is empty, which would skip every event; leave it out to get them all")
    return listed


def _matching(pattern: str) -> set[str]:
    if isinstance(pattern, str) and (kinds := {kind for kind in KINDS if fnmatchcase(kind, pattern)}):
        return kinds
    raise InvalidInput(f"no kind of event matches {pattern!r}; the kinds are {', '.join(sorted(KINDS))}")
