"""How each event changes a run. The rules that allowed the event ran when it was written, not here."""

from typing import Any

from threadlog.projections.state import Run
from threadlog.schemas import runs
from threadlog.schemas.base import Fact
from threadlog.schemas.values import to_micros

_REVISED = [name for name in runs.RunFields.model_fields if name in Run._fields and name != "created_at"]


def run_after(run: Run | None, fact: Fact) -> Run | None:
    event, seq, at = fact.event, fact.seq, fact.stamp.at
    if isinstance(event, runs.RunAdmitted):
        created_at = to_micros(event.created_at) if event.created_at else at
        fields = _revised_fields(event) | _status_times(event.status, None, at)
        return Run(
            **fields,
            created_at=created_at,
            updated_at=at,
            admitted_seq=seq,
            epoch=seq,
            changed_seq=seq,
            changed_at=at,
        )
    # While an erasure is being compacted, a run's events can outlast its admission.
    if run is None or isinstance(event, runs.RunDeleted):
        return None
    fields = _changed_fields(run, fact)
    is_progress = isinstance(event, runs.UsageRecorded) and run.is_active
    if not is_progress and not isinstance(event, runs.LeaseRenewed):
        fields.update(changed_seq=seq, changed_at=max(at, run.changed_at + 1))
    return run._replace(**{"updated_at": at, **fields})


def _changed_fields(run: Run, fact: Fact) -> dict[str, Any]:
    seq, at = fact.seq, fact.stamp.at
    match event := fact.event:
        case runs.LeaseRenewed():
            return {"lease_expires_at": to_micros(event.lease_expires_at)}
        case runs.RunStatusChanged():
            return _given(event) | _status_times(event.status, run, at)
        case runs.UsageRecorded():
            return _given(event)
        case runs.RunRevised():
            return _revised_fields(event) | _status_times(event.status, run, at)
        case runs.CancelRequested():
            return {"cancel_action": event.action, "cancel_requested_at": at}
        case runs.ModelNamed():
            return {"model_name": event.model_name}
        case runs.RunTakenOver():
            return {
                "owner_worker_id": event.owner_worker_id,
                "lease_expires_at": event.lease_expires_at and to_micros(event.lease_expires_at),
                "epoch": seq,
                "takeovers": run.takeovers + (run.released is None),
                "released": None,
                "stop_reason": None if run.released else run.stop_reason,
            }
        case runs.LeaseReleased():
            return {
                "lease_expires_at": None,
                "epoch": seq,
                "released": event.reason,
                "stop_reason": event.reason,
            }
        case runs.RunImported():
            return {
                "updated_at": to_micros(event.updated_at),
                "started_at": None,
                "finished_at": None if run.is_active else to_micros(event.updated_at),
                "cancel_action": event.cancel_action,
                "cancel_requested_at": event.cancel_requested_at and to_micros(event.cancel_requested_at),
            }
        case runs.RunPlanned():
            return {"plan_seq": seq}
        case runs.OutputsSnapshotted():
            return {"snapshot_seq": seq}
        case runs.RunFinalizing():
            return {"finalizing_seq": seq}
    raise AssertionError(f"no transition for {fact.kind}")


def _given(event: runs.RunEvent) -> dict[str, Any]:
    return {name: value for name, value in vars(event).items() if value is not None and name in Run._fields}


def _revised_fields(event: runs.RunFields) -> dict[str, Any]:
    fields = {name: getattr(event, name) for name in _REVISED}
    fields["lease_expires_at"] = event.lease_expires_at and to_micros(event.lease_expires_at)
    return fields


def _status_times(status: str, run: Run | None, at: int) -> dict[str, Any]:
    if status == "running" and (run is None or run.started_at is None):
        return {"started_at": at}
    if status not in runs.ACTIVE and (run is None or run.status != status):
        return {"finished_at": at}
    return {}
