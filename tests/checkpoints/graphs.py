"""Small graphs and stored-size helpers for the checkpointer's tests."""

import random
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph


def on(thread_id="t1", **configurable):
    return {"configurable": {"thread_id": thread_id, **configurable}}


def noise(size, seed):
    """Text that only differencing can shrink to less than half."""
    return random.Random(seed).randbytes(size // 2).hex()


def chat(checkpointer, reply_size=2000):
    def reply(state):
        return {"messages": [AIMessage(noise(reply_size, str(state["messages"][-1].content)))]}

    return (
        StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(checkpointer=checkpointer)
    )


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class DeltaState(TypedDict):
    items: Annotated[list, DeltaChannel(extend, snapshot_frequency=1000)]


def fan_out(checkpointer, state=DeltaState):
    """Four nodes append to one channel in the same step."""
    builder = StateGraph(state)
    for name in "dbca":
        builder.add_node(name, lambda state, name=name: {"items": [f"{name}{len(state['items'])}"]})
        builder.add_edge(START, name)
    return builder.compile(checkpointer=checkpointer)


async def stored_bytes(log, thread_id="t1"):
    [row] = await log.sql("SELECT sum(size) AS size FROM facts WHERE thread_id = ?", [thread_id])
    return row["size"]
