"""A handle's audit calls."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic_core import to_jsonable_python

from threadlog.handle.past import Past, Recollection
from threadlog.log.origin import origin_of
from threadlog.log.slots import make_private_folder
from threadlog.projections import memory
from threadlog.projections.audit.differences import differences
from threadlog.projections.audit.moments import When, in_words, moment_of
from threadlog.projections.audit.past_log import PastLog
from threadlog.projections.audit.story import find_subject
from threadlog.projections.progress import Progress
from threadlog.projections.waiting import blocking
from threadlog.schemas.base import check_thread_id
from threadlog.schemas.codec import NotAnEvent
from threadlog.schemas.errors import InvalidInput, LimitExceeded, LogClosed, ThreadlogError
from threadlog.schemas.values import from_micros

MAX_OPEN_PASTS = 64
SCRATCH_FOLDER = "audit"

_COMPARED = {
    "runs": """SELECT run_id AS id, status, owner_worker_id, takeovers, cancel_action, stop_reason, error,
        model_name, total_tokens, llm_call_count, message_count FROM runs ORDER BY created_at""",
    "deliveries": "SELECT run_id AS id, status, produced, presented FROM deliveries ORDER BY created_at",
    "effects": "SELECT key AS id, name, state, resolved_by FROM effects ORDER BY seq",
}


class Audit(Recollection):
    def at(self, when: When, *, thread_id: str | None = None) -> Past:
        """The log as it stood then, read-only. Use it with `async with` or `with`.

        Args:
            when: A time, as a datetime or as text such as "14:05" or "2h ago" (UTC unless it names a
                zone); a seq of the thread; or a seq for each partition, as in `status()["positions"]`.
            thread_id: Show this thread alone, which replays only its own records.
        """
        engine = self.engine
        moment = moment_of(when, from_micros(engine.clock()))
        if thread_id is not None:
            check_thread_id(thread_id)
        with self._lock:
            if self._is_closed:
                raise LogClosed("the log is closed")
            if len(self._pasts) >= MAX_OPEN_PASTS:
                raise LimitExceeded(f"{MAX_OPEN_PASTS} views of the past are open; close some first")
            folder = self._scratch()
            past = Past(
                lambda: PastLog(engine.reads, moment, thread_id, folder),
                moment,
                self._pasts.discard,
                serde=self._serde,
                **self._settings,
            )
            self._pasts.add(past)
        return past

    async def diff(self, thread_id: str, earlier: When, later: When | None = None) -> dict[str, Any]:
        """How a thread differs between two moments, given as to `at`. `later` defaults to the present.

        `changes` are those of its runs, deliveries, effects and graph state; `history` is what came between.
        """
        reads = self.engine.reads
        await find_subject(reads, None, check_thread_id(thread_id))
        if later is None:
            later = await reads.current(reads.partitions, lambda: list(reads.projector.positions))

        def compare() -> dict[str, Any]:
            with self.at(earlier, thread_id=thread_id) as old, self.at(later, thread_id=thread_id) as new:
                (first, before), (last, after) = (blocking(_picture(past, thread_id)) for past in (old, new))
                if first > last:
                    raise InvalidInput(f"{in_words(old.moment)} comes after {in_words(new.moment)}")
                between = new.sync.history(thread_id=thread_id, after_seq=first) if last else []
                return {
                    "thread_id": thread_id,
                    "earlier": {"moment": in_words(old.moment), "seq": first},
                    "later": {"moment": in_words(new.moment), "seq": last},
                    "changes": list(differences(before, after)),
                    "history": between,
                }

        return await reads.call(compare)

    async def seal(self, progress: Progress | None = None) -> dict[str, Any]:
        """A digest of the log so far, as plain JSON, to keep where the log's writers cannot reach it."""
        from threadlog.projections.audit.seals import make_seal

        engine = self.engine

        def make() -> dict[str, Any]:
            with (
                TemporaryDirectory(dir=self._scratch()) as folder,
                origin_of(engine.log, Path(folder)) as log,
            ):
                log.sync(engine.reads.partitions)
                return make_seal(log, from_micros(engine.clock()).isoformat(), progress)

        return await engine.reads.call(make)

    async def verify(
        self,
        *,
        seal: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        outputs: str | os.PathLike[str] | None = None,
        progress: Progress | None = None,
    ) -> dict[str, Any]:
        """Replay the log and check its promises. The report is plain JSON; `ok` is false on any finding.

        Args:
            seal: What `seal` returned, or a file that holds it.
            outputs: The workers' output folder, to check delivered files against their receipts.
        """
        engine = self.engine

        def check() -> dict[str, Any]:
            from threadlog.producers.worker.delivered import check_files
            from threadlog.projections.audit.seals import parse_seal
            from threadlog.projections.audit.verification import verify

            # A purge replaces the file that is being compared, so one that is due goes first.
            with suppress(ThreadlogError, NotAnEvent):  # The checks will meet the same fault, and report it.
                blocking(engine.reads.stored(lambda: None))
                engine.purger.purge()
            parsed = None if seal is None else parse_seal(seal)
            further = [] if outputs is None else [partial(check_files, _existing_folder(outputs))]
            return verify(engine.reads, engine.queries, self._scratch(), parsed, further, progress).as_json()

        return await engine.reads.call(lambda: memory.with_enough(check))

    @cached_property
    def _pasts(self) -> set[Past]:
        pasts: set[Past] = set()

        def tell_each(action: Callable[[Past], None]) -> None:
            for past in list(pasts):
                action(past)

        self.engine.purger.forgetters.append(partial(tell_each, Past.forget_erased))
        self.resources.callback(tell_each, Past.close)
        return pasts

    def _scratch(self) -> Path:
        with self._lock:
            return self._emptied_folder

    @cached_property
    def _emptied_folder(self) -> Path:
        """Inside this handle's slot, so that whatever a killed process left there goes with the slot."""
        folder = self.engine.log.slot.path / SCRATCH_FOLDER
        shutil.rmtree(folder, ignore_errors=True)
        make_private_folder(folder)
        return folder


async def _picture(past: Past, thread_id: str) -> tuple[int, dict[str, Any]]:
    """The thread's last seq, and what `diff` compares."""
    [last] = await past.sql("SELECT coalesce(max(seq), 0) AS seq FROM facts")
    picture: dict[str, Any] = {}
    for name, query in _COMPARED.items():
        picture[name] = {row.pop("id"): row for row in to_jsonable_python(await past.sql(query))}
    state = await past.state(thread_id) or {}
    return last["seq"], picture | {
        "checkpoint_id": state.get("checkpoint_id"),
        "state": state.get("values", {}),
    }


def _existing_folder(path: str | os.PathLike[str]) -> Path:
    if not Path(path).is_dir():
        raise InvalidInput(f"there is no output folder {os.fspath(path)}")
    return Path(path).resolve()
