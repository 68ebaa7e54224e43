"""A quick batch of seeds, and proof that the simulation notices a broken product."""

from collections import Counter
from dataclasses import fields

import pytest

from tests.simulation.faulty_log import Weather
from tests.simulation.world import TROUBLES, SeedFailed, run_seed
from threadlog.log.gate import Gate
from threadlog.producers import lane
from threadlog.producers.rules import admission, status

QUICK_SEEDS = range(100)


def test_the_promises_hold_through_every_kind_of_fault():
    tally, kinds = Counter(), Counter()
    for seed in QUICK_SEEDS:
        world = run_seed(seed)
        tally += world.tally()
        kinds.update(call.name for call in world.calls if call.wrote)

    faults = [*(field.name for field in fields(Weather)), *TROUBLES, "compact"]
    outcomes = ["unknown", "LogUnavailable", "OwnershipLost", "ReceiptMissing", "IdempotencyConflict"]
    assert [name for name in faults + outcomes if not tally[name]] == []
    assert min(kinds[name] for name in ("admit", "finish", "fail_orphan", "save_checkpoint", "erase")) > 0


def test_a_seed_gives_the_same_history_in_another_process(spawn, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    script = "from tests.simulation.world import run_seed; print(*(run_seed(s).digest() for s in (3, 2, 1)))"
    other = spawn("-c", script)
    digests = [run_seed(seed).digest() for seed in (1, 2, 3)]

    assert other.stdout.read().split() == digests[::-1]
    assert len(set(digests)) == 3


@pytest.mark.parametrize(
    ("holder", "rule", "complaint"),
    [
        pytest.param(lane, "require_owner", "P5", id="fencing"),
        pytest.param(status, "check_receipt", "P6", id="receipt gate"),
        pytest.param(Gate, "objection", "P1", id="void rule"),
        pytest.param(admission, "refuse_used_key", "P4", id="idempotency keys"),
    ],
)
def test_it_fails_when_a_rule_is_disabled(monkeypatch, holder, rule, complaint):
    monkeypatch.setattr(holder, rule, lambda *arguments, **keywords: None)

    for seed in QUICK_SEEDS:
        try:
            run_seed(seed)
        except SeedFailed as failure:
            assert f"seed {seed} failed" in str(failure)
            if f"Broken: {complaint}," in str(failure):
                return
    pytest.fail(f"no seed broke {complaint}")
