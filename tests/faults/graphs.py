"""Graphs that wait for the test to break something. A node notes in `trail` that it has run."""

import asyncio

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

import threadlog


def mark(word):
    with (threadlog.current_run().output_dir.parent / "trail").open("a") as trail:
        print(word, file=trail)
    return {"messages": [AIMessage(word)]}


def before(state):
    return mark("before")


async def during(state):
    update = mark("during")
    while not (threadlog.current_run().output_dir.parent / "go on").exists():
        await asyncio.sleep(0.02)
    return update


def after(state):
    return mark("after")


job = StateGraph(MessagesState).add_sequence([before, during, after]).add_edge(START, "before").compile()
