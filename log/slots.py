"""Folders for derived files. A DuckDB file serves one process, so each handle locks a folder of its own."""

import fcntl
import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from threadlog.log.forking import Birthplace, watch_forks
from threadlog.schemas.errors import LogUnavailable

# A child still has its parent's DuckDB in memory, and would be handed that on opening the same file.
_inherited: set[Path] = set()


def make_private_folder(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


class Slot:
    """A locked folder. The lock ends with its process, so a restart finds the folder free and reuses it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.resolve() in _inherited:
            raise BlockingIOError
        lock_path = path.with_suffix(".lock")
        lock_path.touch(mode=0o600)
        self._lock = lock_path.open("rb")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            make_private_folder(path)
        except OSError:
            self._lock.close()
            raise
        self._birthplace = Birthplace()
        watch_forks(self)

    @contextmanager
    def across_fork(self) -> Iterator[None]:
        """A child drops its copy of the lock, which would keep the folder from reuse and from erasure."""
        yield
        if not self._birthplace.is_here and not self._lock.closed:
            _inherited.add(self.path.resolve())
            self._lock.close()

    @classmethod
    def take(cls, root: Path) -> "Slot":
        """Lock the first free slot under `root`."""
        for number in itertools.count():
            try:
                make_private_folder(root)
                return cls(root / f"slot-{number}")
            except BlockingIOError:
                continue
            except OSError as error:
                raise LogUnavailable(f"cannot keep projections in {root}: {error.strerror}") from error
        raise AssertionError

    def idle_neighbours(self) -> Iterator["Slot"]:
        """Lock in turn each other slot of this log that no process is using."""
        for lock_path in sorted(self.path.parent.glob("slot-*.lock")):
            try:
                slot = Slot(lock_path.with_suffix(""))
            except BlockingIOError:
                continue
            try:
                yield slot
            finally:
                slot.release()

    def clear(self) -> None:
        shutil.rmtree(self.path)
        make_private_folder(self.path)

    def release(self) -> None:
        self._lock.close()
