import json
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path

import fastavro
import pytest
from fastavro.read import SchemaResolutionError
from fastavro.utils import generate_many
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.schemas.derive import schema_of
from threadlog.schemas.base import Stamp
from threadlog.schemas.codec import (
    Decoder,
    NotAnEvent,
    current_schemas,
    encode,
    encode_body,
    fingerprint_of,
    schema_versions,
)
from threadlog.schemas.events import EVENT_TYPES
from threadlog.schemas.journal import DeliveryRecorded
from threadlog.schemas.runs import OutputFile

FINGERPRINTS = Path(__file__).with_name("fingerprints.json")
STAMP = Stamp("t1", 1_700_000_000_000_000, 7, 1, 0, 1, 0, "decision", 0)
RECEIPT = DeliveryRecorded(
    run_id="r1",
    event_type="run.delivery",
    category="outputs",
    content="{}",
    satisfied=True,
    produced=[OutputFile(path="a.md", size=3, sha256="ab")],
    presented=["a.md"],
    created_at="2026-01-01T00:00:00",
)
RECORD = encode(STAMP, encode_body(RECEIPT))
DECODER = Decoder(lambda wanted: {name: json.dumps(schema) for name, schema in current_schemas().items()})


def read_all_written_by(older, newer):
    for datum in generate_many(fastavro.parse_schema(older), 50):
        written = BytesIO()
        fastavro.schemaless_writer(written, older, datum)
        yield fastavro.schemaless_reader(BytesIO(written.getvalue()), older, newer)


@pytest.mark.parametrize("model", EVENT_TYPES)
def test_each_model_is_its_latest_schema(model):
    versions = schema_versions()[model.__name__]
    assert [schema["version"] for schema in versions] == list(range(1, len(versions) + 1))
    assert versions[-1] == schema_of(model, len(versions)), "run python -m tests.schemas.derive"


def test_every_schema_has_a_model_and_a_kind_of_its_own():
    assert set(schema_versions()) == {model.__name__ for model in EVENT_TYPES}
    assert len({model.kind for model in EVENT_TYPES}) == len(EVENT_TYPES)


def test_no_version_is_edited_or_removed():
    shipped = {
        f"{name}.v{schema['version']}": fingerprint_of(schema)
        for name, versions in schema_versions().items()
        for schema in versions
    }
    assert shipped == json.loads(FINGERPRINTS.read_text()), "add a version and list it; never change one"


@pytest.mark.parametrize("model", EVENT_TYPES)
def test_the_latest_schema_reads_every_version(model):
    versions = schema_versions()[model.__name__]
    for older in versions:
        for datum in read_all_written_by(older, versions[-1]):
            assert set(datum) == {"stamp", *model.model_fields}


@pytest.mark.parametrize(
    "change",
    [
        lambda fields: [*fields, {"name": "added", "type": "string"}],
        lambda fields: [*fields[:-1], {"name": "action", "type": "long"}],
        lambda fields: [
            *fields[:-1],
            {"name": "action", "type": {**fields[-1]["type"], "symbols": ["interrupt"]}},
        ],
    ],
    ids=["new field without a default", "changed type", "dropped symbol"],
)
def test_a_change_that_cannot_read_older_events_is_caught(change):
    older = schema_versions()["CancelRequested"][0]
    with pytest.raises(SchemaResolutionError):
        list(read_all_written_by(older, {**older, "fields": change(older["fields"])}))


def test_a_record_is_plain_avro_single_object_encoding():
    schema = schema_versions()["DeliveryRecorded"][-1]
    assert RECORD[:10] == b"\xc3\x01" + bytes.fromhex(fingerprint_of(schema))
    datum = fastavro.schemaless_reader(BytesIO(RECORD[10:]), schema)
    assert datum["stamp"]["at"] == datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)
    assert datum["produced"] == [{"path": "a.md", "size": 3, "sha256": "ab"}]
    assert DECODER.decode(RECORD) == (STAMP, RECEIPT)


@settings(max_examples=400)
@given(st.integers(0, len(RECORD)), st.integers(0, 6), st.binary(max_size=12))
def test_a_mangled_record_is_an_event_or_junk_and_nothing_else(start, length, replacement):
    mangled = RECORD[:start] + replacement + RECORD[start + length :]
    try:
        stamp, event = DECODER.decode(mangled)
    except NotAnEvent:
        assert mangled != RECORD
    else:
        assert DECODER.decode(encode(stamp, encode_body(event))) == (stamp, event)
