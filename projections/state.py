"""What replay knows of a thread. Times are microseconds since 1970, and free-form values JSON text."""

from bisect import insort
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from threadlog.log.gate import Gate
from threadlog.schemas.control import LateChange
from threadlog.schemas.runs import ACTIVE, Status


class Run(NamedTuple):
    run_id: str
    status: str
    operation_kind: str
    multitask_strategy: str
    assistant_id: str | None
    user_id: str | None
    idempotency_key: str | None
    model_name: str | None
    metadata: str
    kwargs: str
    error: str | None
    stop_reason: str | None
    follow_up_to_run_id: str | None
    owner_worker_id: str | None
    lease_expires_at: int | None
    created_at: int
    updated_at: int
    admitted_seq: int
    epoch: int
    """The seq at which the present owner got the run."""
    changed_seq: int
    changed_at: int
    """With `changed_seq`, the last change other than a renewal or progress."""
    started_at: int | None = None
    finished_at: int | None = None
    cancel_action: str | None = None
    cancel_requested_at: int | None = None
    message_count: int = 0
    first_human_message: str | None = None
    last_ai_message: str | None = None
    total_input_tokens: int = 0
    total_output_tokens: int = 0
    total_tokens: int = 0
    llm_call_count: int = 0
    lead_agent_tokens: int = 0
    subagent_tokens: int = 0
    middleware_tokens: int = 0
    token_usage_by_model: str = "{}"
    takeovers: int = 0
    """Times that the run was taken from an owner who had not let go of it."""
    released: str | None = None
    """Why the last owner let go, while the run has no owner."""
    plan_seq: int | None = None
    snapshot_seq: int | None = None
    finalizing_seq: int | None = None

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    @property
    def text_size(self) -> int:
        """The characters in the fields that can be long."""
        texts = (self.error, self.first_human_message, self.last_ai_message, self.token_usage_by_model)
        return len(self.metadata) + len(self.kwargs) + sum([len(text) for text in texts if text])


class Receipt(NamedTuple):
    run_id: str
    seq: int
    recorded_at: int
    satisfied: bool
    produced: str
    presented: str
    outcome: Status | None
    error: str | None


class Effect(NamedTuple):
    key: str
    run_id: str
    name: str
    state: str
    """`intended`, then `done`, `failed` or `not_done`."""
    safe_to_retry: bool
    compensable: bool
    undoes: str | None
    intent_seq: int
    intended_at: int
    settled_seq: int | None = None
    settled_at: int | None = None
    resolved_by: str | None = None


class Entry(NamedTuple):
    """A journal entry without its body."""

    seq: int
    run_id: str
    event_type: str
    category: str
    user_id: str | None
    message_key: str | None


class Saved(NamedTuple):
    """A checkpoint, or a task's pending writes, without its state."""

    seq: int
    run_id: str | None
    checkpoint_ns: str
    checkpoint_id: str
    parent_checkpoint_id: str | None
    is_writes: bool
    pruned: bool


class Journal:
    """A thread's visible entries in seq order, whole and by what they are asked for."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: list[Entry] = []
        self.messages: list[Entry] = []
        self.by_run: dict[str, list[Entry]] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.by_run.setdefault(entry.run_id, []).append(entry)
        if entry.category == "message":
            self.messages.append(entry)


Address = tuple[str, str]
"""A checkpoint's namespace and id."""


class Checkpoints:
    """A thread's checkpoints and pending writes. A later save of a checkpoint shadows an earlier one."""

    def __init__(self, entries: Iterable[Saved] = ()) -> None:
        self.entries: list[Saved] = []
        self.by_address: dict[Address, Saved] = {}
        self.writes: dict[Address, list[Saved]] = {}
        self.ids: dict[str, list[str]] = {}
        """The ids of each namespace, ascending, without pruned ones."""
        for entry in entries:
            self.add(entry)

    def add(self, entry: Saved) -> None:
        self.entries.append(entry)
        address = (entry.checkpoint_ns, entry.checkpoint_id)
        if entry.is_writes:
            self.writes.setdefault(address, []).append(entry)
            return
        shadowed = self.by_address.get(address)
        was_listed = shadowed is not None and not shadowed.pruned
        if was_listed and entry.pruned:
            return
        self.by_address[address] = entry
        if not was_listed and not entry.pruned:
            insort(self.ids.setdefault(entry.checkpoint_ns, []), entry.checkpoint_id)

    def find(self, checkpoint_ns: str, checkpoint_id: str | None = None) -> Saved | None:
        """The named checkpoint, or the namespace's latest: the one with the greatest id."""
        if checkpoint_id is None:
            ids = self.ids.get(checkpoint_ns)
            return self.by_address[checkpoint_ns, ids[-1]] if ids else None
        found = self.by_address.get((checkpoint_ns, checkpoint_id))
        return None if found is None or found.pruned else found


@dataclass(slots=True)
class Head:
    """The small, fixed part of a thread's state."""

    gate: Gate = field(default_factory=Gate)
    has_hidden: bool = False
    released_claims: dict[str, int] = field(default_factory=dict)
    # On the thread of an idempotency key:
    claimed_for: str | None = None
    claim_seq: int = 0
    claimed_at: int = 0
    # On the thread that numbers run changes:
    sequenced_through: list[int] = field(default_factory=list)
    change_ceiling: int = 0
    late_changes: dict[str, LateChange] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Thread:
    """One thread. Its two indexes hold only what came after `*_from` until a reader has them completed."""

    thread_id: str
    partition: int
    head: Head = field(default_factory=Head)
    runs: dict[str, Run] = field(default_factory=dict)
    active_run_id: str | None = None
    receipts: dict[str, Receipt] = field(default_factory=dict)
    effects: dict[str, Effect] = field(default_factory=dict)
    journal: Journal = field(default_factory=Journal)
    journal_from: int = 0
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    checkpoints_from: int = 0
    hidden: dict[int, str] = field(default_factory=dict)
    """Why each seq is hidden, for deletions that the incomplete part of an index has yet to see."""

    @property
    def active_run(self) -> Run | None:
        return None if self.active_run_id is None else self.runs[self.active_run_id]

    def set_run(self, run: Run) -> None:
        self.runs[run.run_id] = run
        if run.status in ACTIVE:
            self.active_run_id = run.run_id
        elif self.active_run_id == run.run_id:
            self.active_run_id = None


def visible_entries(entries: Iterable[Entry], hidden: Collection[int]) -> Journal:
    return Journal(entry for entry in entries if entry.seq not in hidden)


def visible_checkpoints(entries: Iterable[Saved], hidden: dict[int, str]) -> Checkpoints:
    return Checkpoints(
        entry._replace(pruned=True) if entry.seq in hidden else entry
        for entry in entries
        if hidden.get(entry.seq, "pruned") == "pruned"
    )
