"""The promises, checked over a finished history and the calls that made it."""

from collections import defaultdict
from datetime import timedelta

from tests.simulation import model
from tests.simulation.workload import FENCED, GRACE_SECONDS, mark_of
from threadlog.schemas.values import from_micros

_NEEDS_ITS_RUN = (
    "run.status",
    "run.usage",
    "run.cancel_requested",
    "run.deleted",
    "lease.renewed",
    "lease.taken_over",
)


class Broken(AssertionError):
    pass


def require(holds, promise, *evidence):
    if not holds:
        raise Broken(f"{promise}: {', '.join(map(repr, evidence))}")


class Judge:
    def __init__(self, history, calls):
        self._calls = {call.number: call for call in calls}
        self.states = defaultdict(lambda: [model.Thread()])
        """Each thread after each of its counted groups."""
        self._landed = defaultdict(list)
        self.standing = defaultdict(list)
        """The seqs of each thread's events since its last erasure."""
        self._erasures = defaultdict(list)
        self._let_go = set()
        for group in model.counted_groups(history):
            self._take(group)
        for call in calls:
            self._check_writes(call)
            self._check_claim(call)
        self._check_order(calls)

    def _take(self, group):
        stamp, states = group.stamp, self.states[group.stamp.thread_id]
        require(group.events[0][0] > states[-1].seq, "P2, an event appeared behind another", group)
        states.append(thread := states[-1].copy())
        thread.seq = group.seq
        for seq, event in group.events:
            if call := self._calls.get(mark_of(event)):
                self._landed[call.number].append((group.seq, seq))
                self._check_owner(thread, call, seq)
            self._check_event(thread, stamp, seq, event)
            thread.apply(seq, stamp.writer, event)
            if event.kind == "thread.erased":
                self._erasures[stamp.thread_id].append(seq)
                self.standing[stamp.thread_id].clear()
            elif event.kind in _NEEDS_ITS_RUN and event.run_id not in thread.active():
                self._let_go.add((stamp.writer, event.run_id))
            self.standing[stamp.thread_id].append(seq)
        require(len(thread.active()) <= 1, "P4, two active runs", stamp.thread_id, thread.runs)
        keys = [run.key for states in self.states.values() for run in states[-1].runs.values() if run.key]
        require(len(keys) == len(set(keys)), "P4, a key admitted two runs", group)

    def _check_owner(self, thread, call, seq):
        """A process that has itself seen a run to its end writes for it as anyone else may."""
        if call.as_owner and call.name in FENCED and (call.writer, call.run_id) not in self._let_go:
            run = thread.runs.get(call.run_id)
            require(run and run.holder == call.writer, "P5, an old owner's write counted", seq, call, run)

    def _check_event(self, thread, stamp, seq, event):
        if event.kind in _NEEDS_ITS_RUN:
            require(event.run_id in thread.runs, "a run that is gone was changed", seq, event)
        if event.kind == "run.status":
            was = thread.runs[event.run_id].status
            may_change = was in model.ACTIVE or (was == "interrupted" and event.status not in model.ACTIVE)
            require(may_change, "a finished run was changed", seq, was, event)
            is_satisfied = thread.receipts.get(event.run_id, (0, False))[1]
            require(is_satisfied or event.status != "success", "P6, success without a receipt", seq, event)
        elif event.kind == "lease.taken_over":
            lapsed_at = thread.runs[event.run_id].lease + timedelta(seconds=GRACE_SECONDS)
            require(lapsed_at < from_micros(stamp.at), "a live lease was taken over", seq, event)

    def _check_writes(self, call):
        landed = self._landed[call.number]
        if call.met_compaction:
            # A writer cannot read back what an erasure has removed. Only what outlived that must be right.
            erased = max(seq for seq in self._erasures[call.thread_id] if seq <= (call.ended or seq))
            if any(seq < erased for seq in call.seqs or [0]) and all(seq < erased for _, seq in landed):
                return
            landed = [place for place in landed if place[1] >= erased or call.name == "erase"]
        require(len({group for group, _ in landed}) <= 1, "P1, a write counted twice", call, landed)
        if call.outcome == "answered":
            require(call.wrote in (None, len(landed)), "P1, the answer is not what counted", call, landed)
            require(call.seqs in (None, [seq for _, seq in landed]), "P2, wrong seqs", call, landed)
        elif call.outcome != "unknown":
            require(not landed, "P1, a write that failed counted", call, landed)

    def _check_order(self, calls):
        latest = {}
        for call in calls:
            if call.name == "put" and call.seqs:
                lane = call.writer, call.thread_id
                require(latest.get(lane, 0) < call.seqs[0], "P2, a write overtook an earlier one", call)
                latest[lane] = call.seqs[-1]

    def _check_claim(self, call):
        if call.claim is None or call.met_compaction:
            return
        states = self.states[call.thread_id]
        first = max(place for place, state in enumerate(states) if state.seq <= call.began)
        during = [state for state in states[first:] if state.seq <= call.ended]
        require(any(map(call.claim, during)), "P7, an answer was not true at any moment of its call", call)
