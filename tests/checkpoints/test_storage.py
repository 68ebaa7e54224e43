"""Storage grows with what is new."""

import operator
import random
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.types import Send

import threadlog
from tests.checkpoints.graphs import chat, noise, on, stored_bytes
from threadlog.producers.checkpoints.diff import find_copies


@pytest.fixture
async def embedded(tmp_path):
    async with threadlog.open(tmp_path / "log") as log:
        yield log


async def talk(log, turns, **options):
    for turn in turns:
        state = await chat(log.checkpointer).ainvoke(
            {"messages": [("user", noise(300, turn))]}, on(), **options
        )
    return state


async def test_twice_the_turns_take_twice_the_bytes(embedded):
    await talk(embedded, range(75), durability="sync")
    half = await stored_bytes(embedded)
    live = await talk(embedded, range(75, 150), durability="sync")
    assert half < 75 * 6000
    assert await stored_bytes(embedded) < 2.15 * half
    async with threadlog.open(embedded.engine.log.address) as restarted:
        assert (await chat(restarted.checkpointer).aget_state(on())).values == live
        before = await stored_bytes(restarted)
        await talk(restarted, [150])
        assert await stored_bytes(restarted) - before < 10_000


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_an_image_sent_once_is_stored_once(log, durability):
    image = random.Random(0).randbytes(1_000_000)
    message = HumanMessage([{"type": "text", "text": "What is this?"}, {"type": "image", "data": image}])
    await chat(log.checkpointer).ainvoke({"messages": [message]}, on(), durability=durability)
    state = await talk(log, range(5), durability=durability)
    assert state["messages"][0].content[1]["data"] == image
    assert await stored_bytes(log) < 1_060_000


async def test_editing_and_summarising_stay_cheap(embedded):
    messages = (await talk(embedded, range(60)))["messages"]
    graph = chat(embedded.checkpointer)
    summary = [RemoveMessage("__remove_all__"), HumanMessage("A summary", id="s"), *messages[70:]]
    for update in (
        [HumanMessage("edited", id=messages[40].id), HumanMessage("and one more")],
        [RemoveMessage(messages[20].id), RemoveMessage(messages[90].id)],
        summary,
    ):
        before = await stored_bytes(embedded)
        await graph.aupdate_state(on(), {"messages": update})
        assert await stored_bytes(embedded) - before < 4000
    assert (await graph.aget_state(on())).values["messages"] == summary[1:]


async def test_state_that_is_sent_to_tasks_is_not_stored_again(embedded):
    class State(TypedDict):
        notes: Annotated[list, operator.add]

    builder = StateGraph(State).add_node(
        "work", lambda task: {"notes": [noise(1000, f"{task['n']}{len(task['notes'])}")]}
    )
    builder.add_conditional_edges(START, lambda state: [Send("work", {**state, "n": n}) for n in range(4)])
    graph = builder.compile(checkpointer=embedded.checkpointer)
    sizes = []
    for _ in range(40):
        state = await graph.ainvoke({"notes": []}, on(), durability="sync")
        sizes.append(await stored_bytes(embedded))
    assert len(state["notes"]) == 160
    assert sizes[-1] < 2.3 * sizes[19]


edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3000), st.integers(0, 400)), max_size=6)


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.sampled_from([2, 16, 256]), st.integers(0, 60_000), edits)
def test_copies_are_true_and_leave_little_besides_the_edits(seed, alphabet, size, changes):
    generator = random.Random(seed)
    old = new = bytes(generator.choices(range(alphabet), k=size))
    for where, removed, added in changes:
        at = int(where * len(new))
        new = new[:at] + generator.randbytes(added) + new[at + removed :]
    reached = 0
    for start, length, _, source_start in (copies := find_copies(new, [old])):
        assert start >= reached
        assert new[start : start + length] == old[source_start : source_start + length]
        reached = start + length
    assert len(new) - sum(copy.length for copy in copies) <= 256 + 4500 * len(changes)


BIG = 80 * 2**20

KILLED_BETWEEN_PARTS = """
import os, random, signal, sys, threadlog
from langgraph.checkpoint.base import empty_checkpoint
with threadlog.open(sys.argv[1]) as log:
    append = log.engine.log.append
    def append_half_and_die(records):
        append(records[: len(records) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    log.engine.log.append = append_half_and_die
    values = {"blob": random.randbytes(6 * 2**20)}
    config = {"configurable": {"thread_id": "t1"}}
    log.checkpointer.put(config, empty_checkpoint() | {"channel_values": values}, {}, {})
"""


def test_a_state_of_80_mb_is_stored_and_its_next_step_is_small(open_log):
    log, blob = open_log(), random.Random(1).randbytes(BIG)
    first = log.checkpointer.put(on(), empty_checkpoint() | {"channel_values": {"blob": blob}}, {}, {})
    log.checkpointer.put(first, empty_checkpoint() | {"channel_values": {"blob": blob + b"!"}}, {}, {})
    assert open_log().checkpointer.get(on())["channel_values"]["blob"] == blob + b"!"
    assert log.sync.status()["bytes"] < BIG * 1.01


def test_a_kill_between_the_parts_of_a_state_leaves_nothing_visible(open_log, address, spawn):
    log = open_log()
    earlier = log.checkpointer.put(on(), empty_checkpoint(), {}, {})
    assert spawn("-c", KILLED_BETWEEN_PARTS, address).wait() == -9
    assert sum(log.sync.status()["positions"]) == 5
    assert [saved.config for saved in log.checkpointer.list(on())] == [earlier]
    later = log.checkpointer.put(earlier, empty_checkpoint(), {}, {})
    assert [saved.config for saved in open_log().checkpointer.list(on())] == [later, earlier]


def test_a_state_past_the_limit_is_refused_before_the_append(open_log):
    log = open_log()
    with pytest.raises(threadlog.LimitExceeded, match="limit"):
        log.checkpointer.put(
            on(), empty_checkpoint() | {"channel_values": {"blob": bytes(251 * 2**20)}}, {}, {}
        )
    assert sum(log.sync.status()["positions"]) == 0
