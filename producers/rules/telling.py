"""An event as an item of a history: one line for people, and its fields as plain JSON."""

from collections.abc import Sequence
from typing import Any

from threadlog.producers.rules.summaries import summary_of
from threadlog.schemas import checkpoints, control, effects, journal, runs
from threadlog.schemas.base import Event, Fact
from threadlog.schemas.values import as_strict_json, iso_time, load_json

SUMMARY_CHARS = 300
REFUSED_KIND = "write.refused"

_JSON_FIELDS = ("content", "metadata", "kwargs", "config", "arguments", "token_usage_by_model")
_OPAQUE_FIELDS = {"values", "literals", "data", "input", "call", "result", "indexes", "run_id"}
_SPEAKERS = {"llm.human.input": "user", "llm.ai.response": "model", "llm.error": "model failed"}


def history_item(
    fact: Fact, run_id: str | None, owner: str | None, deleted: str | None, is_refused: bool
) -> dict[str, Any]:
    details = fact.event.model_dump(exclude=_OPAQUE_FIELDS)
    details |= {name: _parsed(details[name]) for name in _JSON_FIELDS if details.get(name)}
    summary = _summary(fact.event, details)
    if is_refused:
        details["refused_kind"] = fact.kind
        summary = f"refused, as {owner or 'its writer'} had lost the run: {summary}"
    return {
        "seq": fact.seq,
        "at": iso_time(fact.stamp.at),
        "kind": REFUSED_KIND if is_refused else fact.kind,
        "event_type": details.get("event_type"),
        "thread_id": fact.thread_id,
        "run_id": run_id,
        "owner": owner,
        "summary": one_line(summary),
        "deleted": deleted,
        "details": as_strict_json(details),
    }


def one_line(text: str) -> str:
    line = " ".join(text[: 4 * SUMMARY_CHARS].split())
    is_whole = len(line) <= SUMMARY_CHARS and len(text) <= 4 * SUMMARY_CHARS
    return line if is_whole else line[: SUMMARY_CHARS - 1] + "…"


def _parsed(text: str) -> Any:
    try:
        return load_json(text)
    except ValueError:
        return text


def _summary(event: Event, details: dict[str, Any]) -> str:
    match event:
        case runs.RunEvent() if not isinstance(event, effects.EffectIntended | effects.EffectSettled):
            return _run_summary(event)
        case journal.DeliveryRecorded():
            verdict = "satisfied" if event.satisfied else "not satisfied"
            produced = _listed([file.path for file in event.produced])
            return f"receipt {verdict}: produced {produced}; presented {_listed(event.presented)}"
        case journal.JournalEntry():
            return f"{_speaker(event, details)}: {summary_of(details.get('content'))}".removesuffix(": ")
        case effects.EffectIntended():
            return f"{'undoing by' if event.undoes else 'effect begun:'} {event.name} {event.arguments}"
        case effects.EffectSettled():
            by = event.resolved_by and f"as found by {event.resolved_by}"
            return _joined(f"effect {event.key[:8]} {event.outcome.replace('_', ' ')}", by, event.error)
        case checkpoints.CheckpointSaved():
            step = details["metadata"].get("step") if isinstance(details["metadata"], dict) else None
            return _joined(
                f"checkpoint {event.checkpoint_id}",
                None if step is None else f"step {step}",
                event.checkpoint_ns and f"in {event.checkpoint_ns}",
            )
        case checkpoints.WritesSaved():
            return f"a task wrote {_listed([value.channel for value in event.values])}"
        case checkpoints.CheckpointsDeleted():
            return f"{len(event.seqs)} checkpoints and writes {event.reason.replace('_', ' ')}"
        case journal.JournalDeleted():
            return f"{len(event.seqs)} journal entries deleted"
        case control.ThreadErased():
            return _joined(f"{event.record_count} records erased by {event.erased_by}", event.reason)
        case control.Fragment():
            return f"a large write in {event.parts} parts"
    return event.kind


def _run_summary(event: runs.RunEvent) -> str:
    match event:
        case runs.RunFields():
            verb = "admitted" if isinstance(event, runs.RunAdmitted) else "revised"
            return _joined(
                f"{event.operation_kind.replace('_', ' ')} {verb} as {event.status}",
                event.assistant_id and f"graph {event.assistant_id}",
                event.user_id and f"user {event.user_id}",
                event.owner_worker_id and f"owner {event.owner_worker_id}",
            )
        case runs.RunStatusChanged():
            change = "started" if event.status == "running" else f"status {event.status}"
            waived = "with no receipt required" if event.receipt_waived else None
            return _joined(change, event.stop_reason, event.error, waived)
        case runs.RunFinalizing():
            return _joined(f"outcome chosen: {event.outcome}", event.stop_reason, event.error)
        case runs.RunTakenOver():
            return f"taken over by {event.owner_worker_id or 'an unnamed worker'}"
        case runs.LeaseReleased():
            return f"let go by its owner: {event.reason.replace('_', ' ')}"
        case runs.LeaseRenewed():
            return f"lease renewed until {event.lease_expires_at:%Y-%m-%d %H:%M:%S}"
        case runs.CancelRequested():
            return f"cancel requested: {event.action}"
        case runs.UsageRecorded():
            return f"{event.total_tokens or 0} tokens in {event.llm_call_count or 0} model calls so far"
        case runs.OutputsSnapshotted():
            return f"the output folder held {len(event.files)} files"
        case runs.ModelNamed():
            return f"uses model {event.model_name}"
        case runs.RunImported():
            return f"imported from {event.source}"
        case runs.RunPlanned():
            return "input and config recorded"
    return event.kind.replace(".", " ")


def _speaker(entry: journal.JournalEntry, details: dict[str, Any]) -> str:
    if entry.event_type not in ("llm.tool.result", "tool.result", "tool.error"):
        return _SPEAKERS.get(entry.event_type, entry.event_type)
    places = ((details.get("metadata"), "tool"), (details.get("content"), "name"))
    name = next((part[key] for part, key in places if isinstance(part, dict) and part.get(key)), "")
    return f"tool {name}".strip() + (" failed" if entry.event_type == "tool.error" else "")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) or "nothing"


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))
