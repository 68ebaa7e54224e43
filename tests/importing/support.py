"""Sources to import: recordings of a Gateway, and savers that a graph has written to."""

import json
import lzma
import operator
import sqlite3
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import interrupt


@cache
def recording(name):
    return json.loads(lzma.decompress((Path(__file__).parent / "recorded" / f"{name}.json.xz").read_bytes()))


def gateway_folder(folder, name="sqlite-full"):
    """Lay a recording out as the Gateway did, and return the database."""
    database = folder / ".deer-flow" / "data" / "deerflow.db"
    database.parent.mkdir(parents=True)
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {recording(name)['sql']} COMMIT")
    for path, text in recording(name)["files"].items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())
    return database


def execute(database, sql, *parameters):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


def config(thread_id):
    return {"configurable": {"thread_id": thread_id}}


@contextmanager
def sqlite_saver(path, serde=None):
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield SqliteSaver(connection, serde=serde)


def everything_in(saver, thread_id):
    """Every checkpoint with its metadata, parent and pending writes."""
    found = {
        (saved.config["configurable"]["checkpoint_ns"], saved.checkpoint["id"]): (
            *saved[1:4],
            sorted(saved.pending_writes, key=lambda write: write[:2]),
        )
        for saved in saver.list(config(thread_id))
    }
    assert found
    return found


def _add_batches(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


class WholeState(TypedDict):
    messages: Annotated[list, add_messages]
    answers: Annotated[list, operator.add]


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_add_batches, snapshot_frequency=5)]
    answers: Annotated[list, operator.add]


def chat(saver, state=WholeState):
    """Echoes the last message. Its subgraph interrupts when that is "ask"."""

    def ask(values):
        return {"answers": [interrupt("go on?")]}

    def reply(values):
        return {"messages": [AIMessage(f"re: {values['messages'][-1].content[::-1]}")]}

    def route(values):
        return "asking" if values["messages"][-1].content == "ask" else "reply"

    asking = StateGraph(TypedDict("Answers", {"answers": list})).add_node(ask).add_edge(START, "ask")
    graph = StateGraph(state).add_node("asking", asking.compile()).add_node(reply)
    graph.add_conditional_edges(START, route).add_edge("asking", "reply").add_edge("reply", END)
    return graph.compile(checkpointer=saver)


def say(graph, thread_id, *texts):
    for text in texts:
        graph.invoke({"messages": [{"role": "user", "content": text}]}, config(thread_id), durability="sync")


def texts_in(graph, thread_id):
    return [message.content for message in graph.get_state(config(thread_id)).values["messages"]]


def event_line(seq, content="", **fields):
    record = {"thread_id": "t1", "run_id": "r1", "event_type": "note", "category": "message", "seq": seq}
    record |= {"content": content, "metadata": {}, "created_at": f"2026-08-22T09:00:00.{seq:06}+00:00"}
    return json.dumps(record | fields, ensure_ascii=False)


def added(report):
    return {kind: tally.added for kind, tally in report.counts.items() if tally.added}


def log_size(log):
    return sum(log.sync.sql("SELECT count(*) AS n FROM facts")[0].values())
