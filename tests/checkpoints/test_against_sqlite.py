"""Random sequences of operations give the same answers as LangGraph's SQLite saver."""

import copy
import random

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.checkpoints.graphs import noise, on

NAMESPACES = ("", "child:1")
IDS = [f"{number:02}" for number in range(10)]


def changed(values, choose):
    values = copy.deepcopy(values)
    messages = values.setdefault("messages", [])
    for _ in range(choose.randint(0, 3)):
        kind = choose.choice([AIMessage, HumanMessage])
        message = kind(
            noise(choose.choice([10, 700, 5000]), choose.randrange(9)), id=str(choose.randrange(12))
        )
        at = choose.randint(0, len(messages))
        messages[at : at + choose.choice([0, 0, 0, 1, 3])] = [message]
    values[choose.choice("ab")] = choose.choice(
        [None, 1.5, b"\x00" * 900, {"copy": messages[:2]}, noise(900, 0), ""]
    )
    values.pop(choose.choice("abcd"), None)
    return values


def comparable(saved):
    # Older SQLite savers order writes by task id, and newer ones by task path first.
    return saved and saved._replace(pending_writes=sorted(saved.pending_writes, key=lambda write: write[0]))


def random_call(choose, threads, values):
    thread_id, checkpoint_ns = choose.choice(threads), choose.choice(NAMESPACES)
    at = on(thread_id, checkpoint_ns=checkpoint_ns, checkpoint_id=choose.choice(IDS))
    latest = on(thread_id, checkpoint_ns=checkpoint_ns)
    action = choose.choices(["put", "writes", "get", "list", "delete"], [8, 5, 4, 3, 0.3])[0]
    if action == "put":
        values[thread_id] = changed(values.get(thread_id, {}), choose)
        checkpoint = empty_checkpoint() | {"id": choose.choice(IDS), "channel_values": values[thread_id]}
        parent, metadata = (
            choose.choice([at, latest]),
            {"step": choose.randrange(3), "tenant": choose.choice("xy")},
        )
        return lambda saver: saver.put(parent, checkpoint, metadata, {})
    if action == "writes":
        channels = choose.choice([["messages", "a"], ["b"], ["__error__"], ["__interrupt__", "__resume__"]])
        writes = [(channel, changed(values.get(thread_id, {}), choose)["messages"]) for channel in channels]
        task = choose.choice("pqr")
        return lambda saver: saver.put_writes(at, writes, task, f"path-{task}")
    if action == "get":
        config = choose.choice([at, latest])
        return lambda saver: comparable(saver.get_tuple(config))
    if action == "list":
        config = choose.choice([at, latest, latest])
        options = {
            "filter": choose.choice([None, {"tenant": "x"}, {"tenant": "y", "step": 1}, {"absent": None}]),
            "before": choose.choice([None, on(checkpoint_id=choose.choice(IDS))]),
            "limit": choose.choice([None, 1, 3]),
        }
        return lambda saver: list(map(comparable, saver.list(config, **options)))
    return lambda saver: saver.delete_thread(thread_id)


@pytest.mark.parametrize("seed", range(3))
def test_the_same_answers_as_the_sqlite_saver(open_log, seed):
    choose, threads, values = random.Random(seed), ["t1", "t2"], {}
    savers = [open_log().checkpointer, open_log(cache_rows=1).checkpointer]
    with SqliteSaver.from_conn_string(":memory:") as reference:
        for step in range(300):
            call = random_call(choose, threads, values)
            assert call(choose.choice(savers)) == call(reference), f"step {step}"

        def everything(saver, config):
            listed = list(map(comparable, saver.list(config)))
            ids = [saved.checkpoint["id"] for saved in listed]
            assert ids == sorted(ids, reverse=True)
            return sorted(listed, key=lambda saved: str(saved.config))

        cold = open_log().checkpointer
        for config in (None, on("t1"), on("t2")):
            assert everything(cold, config) == everything(reference, config)
