"""`log.events`: the methods of DeerFlow's RunEventStore."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from threadlog.producers.command import Command
from threadlog.producers.engine import Engine
from threadlog.producers.rules import journal
from threadlog.producers.rules.rows import Row, event_row
from threadlog.projections.state import Entry, Journal, Thread
from threadlog.schemas.base import Event, Fact, check_thread_id, size_of
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.journal import JournalDeleted, JournalEntry

_AI_EVENT_TYPES = ("llm.ai.response", "ai_message")
_SCAN_ENTRIES = 256


class EventStore:
    """Lists come in ascending `seq` and cursors are exclusive. An omitted `user_id` means no filter."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._reads = engine.reads

    async def put(
        self,
        *,
        thread_id: str,
        run_id: str,
        event_type: str,
        category: str,
        content: object = "",
        metadata: Mapping[str, Any] | None = None,
        created_at: str | datetime | None = None,
        user_id: str | None = None,
    ) -> Row:
        entry = journal.journal_entry(run_id, event_type, category, content, metadata, created_at, user_id)
        [fact] = await self._append(thread_id, [entry])
        return event_row(fact)

    async def put_batch(self, events: Iterable[Mapping[str, Any]]) -> list[Row]:
        """Store events of one thread, all or none. Each is a mapping of `put`'s keywords."""
        events = list(events)
        if not events:
            return []
        try:
            thread_id = events[0]["thread_id"]
            if any(event["thread_id"] != thread_id for event in events):
                raise InvalidInput("all events of a batch must belong to the same thread")
            entries = [
                journal.journal_entry(
                    *(event["run_id"], event["event_type"], event.get("category", "trace")),
                    *(event.get("content", ""), event.get("metadata")),
                    *(event.get("created_at"), event.get("user_id")),
                )
                for event in events
            ]
        except KeyError as error:
            raise InvalidInput(f"an event of the batch has no {error.args[0]}") from None
        return [event_row(fact) for fact in await self._append(thread_id, entries)]

    async def _append(self, thread_id: str, entries: Sequence[JournalEntry]) -> Sequence[Fact]:
        ownership = self._engine.ownership
        check_thread_id(thread_id)
        fences = [
            fence for run_id in {e.run_id for e in entries} for fence in ownership.fences(thread_id, run_id)
        ]

        def decide(thread: Thread, now: int) -> list[JournalEntry]:
            return [journal.with_owner(thread, entry) for entry in entries]

        command = Command(thread_id, decide, _the_facts, fences, size=size_of(entries))
        return await self._engine.committer.run(command)

    async def put_if_absent(
        self,
        *,
        thread_id: str,
        run_id: str,
        event_type: str,
        category: str,
        content: object = "",
        metadata: Mapping[str, Any] | None = None,
        created_at: str | datetime | None = None,
        user_id: str | None = None,
    ) -> tuple[Row, bool]:
        """Return the run's earliest event of this type, and whether this call created it."""
        entry = journal.journal_entry(run_id, event_type, category, content, metadata, created_at, user_id)

        def decide(thread: Thread, now: int) -> list[Event]:
            return (
                []
                if journal.first_of_type(thread, run_id, event_type)
                else [journal.with_owner(thread, entry)]
            )

        def answer(thread: Thread, facts: Sequence[Fact]) -> tuple[int, bool]:
            existing = facts[0] if facts else journal.first_of_type(thread, run_id, event_type)
            assert existing is not None
            return existing.seq, bool(facts)

        fences = self._engine.ownership.fences(check_thread_id(thread_id), run_id)
        command = Command(thread_id, decide, answer, fences, "journal", size=size_of([entry]))
        seq, created = await self._engine.committer.run(command)
        return (await self._rows(thread_id, [seq]))[0], created

    async def list_messages(
        self,
        thread_id: str,
        *,
        limit: int = 50,
        before_seq: int | None = None,
        after_seq: int | None = None,
        user_id: str | None = None,
    ) -> list[Row]:
        """The first `limit` messages after `after_seq`, or without it the last `limit`."""
        return await self._page(
            thread_id, lambda j: journal.page(j.messages, limit, before_seq, after_seq, user_id)
        )

    async def list_messages_by_run(
        self,
        thread_id: str,
        run_id: str,
        *,
        limit: int = 50,
        before_seq: int | None = None,
        after_seq: int | None = None,
        user_id: str | None = None,
    ) -> list[Row]:
        return await self._page(
            thread_id,
            lambda j: journal.page(
                j.by_run.get(run_id, []), limit, before_seq, after_seq, user_id, _is_message
            ),
        )

    async def list_events(
        self,
        thread_id: str,
        run_id: str,
        *,
        event_types: Iterable[str] | None = None,
        task_id: str | None = None,
        limit: int = 500,
        after_seq: int | None = None,
        user_id: str | None = None,
    ) -> list[Row]:
        """A run's first `limit` events of any category that pass the filters."""
        types = set(event_types or ())
        wanted = (lambda entry: entry.event_type in types) if types else None

        def choose(j: Journal) -> list[int]:
            most = limit if task_id is None or limit <= 0 else None
            return journal.page(j.by_run.get(run_id, []), most, None, after_seq or 0, user_id, wanted)

        rows = []
        async for row in self._scan(thread_id, choose):
            if task_id is None or row["metadata"].get("task_id") == task_id:
                rows.append(row)
                if len(rows) == limit:
                    break
        return rows

    async def list_by_thread(
        self,
        thread_id: str,
        *,
        run_id: str | None = None,
        event_types: Iterable[str] | None = None,
        category: str | None = None,
        limit: int = 50,
        before_seq: int | None = None,
        after_seq: int | None = None,
        user_id: str | None = None,
    ) -> list[Row]:
        """Events of any category, paged as `list_messages` pages."""
        types = set(event_types or ())

        def wanted(entry: Entry) -> bool:
            return category in (None, entry.category) and (not types or entry.event_type in types)

        def choose(j: Journal) -> list[int]:
            entries = j.entries if run_id is None else j.by_run.get(run_id, [])
            return journal.page(entries, limit, before_seq, after_seq, user_id, wanted)

        return await self._page(thread_id, choose)

    async def count_messages(self, thread_id: str, *, user_id: str | None = None) -> int:
        def count(thread: Thread) -> int:
            messages = thread.journal.messages
            return len(messages) if user_id is None else sum(entry.user_id == user_id for entry in messages)

        return await self._reads.thread(thread_id, count, "journal")

    async def get_last_visible_ai_seq_by_run(
        self, thread_id: str, run_ids: Iterable[str], *, user_id: str | None = None
    ) -> dict[str, int]:
        """Each run's last AI message that no middleware made. Runs with none are left out."""

        def candidates(thread: Thread) -> list[list[int]]:
            runs = (journal.owned(thread.journal.by_run.get(run_id, ()), user_id) for run_id in set(run_ids))
            return [
                [e.seq for e in run if _is_message(e) and e.event_type in _AI_EVENT_TYPES] for run in runs
            ]

        found: dict[str, int] = {}
        remaining = await self._reads.thread(thread_id, candidates, "journal")
        while remaining := [seqs for seqs in remaining if seqs]:
            for seqs, row in zip(
                remaining, await self._rows(thread_id, [s.pop() for s in remaining]), strict=True
            ):
                if not str(row["metadata"].get("caller") or "").startswith("middleware:"):
                    found[row["run_id"]] = row["seq"]
                    seqs.clear()
        return found

    async def get_message_seqs(
        self, thread_id: str, identities: Iterable[str], *, user_id: str | None = None
    ) -> dict[str, int]:
        """The earliest seq of each `tool:<tool call id>` or `message:<id>`."""
        wanted = set(identities)

        def earliest(thread: Thread) -> dict[str, int]:
            newest_first = journal.owned(reversed(thread.journal.messages), user_id)
            return {e.message_key: e.seq for e in newest_first if e.message_key and e.message_key in wanted}

        return await self._reads.thread(thread_id, earliest, "journal")

    async def find_latest_ai_message_run_ids(
        self, thread_id: str, message_ids: Iterable[str], *, user_id: str | None = None
    ) -> dict[str, str]:
        """The run that last recorded each AI message."""
        keys = {f"message:{message_id}" for message_id in message_ids}
        rows = self._scan(
            thread_id, lambda j: [e.seq for e in journal.owned(j.messages, user_id) if e.message_key in keys]
        )
        return {
            row["content"]["id"]: row["run_id"] async for row in rows if row["content"].get("type") == "ai"
        }

    async def delete_by_thread(self, thread_id: str, *, user_id: str | None = None) -> int:
        """Hide the thread's events and return how many. Later events still get higher seqs."""
        return await self._delete(thread_id, None, user_id)

    async def delete_by_run(self, thread_id: str, run_id: str, *, user_id: str | None = None) -> int:
        if not isinstance(run_id, str):
            raise InvalidInput("run_id must be text")
        return await self._delete(thread_id, run_id, user_id)

    async def _delete(self, thread_id: str, run_id: str | None, user_id: str | None) -> int:
        return await self._engine.committer.run(
            Command(
                check_thread_id(thread_id),
                lambda thread, now: journal.delete(thread, run_id, user_id),
                lambda thread, facts: sum(
                    len(f.event.seqs) for f in facts if isinstance(f.event, JournalDeleted)
                ),
                index="journal",
            )
        )

    async def _page(self, thread_id: str, choose: Callable[[Journal], list[int]]) -> list[Row]:
        return await self._rows(
            thread_id, await self._reads.thread(thread_id, lambda t: choose(t.journal), "journal")
        )

    async def _scan(self, thread_id: str, choose: Callable[[Journal], list[int]]) -> AsyncIterator[Row]:
        seqs = await self._reads.thread(thread_id, lambda thread: choose(thread.journal), "journal")
        for start in range(0, len(seqs), _SCAN_ENTRIES):
            for row in await self._rows(thread_id, seqs[start : start + _SCAN_ENTRIES]):
                yield row

    async def _rows(self, thread_id: str, seqs: Sequence[int]) -> list[Row]:
        return list(map(event_row, await self._reads.facts(thread_id, seqs)))


def _the_facts(thread: Thread, facts: Sequence[Fact]) -> Sequence[Fact]:
    return facts


def _is_message(entry: Entry) -> bool:
    return entry.category == "message"
