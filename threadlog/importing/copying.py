"""Adding what the log lacks of one thread."""

from threadlog.importing.appending import Appender, ThreadChanged
from threadlog.importing.holdings import Holdings
from threadlog.importing.report import Reporter
from threadlog.importing.sources.combined import SourceThread
from threadlog.importing.states import StateWriter
from threadlog.projections.state import Address
from threadlog.schemas.errors import Refusal
from threadlog.schemas.values import to_micros


def copy_thread(source: SourceThread, held: Holdings, appender: Appender, reporter: Reporter) -> None:
    """Runs come last, so that a success is never in the log before its receipt and its state."""
    new_checkpoints = source.addresses - held.checkpoints.keys()
    if new_checkpoints:
        _refuse_other_history(source, held)
    _copy_events(source, held, appender)
    _copy_states(source, held, StateWriter(held, appender), new_checkpoints)
    _copy_runs(source, held, appender, reporter)


def _refuse_other_history(source: SourceThread, held: Holdings) -> None:
    """The latest checkpoint is the one with the greatest id, so two histories cannot share a thread."""
    visible = (address for address, record in held.checkpoints.items() if not record.hidden_as)
    latest = max((address for address in visible if address[0] == ""), default=None)
    if latest is not None and latest not in source.addresses:
        raise Refusal(
            f"its latest checkpoint in the log, {latest[1]}, is not in the source, "
            "so nothing was added: the two have different histories under this id"
        )


def _copy_events(source: SourceThread, held: Holdings, appender: Appender) -> None:
    present = held.fingerprints()
    for mark, entry in source.events(held.runs):
        if present[mark]:
            present[mark] -= 1
        elif entry.run_id not in held.runs_without_journal:
            is_full = appender.add(entry, len(entry.content) + len(entry.metadata))
            if is_full:
                appender.commit()
    appender.commit()


def _copy_states(source: SourceThread, held: Holdings, writer: StateWriter, new: set[Address]) -> None:
    # Errors, interrupts and resumes have negative indexes, and are the only writes that get replaced.
    with_new_writes = {key[0] for key in source.write_keys if key not in held.writes or key[2] < 0}
    for address, checkpoint, writes in source.steps(new | with_new_writes):
        if checkpoint is not None and address in new:
            writer.add_checkpoint(address, checkpoint)
        elif (record := held.checkpoints.get(address)) and record.hidden_as in ("deleted", "rolled_back"):
            continue
        writer.add_writes(
            address, [w for w in writes if not held.has_write((address, w.task_id, w.idx), w.raw)]
        )
    writer.commit()


def _copy_runs(source: SourceThread, held: Holdings, appender: Appender, reporter: Reporter) -> None:
    for run in source.runs:
        run_id = run.admitted.run_id
        known = held.runs.get(run_id)
        if run_id in held.deleted_runs or (known and known.updated_at >= to_micros(run.imported.updated_at)):
            continue
        try:
            appender.put_run(run)
        except ThreadChanged:
            raise
        except Refusal as refusal:
            reporter.problem(f"thread {source.thread_id}: run {run_id} was refused: {refusal}")
