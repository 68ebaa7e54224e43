"""Projections and journal entries for these tests."""

import threadlog
from tests.support import put
from threadlog.producers.command import Command
from threadlog.schemas.control import ThreadErased

NOTES_TABLE = "CREATE TABLE seen (thread_id VARCHAR, seq BIGINT, text VARCHAR)"
COPY_NOTES = "INSERT INTO seen SELECT thread_id, seq, content ->> '$' FROM batch"


def copy_note(fact, tables):
    tables.insert("seen", thread_id=fact.thread_id, seq=fact.seq, text=fact.event.content.strip('"'))


def notes(name="notes", **fields):
    defaults = {"tables": NOTES_TABLE, "handler": copy_note, "event_types": ["note"]}
    return threadlog.Projection(name, **defaults | fields)


word_counts = threadlog.Projection(
    "words",
    tables="CREATE TABLE counts (word VARCHAR PRIMARY KEY, n BIGINT)",
    handler="""INSERT INTO counts SELECT content ->> '$', count(*) FROM batch GROUP BY ALL
               ON CONFLICT DO UPDATE SET n = n + excluded.n""",
    event_types=["note"],
)
numbers = notes(
    "numbers", tables="CREATE TABLE seen (thread_id VARCHAR, seq BIGINT, text INTEGER)", handler=COPY_NOTES
)


async def column(log, query, parameters=()):
    return [next(iter(row.values())) for row in await log.sql(query, parameters)]


async def texts(log, name="notes"):
    return await column(log, f"SELECT text FROM {name}.seen ORDER BY text")


async def put_notes(log, contents, thread_id="t1"):
    entry = {"thread_id": thread_id, "run_id": "r1", "event_type": "note"}
    return await log.events.put_batch([{**entry, "content": content} for content in contents])


async def put_response(log, tokens_in=1, tokens_out=1, *, model="m", calls=(), metadata=None, **fields):
    """A model's reply as DeerFlow journals it."""
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    content = {
        "type": "ai",
        "response_metadata": {"model_name": model},
        "tool_calls": [{"id": call_id, "name": name, "args": {}} for call_id, name in calls],
    }
    metadata = {"caller": "lead_agent", "usage": usage, "latency_ms": 5, **(metadata or {})}
    return await put(log, content, event_type="llm.ai.response", metadata=metadata, **fields)


async def put_result(log, call_id, name=None, status="success", **fields):
    content = {"type": "tool", "tool_call_id": call_id, "name": name, "status": status}
    return await put(log, content, event_type="llm.tool.result", **fields)


async def record_erasure(log, thread_id):
    erased = ThreadErased(erased_by="test", record_count=0, byte_count=0)
    await log.engine.committer.run(Command(thread_id, lambda thread, now: [erased], lambda *_: None))
