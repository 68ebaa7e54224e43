"""What has to happen around `fork` to the things that a process has open."""

import os
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def across_fork(self) -> AbstractContextManager[object]:
        """Entered before a fork, and left after it in both processes."""


_watched: WeakSet[ForkAware] = WeakSet()
_lock = threading.Lock()
_entered = ExitStack()


def watch_forks(thing: ForkAware) -> None:
    with _lock:
        _watched.add(thing)


def _enter() -> None:
    _entered.enter_context(_lock)
    for thing in list(_watched):
        _entered.enter_context(thing.across_fork())


os.register_at_fork(before=_enter, after_in_parent=_entered.close, after_in_child=_entered.close)
