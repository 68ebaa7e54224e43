"""The record decoder on any event and any bytes. `tests.schemas.fuzzing` runs more of the same."""

from collections import Counter
from datetime import UTC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.schemas.fuzzing import DECODER, fuzz_decoder, fuzz_readers
from threadlog.producers.rules.journal import journal_entry
from threadlog.schemas.base import Stamp
from threadlog.schemas.codec import MARKER, NotAnEvent, current_schemas, encode, encode_body
from threadlog.schemas.control import Fragment
from threadlog.schemas.values import load_json

IDS = st.text(st.characters(codec="utf-8", exclude_characters="\x00"), min_size=1)
LONGS = st.integers(0, 2**63 - 1)
STAMPS = st.builds(
    Stamp, IDS, st.integers(0, 2**57), *[LONGS] * 5, st.sampled_from(["data", "decision", "exclusive"]), LONGS
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**200), 2**200) | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(max_examples=60)
@given(STAMPS, IDS, JSON, st.datetimes(timezones=st.just(UTC)))
def test_any_entry_comes_back_as_it_was_given_and_no_part_of_it_is_an_event(stamp, run_id, content, time):
    entry = journal_entry(run_id, "note", "message", content, created_at=time)
    record = encode(stamp, encode_body(entry))

    assert DECODER.decode(record) == (stamp, entry)
    assert repr(load_json(entry.content)) == repr(content)
    for damaged in (record[:-1], record[: len(record) // 2], record + b"\x00"):
        with pytest.raises(NotAnEvent):
            DECODER.decode(damaged)


@settings(max_examples=200)
@given(st.sampled_from(sorted(current_schemas())), st.binary(max_size=8))
def test_too_few_bytes_under_a_known_schema_are_junk(fingerprint, rest):
    with pytest.raises(NotAnEvent):
        DECODER.decode(MARKER + bytes.fromhex(fingerprint) + rest)


def test_a_mangled_record_of_any_type_is_junk_or_an_event_that_encodes_again():
    outcomes = Counter(map(fuzz_decoder, range(3000)))

    assert min(outcomes[True], outcomes[False]) > 500


@pytest.mark.parametrize(
    ("position", "group_size", "part", "parts"), [(0, 1, 0, 1), (0, 1, 0, 2), (0, 2, 1, 2), (1, 2, 2, 2)]
)
def test_a_fragment_that_its_group_cannot_hold_is_junk(position, group_size, part, parts):
    stamp = Stamp("t1", 0, 1, 1, position, group_size, 0, "data", 0)

    with pytest.raises(NotAnEvent, match="do not fit together"):
        DECODER.decode(encode(stamp, encode_body(Fragment(part=part, parts=parts, data=b""))))


@pytest.mark.parametrize("seed", [9, 11])
async def test_records_that_fit_a_schema_but_make_no_sense_stop_no_reader(seed, tmp_path):
    status = await fuzz_readers(seed, tmp_path)

    assert status["junk_records"] > 20
    assert status["events"] > 100
