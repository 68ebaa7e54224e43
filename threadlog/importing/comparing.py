"""Comparing one thread in the source with what replay makes of the log."""

from collections import Counter
from collections.abc import Iterator

from threadlog.importing.holdings import Holdings
from threadlog.importing.report import Kind, Reporter
from threadlog.importing.sources.combined import SourceThread
from threadlog.importing.sources.records import SourceRun, Step
from threadlog.importing.states import stored_metadata
from threadlog.producers.rules.rows import COUNTERS
from threadlog.projections.state import Address, Run
from threadlog.schemas.checkpoints import CheckpointSaved
from threadlog.schemas.runs import ACTIVE
from threadlog.schemas.values import load_json, to_micros


class Comparison:
    def __init__(self, source: SourceThread, held: Holdings, reporter: Reporter) -> None:
        self._source, self._held, self._reporter = source, held, reporter

    def differences(self) -> Iterator[str]:
        yield from self._runs()
        yield from self._events()
        yield from self._state_counts()
        for latest in dict(sorted(self._source.addresses)).items():
            self._reporter.total(states_compared=1)
            yield from self._state(latest)

    def _counts(self, kind: Kind, in_source: int, in_log: int, deleted: int) -> Iterator[str]:
        self._reporter.count(kind, in_source=in_source, in_log=in_log, deleted_in_log=deleted)
        if in_log + deleted != in_source:
            yield f"the log has {in_log} of the source's {in_source - deleted} {kind}"

    def _runs(self) -> Iterator[str]:
        runs, held = self._source.runs, self._held
        pairs = [(run, held.runs[run.admitted.run_id]) for run in runs if run.admitted.run_id in held.runs]
        deleted = sum(run.admitted.run_id in held.deleted_runs for run in runs)
        yield from self._counts("runs", len(runs), len(pairs), deleted)
        for run, stored in pairs:
            is_unproven = stored.status == "success" and stored.run_id not in held.with_receipt
            self._reporter.total(unproven_runs=is_unproven, active_runs=stored.is_active)
            yield from _run_differences(run, stored)

    def _events(self) -> Iterator[str]:
        wanted: Counter[bytes] = Counter()
        deleted = 0
        for mark, entry in self._source.events(self._held.runs):
            if entry.run_id in self._held.runs_without_journal:
                deleted += 1
            else:
                wanted[mark] += 1
        present = self._held.fingerprints()
        found = sum(min(present[mark], count) for mark, count in wanted.items())
        yield from self._counts("events", wanted.total() + deleted, found, deleted)
        if repeated := sum(present[mark] > count for mark, count in wanted.items()):
            yield f"the log has {repeated} of the source's events more often than the source does"

    def _state_counts(self) -> Iterator[str]:
        source, held = self._source, self._held
        hidden = {address for address, record in held.checkpoints.items() if record.hidden_as}
        found = (source.addresses & held.checkpoints.keys()) - hidden
        yield from self._counts(
            "checkpoints", len(source.addresses), len(found), len(source.addresses & hidden)
        )
        keys = {key for key in source.write_keys if key[0] not in hidden}
        total = len(source.write_keys)
        yield from self._counts("writes", total, len(keys & held.writes.keys()), total - len(keys))

    def _state(self, latest: Address) -> Iterator[str]:
        """Byte for byte. A delta channel's value lies in the ancestors, back to its last snapshot."""
        address, visited = latest, set()
        unseeded: set[str] | None = None
        while address in self._source.addresses and address not in visited:
            visited.add(address)
            [step] = self._source.steps([address])
            assert step.checkpoint is not None
            if difference := self._step_difference(step):
                yield f"its latest state differs: checkpoint {address[1]} {difference}"
                return
            if unseeded is None:
                unseeded = set(step.checkpoint.metadata.get("counters_since_delta_snapshot") or ())
            unseeded -= {raw.channel for raw in step.checkpoint.raws}
            if not unseeded:
                return
            address = (address[0], step.checkpoint.parent_id or "")

    def _step_difference(self, step: Step) -> str | None:
        address, checkpoint, writes = step
        record = self._held.checkpoints.get(address)
        if record is None or checkpoint is None:
            return "is not in the log"
        decoder = self._held.decoder()
        [event] = decoder.events([record.seq])
        assert isinstance(event, CheckpointSaved)
        stored = {decoder.raw(record.seq, slot) for slot in range(len(event.values))}
        if unequal := stored.symmetric_difference(checkpoint.raws):
            channel = max(raw.channel for raw in unequal)
            return f"has another value for channel {channel}" if channel else "has other channel versions"
        is_same_metadata = event.metadata == (metadata := stored_metadata(checkpoint))
        if not is_same_metadata and load_json(event.metadata) != load_json(metadata):
            return "has other metadata"
        if event.parent_checkpoint_id != checkpoint.parent_id:
            return "has another parent"
        if record.hidden_as or all(self._held.has_write((address, w.task_id, w.idx), w.raw) for w in writes):
            return None
        return "has other pending writes"


def _run_differences(run: SourceRun, stored: Run) -> Iterator[str]:
    # A run that was imported unfinished may since have been closed in the log.
    if run.admitted.status in ACTIVE and stored.updated_at > to_micros(run.imported.updated_at):
        return
    expected = {name: getattr(run.admitted, name) for name in ("status", "user_id")}
    expected |= {name: getattr(run.usage, name) or 0 for name in COUNTERS}
    for name, value in expected.items():
        if (found := getattr(stored, name)) != value:
            yield f"run {stored.run_id} has {name} {found} in the log and {value} in the source"
            return
