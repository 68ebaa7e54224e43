"""Seeded fuzzing of the record decoder, and of the readers behind it.

python -m tests.schemas.fuzzing RECORDS LOGS
"""

import asyncio
import json
import random
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from io import BytesIO

import fastavro

import threadlog
from tests.support import admit, all_tables, put
from threadlog.log.interface import Outgoing
from threadlog.schemas.codec import MARKER, Decoder, NotAnEvent, current_schemas, encode, encode_body
from threadlog.schemas.events import EVENT_TYPES

DECODER = Decoder(lambda wanted: {name: json.dumps(schema) for name, schema in current_schemas().items()})

ROLES = {model.__name__: model.role for model in EVENT_TYPES}

NUMBERS = [0, 0, 1, 1, 2, 3, 5, 40, 2**31, 2**63 - 1]
TIMES = [0, 1_800_000_000_000_000, 1_800_000_000_000_000, 253_000_000_000_000_000]
IDS = ["r1", "r1", "r2", "run.delivery", "llm.ai.response", "message", "é\u2028🙂"]
OBJECTS = [
    "{}",
    "{}",
    '{"a": NaN}',
    '{"m": {"total_tokens": 1}}',
    '{"m": 1, "counters_since_delta_snapshot": 1}',
]
JSON_FIELDS = ("content", "metadata", "kwargs", "config", "arguments", "token_usage_by_model")
WRONG = {"long": [-1, -(2**63), 2**63 - 1], "string": ["", "\x00", "[1]", "{", '"\\ud83d"', "x" * 2000]}


def value_for(rng, kind, name, mistakes):
    """A value of an Avro type, which with the chance `mistakes` is one that no threadlog would write."""
    if isinstance(kind, list):
        return value_for(rng, rng.choice(kind), name, mistakes)
    plain = kind["type"] if isinstance(kind, dict) else kind
    if plain in WRONG and rng.random() < mistakes:
        return rng.choice(WRONG[plain])
    match plain:
        case "record":
            return {f["name"]: value_for(rng, f["type"], f["name"], mistakes) for f in kind["fields"]}
        case "array":
            return [value_for(rng, kind["items"], name, mistakes) for _ in range(rng.choice([0, 1, 1, 4]))]
        case "enum":
            return rng.choice(kind["symbols"])
        case "long":
            return rng.choice(TIMES if isinstance(kind, dict) else NUMBERS)
        case "string":
            return rng.choice(OBJECTS if name in JSON_FIELDS else IDS)
    return {"null": None, "boolean": rng.random() < 0.5, "bytes": rng.randbytes(rng.randrange(12))}[plain]


@cache
def parsed(fingerprint):
    return fastavro.parse_schema(current_schemas()[fingerprint])


def random_record(rng, mistakes, basis=0, left_out=None):
    fingerprint, schema = rng.choice(
        [item for item in sorted(current_schemas().items()) if item[1]["name"] != left_out]
    )
    datum = value_for(rng, schema, "", mistakes)
    if rng.random() >= 4 * mistakes:
        datum["stamp"] |= {"thread_id": "t1", "position": 0, "group_size": 1, "basis": basis}
        datum["stamp"]["role"] = ROLES[schema["name"]]
    out = BytesIO()
    fastavro.schemaless_writer(out, parsed(fingerprint), datum)
    return MARKER + bytes.fromhex(fingerprint) + out.getvalue()


def mangled(rng, record):
    start = rng.randrange(len(record))
    longest_number = rng.choice([b"\xfe", b"\xff"]) + b"\xff" * rng.choice([3, 8, 30]) + b"\x01"
    patch = rng.choice([b"", rng.randbytes(1), rng.randbytes(9), longest_number, record[start // 2 :]])
    return record[:start] + patch + record[start + rng.choice([0, 1, 1, 4, len(record)]) :]


def fuzz_decoder(seed):
    """Whether the record was an event. One that is must come back the same once it is encoded again."""
    rng = random.Random(seed)
    record = random_record(rng, 0.01)
    for _ in range(rng.randrange(3)):
        record = mangled(rng, record) or MARKER
    try:
        stamp, event = DECODER.decode(record)
    except NotAnEvent:
        return False
    assert DECODER.decode(encode(stamp, encode_body(event))) == (stamp, event), f"seed {seed}"
    return True


async def fuzz_readers(seed, folder, records=300):
    """Append records that fit a schema but make no sense. Returns the log's status."""
    rng = random.Random(seed)
    async with threadlog.open(folder, partitions=1) as log:
        await admit(log)
        values = [
            random_record(rng, 0.02, basis, "ThreadErased" if basis > 20 else None)
            for basis in range(1, records + 1)
        ]
        log.engine.log.append([Outgoing(0, b"", value) for value in values])
        await put(log, "after", thread_id="t2")
        live, status = await all_tables(log), await log.status()
        await log.rebuild()
        assert repr(await all_tables(log)) == repr(live), f"seed {seed}"
        assert [row["content"] for row in await log.events.list_messages("t2")] == ["after"]
        followed = [fact async for fact in log.subscribe(follow=False)]
        assert followed[-1].thread_id == "t2", f"seed {seed}"
        await log.verify()
        await log.history("t1", routine=True, deleted=True)
        await log.runs.aggregate_tokens_by_thread("t1", include_active=True)
        await log.runs.list_by_thread("t1")
        await log.events.list_by_thread("t1", limit=records)
        await log.effects.list()
        await log.sql("FROM token_usage")
        for saved in live["checkpoints"]:
            with suppress(threadlog.CheckpointUnreadable, threadlog.LogDamaged, threadlog.NotFound):
                await log.state(
                    **{name: saved[name] for name in ("thread_id", "checkpoint_ns", "checkpoint_id")}
                )
        return status


if __name__ == "__main__":
    record_count, log_count = map(int, sys.argv[1:])
    print("records that were events:", Counter(map(fuzz_decoder, range(record_count))))
    for log_seed in range(log_count):
        with tempfile.TemporaryDirectory() as scratch:
            print(
                "log", log_seed, asyncio.run(fuzz_readers(log_seed, scratch))["junk_records"], "junk records"
            )
