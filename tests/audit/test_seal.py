import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import threadlog
from tests.audit.support import copy_to, forge, found, in_file, log_file, neighbour_of, record_erasure, row_id
from tests.support import put
from threadlog.projections.audit import locating
from threadlog.schemas.control import ThreadErased


@pytest.fixture
async def sealed(embedded):
    """Thread t1 has seqs 1, 3, 5, 7 and 9, and its neighbour those between."""
    for number in range(1, 10):
        await put(embedded, f"pay {number}", thread_id="t1" if number % 2 else neighbour_of(embedded))
    return await embedded.seal()


async def seal_findings(address, seal):
    async with threadlog.open(address) as log:
        report = await log.verify(seal=seal)
    return {(f["thread_id"], f["seq"], f["message"]) for f in report["findings"] if f["check"] == "seal"}


def alter(records, *seqs):
    for seq in seqs:
        records[seq] = records[seq].replace(b"pay", b"owe")


def swap(records, first, second):
    records[first], records[second] = records[second], records[first]


async def test_holds_for_a_copy_on_either_log_and_for_later_writes(embedded, sealed, address):
    async with threadlog.open(copy_to(embedded, address)) as log:
        assert (await log.seal())["threads"] == sealed["threads"]
        await put(log, "later")
        await put(log, "later", thread_id="new")
        report = await log.verify(seal=sealed)

    assert (report["ok"], report["checked"]["sealed_records"]) == (True, 9)


async def test_names_an_altered_and_a_removed_record(embedded, sealed, address):
    copy_to(embedded, address, lambda records: (alter(records, 5), records.pop(4)))

    assert await seal_findings(address, sealed) == {
        ("t1", 5, "the record was altered"),
        (neighbour_of(embedded), 4, "the record was removed or replaced"),
    }


async def test_names_reordered_records(embedded, sealed, address):
    copy_to(embedded, address, lambda records: swap(records, 3, 7))

    assert await seal_findings(address, sealed) == {
        ("t1", seq, "the record was altered or moved") for seq in (3, 7)
    }


async def test_names_a_record_inserted_where_an_erased_one_was(embedded, sealed, address):
    await record_erasure(embedded, neighbour_of(embedded))
    seal = await embedded.seal()
    copy_to(embedded, address, lambda records: records.update({4: records[3]}))

    assert await seal_findings(address, seal) == {("t1", 4, "the record was inserted")}


async def test_names_the_range_when_many_records_changed(embedded, sealed, tmp_path):
    copy = copy_to(embedded, tmp_path / "copy", lambda records: (alter(records, 3, 5), records.pop(7)))

    assert await seal_findings(copy, sealed) == {
        ("t1", 1, "records from here to offset 8 were changed; there are 1 fewer now")
    }


async def test_finds_a_log_that_was_cut_short(embedded, sealed):
    in_file(log_file(embedded), "DELETE FROM records WHERE id = ?", row_id(embedded, 9))
    in_file(log_file(embedded), "UPDATE ends SET seq = 8")

    assert await seal_findings(log_file(embedded).parent, sealed) == {
        ("t1", 9, "the record was removed or replaced"),
        (None, 9, "the partition ends here, and reached offset 8 when it was sealed"),
    }


async def test_an_erasure_excuses_only_its_own_thread_and_not_earlier_erasures(embedded, sealed, tmp_path):
    first = await record_erasure(embedded)
    while_compacting = await embedded.seal()
    await record_erasure(embedded)

    def compacted(name, *more):
        return copy_to(embedded, tmp_path / name, lambda rows: [rows.pop(s) for s in (1, 3, 5, 7, 9, *more)])

    assert await seal_findings(compacted("rightly"), while_compacting) == set()
    assert await seal_findings(compacted("too much", 2, first), while_compacting) == {
        (neighbour_of(embedded), 2, "the record was removed or replaced"),
        ("t1", first, "the record was removed or replaced"),
    }


async def test_a_seal_made_before_compaction_holds_after_it(embedded, sealed):
    await record_erasure(embedded)
    seal = await embedded.seal()
    in_file(
        log_file(embedded), "DELETE FROM records WHERE id IN (?, ?)", row_id(embedded, 1), row_id(embedded, 5)
    )

    assert found(await embedded.verify(seal=seal)) == []


async def test_an_erasure_that_does_not_count_excuses_nothing(embedded, sealed, tmp_path):
    forge(embedded, ThreadErased(erased_by="x", record_count=0, byte_count=0), role="decision", basis=-1)
    copy = copy_to(embedded, tmp_path / "copy", lambda records: alter(records, 1))

    assert await seal_findings(copy, sealed) == {("t1", 1, "the record was altered")}


async def test_grows_with_threads_and_not_with_records(embedded, sealed):
    row = {"thread_id": "t1", "run_id": "r1", "event_type": "note"}
    await embedded.events.put_batch([row] * 5000)

    assert len(json.dumps(await embedded.seal())) < len(json.dumps(sealed)) + 20 < 3000


async def test_a_wrong_seal_is_told_apart_from_a_wrong_log(embedded, sealed, tmp_path):
    (tmp_path / "text").write_text("hello")
    for seal, reason in [
        (sealed | {"threads": sealed["threads"][1:]}, "changed after it was made"),
        (tmp_path / "text", "not a seal"),
        (tmp_path / "absent", "cannot read the seal"),
    ]:
        with pytest.raises(threadlog.InvalidInput, match=reason):
            await embedded.verify(seal=seal)
    assert await seal_findings(tmp_path / "other", sealed) == {
        (None, None, f"the seal is of another log, {sealed['log_id']}")
    }


@given(
    st.dictionaries(st.integers(0, 10**6), st.integers(1, locating.PRIME - 1), max_size=2),
    st.integers(1, 2**47),
)
def test_any_one_or_two_changes_are_located(changes, start):
    before = after = locating.with_record((0, 0, 0, 0), start, 12345)
    for place, difference in changes.items():
        after = locating.with_record(after, start + place, difference)

    located = locating.changed_seqs(before, after, range(start, start + 10**6 + 1))
    assert located == sorted(start + place for place in changes)
