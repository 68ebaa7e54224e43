"""The rule of which records count. Each case lists a thread's records from seq 1."""

import pytest

from threadlog.log.gate import Gate
from threadlog.schemas.base import Stamp


def by(writer, role, basis, position=0, of=1, number=1):
    return Stamp("t", 0, writer, number, position, of, basis, role, 0)


CASES = {
    "data does not void data": ([by(1, "data", 0), by(2, "data", 0)], [1, 2]),
    "data does not void a decision": ([by(1, "data", 0), by(2, "decision", 0)], [1, 2]),
    "the first of two decisions wins": ([by(1, "decision", 0), by(2, "decision", 0)], [1]),
    "a decision voids data in flight": ([by(1, "decision", 0), by(2, "data", 0)], [1]),
    "a writer that has read the decision goes on": ([by(1, "decision", 0), by(2, "data", 1)], [1, 2]),
    "a void decision voids nothing": ([by(1, "decision", 0), by(2, "decision", 0), by(3, "data", 1)], [1, 3]),
    "an exclusive write loses to data too": ([by(1, "data", 0), by(2, "exclusive", 0)], [1]),
    "an exclusive write is a decision": ([by(1, "exclusive", 0), by(2, "data", 0)], [1]),
    "a second copy is void": ([by(1, "data", 0), by(1, "data", 0)], [1]),
    "a late copy is void after a decision": (
        [by(1, "data", 0), by(2, "decision", 1), by(1, "data", 0)],
        [1, 2],
    ),
    "a late write loses to its writer's next": ([by(1, "data", 0, number=2), by(1, "data", 0)], [1]),
    "a group counts whole": ([by(1, "data", 0, 0, 2), by(1, "data", 0, 1, 2)], [1, 2]),
    "an unfinished group does not": ([by(1, "data", 0, 0, 3), by(1, "data", 0, 1, 3)], []),
    "nor one with a hole": ([by(1, "data", 0, 0, 3), by(1, "data", 0, 2, 3)], []),
    "nor one that a counted record splits": (
        [by(1, "data", 0, 0, 2), by(2, "data", 0), by(1, "data", 0, 1, 2)],
        [2],
    ),
    "a void record does not split it": (
        [by(3, "decision", 0), by(1, "data", 1, 0, 2), by(2, "data", 0), by(1, "data", 1, 1, 2)],
        [1, 2, 4],
    ),
    "a group stands at its last record": (
        [by(1, "decision", 0, 0, 2), by(1, "decision", 0, 1, 2), by(2, "data", 1)],
        [1, 2],
    ),
    "of two tangled groups the first to end wins": (
        [by(1, "data", 0, 0, 2), by(2, "data", 0, 0, 2), by(2, "data", 0, 1, 2), by(1, "data", 0, 1, 2)],
        [2, 3],
    ),
    "an erasure counts whatever came before": ([by(1, "decision", 0), by(2, "erasure", 0)], [1, 2]),
    "but only once": ([by(2, "erasure", 0), by(1, "decision", 1), by(2, "erasure", 0)], [1, 2]),
}


@pytest.mark.parametrize(("stamps", "expected"), CASES.values(), ids=CASES)
def test_which_records_count(stamps, expected):
    gate, voids = Gate(), []
    counted = [member for seq, stamp in enumerate(stamps, 1) for member in gate.offer(seq, stamp, voids)]
    assert counted == expected
    waiting = [seq for group in gate.open_groups.values() for seq in group]
    assert sorted(counted + waiting + [seq for seq, _ in voids]) == list(range(1, len(stamps) + 1))
