"""Real graphs, each continued after a restart and a rebuild."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

import threadlog
from tests.checkpoints.graphs import DeltaState, chat, extend, fan_out, noise, on, stored_bytes


class Items(TypedDict):
    items: Annotated[list, operator.add]


@pytest.fixture
def restart(open_log):
    """Gives a checkpointer with nothing in memory, over projections made by replay."""

    def restarted(**options):
        log = open_log(**options)
        log.sync.rebuild()
        return log.checkpointer

    return restarted


async def test_one_saver_serves_sync_and_async_callers(log, restart):
    graph = chat(log.checkpointer)
    graph.invoke({"messages": [("user", "one")]}, on())
    live = await graph.ainvoke({"messages": [("user", "two")]}, on(), durability="sync")
    assert len(live["messages"]) == 4
    assert chat(restart()).get_state(on()).values == live
    history = [state async for state in graph.aget_state_history(on())]
    assert [len(state.values["messages"]) for state in history] == [4, 3, 2, 2, 1, 0]
    assert list(chat(restart()).get_state_history(on())) == history


def test_an_interrupt_two_subgraphs_deep_resumes_there(restart):
    ran = []

    def build(checkpointer, depth=2):
        def step(name, ask=False):
            return lambda state: {"items": [ran.append(name) or (interrupt("?") if ask else name)]}

        graph = (
            StateGraph(Items)
            .add_sequence([("a", step("a")), ("ask", step("ask", ask=True))])
            .add_edge(START, "a")
        )
        for _ in range(depth):
            graph = StateGraph(Items).add_node("child", graph.compile()).add_edge(START, "child")
        return graph.compile(checkpointer=checkpointer)

    assert "__interrupt__" in build(restart()).invoke({"items": []}, on())
    saver = restart()
    innermost = build(saver).get_state(on(), subgraphs=True).tasks[0].state.tasks[0].state
    saver.copy_thread("t1", "copy")
    saver.prune(["copy"])
    for thread_id in ("t1", "copy"):
        assert build(restart()).invoke(Command(resume="yes"), on(thread_id)) == {"items": ["a", "yes"]}
    assert ran == ["a", "ask", "ask", "ask"]
    assert build(saver).get_state(innermost.config).values == {"items": ["a"]}

    def travel_into_the_child(before, after):
        build(before, depth=1).invoke({"items": []}, on("travel"))
        child = build(before, depth=1).get_state(on("travel"), subgraphs=True).tasks[0].state
        build(before, depth=1).invoke(Command(resume="yes"), on("travel"))
        ran.clear()
        assert "__interrupt__" in build(after, depth=1).invoke(None, child.config)
        return list(ran)

    # Whether the child goes on at "ask" or starts over depends on LangGraph's version, with any saver.
    reference = InMemorySaver()
    assert travel_into_the_child(saver, restart()) == travel_into_the_child(reference, reference)


def test_sent_tasks_that_finished_do_not_run_again_after_a_prune(restart):
    ran = []

    def build(checkpointer):
        def work(task):
            answer = interrupt(task["n"])
            ran.append(task["n"])
            return {"items": [answer]}

        builder = StateGraph(Items).add_node(work)
        builder.add_conditional_edges(START, lambda state: [Send("work", {"n": n}) for n in range(3)])
        return builder.compile(checkpointer=checkpointer)

    saver = restart()
    asked = {
        question.value: question.id for question in build(saver).invoke({"items": []}, on())["__interrupt__"]
    }
    build(saver).invoke(Command(resume={asked[1]: "b"}), on())
    saver.prune([])
    saver.prune(["t1"])
    assert len(list(saver.list(on()))) == 1
    assert build(restart()).invoke(Command(resume={asked[0]: "a", asked[2]: "c"}), on()) == {
        "items": ["a", "b", "c"]
    }
    assert sorted(ran) == [0, 1, 2]


def test_a_fork_leaves_the_first_branch_as_it_was(restart):
    graph = chat(restart())
    graph.invoke({"messages": [("user", "one")]}, on())
    fork_point = graph.get_state(on()).config
    first = graph.invoke({"messages": [("user", "two")]}, on())
    first_head = graph.get_state(on()).config
    second = chat(restart()).invoke({"messages": [("user", "other")]}, fork_point)
    graph = chat(restart())
    assert [message.content for message in second["messages"][::2]] == ["one", "other"]
    assert (graph.get_state(on()).values, graph.get_state(first_head).values) == (second, first)


class OftenSnapshotted(TypedDict):
    items: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]


@pytest.mark.parametrize("state", [DeltaState, OftenSnapshotted])
def test_a_delta_channel_is_rebuilt_as_it_was_live_even_when_pruned(restart, state):
    saver = restart()
    for turn in range(18):
        live = fan_out(saver, state).invoke({"items": [turn]}, on(run_id=f"run-{turn}"))
    assert len(live["items"]) == 90
    saver.delete_for_runs(["run-16"])
    assert fan_out(restart(), state).get_state(on()).values == live
    saver.prune(["t1"])
    saver.copy_thread("t1", "copy")
    saver = restart()
    for thread_id in ("t1", "copy"):
        assert len(list(saver.list(on(thread_id)))) == 1
        assert fan_out(saver, state).invoke({"items": []}, on(thread_id))["items"][:90] == live["items"]


def test_the_direct_history_read_equals_langgraphs_walk(restart):
    saver = restart()
    for turn in range(4):
        fan_out(saver, OftenSnapshotted).invoke({"items": [turn]}, on())
    walk = type(saver).__mro__[1].get_delta_channel_history
    histories = []
    for saved in saver.list(on()):
        arguments = {"config": saved.config, "channels": ["items", "unknown"]}
        histories.append(saver.get_delta_channel_history(**arguments))
        assert histories[-1] == walk(saver, **arguments)
    assert {"seed" in history["items"] for history in histories} == {True, False}


def encrypted(key):
    return EncryptedSerializer.from_pycryptodome_aes(key=key * 16)


async def test_encrypted_state_is_hidden_stays_linear_and_needs_its_key(open_log, restart, tmp_path):
    log = open_log(serde=encrypted(b"k"))
    for turn in range(20):
        live = await chat(log.checkpointer).ainvoke({"messages": [("user", f"ÆØÅ {turn}")]}, on())
    assert chat(restart(serde=encrypted(b"k"))).get_state(on()).values == live
    assert await stored_bytes(log) < 20 * 8000
    assert not any("ÆØÅ".encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    plain = restart()
    chat(plain).invoke({"messages": [("user", "plain")]}, on("plain"))
    for saver, thread_id in [
        (plain, "t1"),
        (restart(serde=encrypted(b"x")), "t1"),
        (log.checkpointer, "plain"),
    ]:
        with pytest.raises(threadlog.CheckpointUnreadable):
            saver.get_tuple(on(thread_id))


CHANGES = {
    "content": lambda message: setattr(message, "content", "edited"),
    "nested value": lambda message: message.tool_calls[0]["args"].update(n=2),
    "equal value of another type": lambda message: message.tool_calls[0]["args"].update(n=True),
    "extra attribute": lambda message: setattr(message, "mood", "calm"),
    "unusual value": lambda message: message.additional_kwargs.update(seen={1, 2}),
}


def test_a_value_changed_in_place_is_never_taken_as_unchanged(open_log):
    saver = open_log().checkpointer
    for name, change in CHANGES.items():
        message = AIMessage(noise(600, 0), id="m", tool_calls=[{"name": "f", "args": {"n": 1}, "id": "c"}])
        values = {"messages": [HumanMessage("hi", id="h"), message], "notes": [noise(600, 1)]}
        first = saver.put(on(name), empty_checkpoint() | {"channel_values": values}, {}, {})
        original = repr(saver.get(first)["channel_values"])
        change(saver.get(first)["channel_values"]["messages"][1])
        change(message)
        values["notes"].append("added")
        second = saver.put(first, empty_checkpoint() | {"channel_values": values}, {}, {})
        expected = saver.serde.loads_typed(saver.serde.dumps_typed(values))
        assert repr(saver.get(second)["channel_values"]) == repr(expected) != original
        assert repr(saver.get(first)["channel_values"]) == original


def test_writes_may_come_before_their_checkpoint(restart):
    checkpoint = empty_checkpoint()
    restart().put_writes(on(checkpoint_id=checkpoint["id"]), [("early", 1)], "task")
    saver = restart()
    assert list(saver.list(on())) == []
    saver.prune(["t1"])
    assert saver.get_tuple(saver.put(on(), checkpoint, {}, {})).pending_writes == [("task", "early", 1)]


async def test_a_credential_in_the_config_is_redacted_from_metadata(log):
    await chat(log.checkpointer).ainvoke({"messages": [("user", "hi")]}, on(api_key="s3cret", tenant="a"))
    metadata = (await log.checkpointer.aget_tuple(on())).metadata
    assert (metadata["api_key"], metadata["tenant"]) == ("[redacted]", "a")


LOADED = []


@dataclass
class Tripwire:
    def __post_init__(self):
        LOADED.append(self)


async def test_replay_and_sql_never_build_what_a_checkpoint_names(log):
    await log.checkpointer.aput(on(), empty_checkpoint() | {"channel_values": {"x": Tripwire()}}, {}, {})
    LOADED.clear()
    await log.rebuild()
    assert len(await log.sql("FROM checkpoints")) == 1
    assert LOADED == []


async def test_an_unserializable_value_is_refused_by_its_channel(log):
    for value in (2**64, object()):
        with pytest.raises(threadlog.InvalidInput, match="'count'"):
            await log.checkpointer.aput(
                on(), empty_checkpoint() | {"channel_values": {"count": value}}, {}, {}
            )
    assert await log.checkpointer.aget_tuple(on()) is None


@pytest.mark.parametrize("is_cold", [False, True])
def test_a_channel_outlasts_a_graph_that_does_not_know_it(open_log, is_cold):
    class WithNotes(Items):
        notes: str

    def build(schema, log):
        builder = StateGraph(schema).add_node("step", lambda state: {"items": [schema.__name__]})
        return builder.add_edge(START, "step").compile(checkpointer=log.checkpointer)

    log = open_log()
    build(WithNotes, log).invoke({"items": [], "notes": "kept"}, on())
    build(Items, open_log() if is_cold else log).invoke({"items": []}, on())
    build(Items, log).update_state(on(), {"items": ["edit"]})

    values = build(WithNotes, open_log()).get_state(on()).values
    assert values == {"items": ["WithNotes", "Items", "edit"], "notes": "kept"}


def test_a_value_that_is_removed_with_a_new_version_is_not_inherited(open_log):
    first = empty_checkpoint() | {"channel_values": {"a": 1, "b": 2}, "channel_versions": {"a": 1, "b": 1}}
    parent = open_log().checkpointer.put(on(), first, {}, first["channel_versions"])

    saver = open_log().checkpointer
    saver.put(parent, empty_checkpoint() | {"channel_versions": {"a": 1, "b": 2}}, {}, {})

    assert saver.get_tuple(on()).checkpoint["channel_values"] == {"a": 1}
