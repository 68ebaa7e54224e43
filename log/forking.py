"""What has to happen around `fork` to the things that a process has open."""

import ctypes
import os
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol
from weakref import WeakSet

from threadlog.schemas.errors import LogClosed


class ForkAware(Protocol):
    def across_fork(self) -> AbstractContextManager[object]:
        """Entered before a fork, and left after it in both processes."""


class Birthplace:
    """The process that opened something. A child has none of its threads, and may find its locks held."""

    def __init__(self) -> None:
        self._generation = _generation

    @property
    def is_here(self) -> bool:
        return self._generation == _generation

    def require_here(self) -> None:
        if self._generation != _generation:
            raise LogClosed("the log was opened before this process forked; open it again in this process")


_watched: WeakSet[ForkAware] = WeakSet()
_lock = threading.Lock()
_entered = ExitStack()
_generation = 0


def watch_forks(thing: ForkAware) -> None:
    with _lock:
        _watched.add(thing)


def never_free(thing: object) -> None:
    """Not even at exit: in a child, finalizers would write to the parent's files and sockets."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _enter() -> None:
    _entered.enter_context(_lock)
    for thing in list(_watched):
        _entered.enter_context(thing.across_fork())


def _leave() -> None:
    _entered.pop_all().close()  # Emptied first, as the next fork may begin once the lock is free.


def _leave_in_child() -> None:
    global _generation
    _generation += 1
    _leave()


os.register_at_fork(before=_enter, after_in_parent=_leave, after_in_child=_leave_in_child)
