"""Reading for an audit never imports or runs what a record names."""

import asyncio
import sys
from importlib import import_module

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph

import threadlog
from tests.checkpoints.graphs import on
from tests.support import run_command

MODULE = "named_by_the_log"
SOURCE = """
from dataclasses import dataclass
from pathlib import Path

Path(__file__).with_name("imported").touch()

@dataclass
class Order:
    size: int

class OnlyPickled:
    pass
"""


@pytest.fixture
def trace(open_log, tmp_path, monkeypatch):
    """Runs a graph with the module's objects everywhere. Returns the file that importing it again makes."""
    (tmp_path / f"{MODULE}.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    module = import_module(MODULE)

    @threadlog.effect(name=f"{MODULE}.Order", compensate=print)
    def place(order):
        return order

    def work(state):
        return {"order": place(state["order"]), "pickled": module.OnlyPickled()}

    class State(dict):
        order: object
        pickled: object

    graph = StateGraph(State).add_node(work).add_edge(START, "work").compile()

    async def run():
        worker = open_log(serde=JsonPlusSerializer(pickle_fallback=True)).worker({f"{MODULE}:Order": graph})
        result = await worker.run(f"{MODULE}:Order", {"order": module.Order(3)}, thread_id="t1")
        assert result.status == "success", result.error

    asyncio.run(run())
    del sys.modules[MODULE]
    (tmp_path / "imported").unlink()
    yield tmp_path / "imported"
    sys.modules.pop(MODULE, None)


def test_no_reading_command_or_call_imports_it(trace, address, open_log, tmp_path):
    commands = [
        ["history", "t1", "--routine", "--deleted"],
        ["state", "t1"],
        ["state", "t1", "--at", "0s ago"],
        ["diff", "t1", "0"],
        ["sql", "FROM checkpoints, events, effects"],
        ["export", "facts", tmp_path / "facts.jsonl"],
        ["tail", "--no-follow"],
        ["recover", "--dry-run"],
        *([name] for name in ("runs", "events", "effects", "verify", "seal", "rebuild")),
    ]
    for command in commands:
        result = run_command(*command, "--log", address)
        assert result.exit_code == 0, result.output
    trusting = open_log(serde=JsonPlusSerializer(pickle_fallback=True))
    values = trusting.sync.state("t1")["values"]
    assert trusting.sync.diff("t1", 0)["changes"]

    assert values["order"] == {"__class__": f"{MODULE}.Order", "size": 3}
    assert values["pickled"]["__opaque__"] == "pickle"
    assert not trace.exists()
    trusting.checkpointer.get(on())
    assert trace.exists()


def test_the_checkpointer_unpickles_nothing_by_default(trace, open_log):
    with pytest.raises(threadlog.CheckpointUnreadable, match="pickle"):
        open_log().checkpointer.get(on())
