"""Classes that are gone, filters, forks and summaries."""

import sys
from contextlib import suppress
from dataclasses import dataclass

import ormsgpack
import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES

import threadlog
from tests.checkpoints.graphs import fan_out, on


@dataclass
class Order:
    size: int


def holding(**values):
    return empty_checkpoint() | {"channel_values": values}


async def test_an_object_whose_class_is_gone_is_never_read_as_none(log, monkeypatch):
    await log.checkpointer.aput(on(), holding(orders=[Order(3)]), {}, {})
    monkeypatch.delattr(sys.modules[__name__], "Order")
    await log.rebuild()

    assert (await log.state("t1"))["values"]["orders"][0]["size"] == 3
    with suppress(threadlog.CheckpointUnreadable):  # Where LangGraph does not fall back on the fields.
        assert (await log.checkpointer.aget(on()))["channel_values"] == {"orders": [{"size": 3}]}


def test_an_object_that_the_serializer_gives_up_on_is_an_error(tmp_path):
    class Newer(JsonPlusSerializer):
        def dumps_typed(self, value):
            return "msgpack", ormsgpack.packb([ormsgpack.Ext(99, b"")] if value == "object" else value)

    with threadlog.open(tmp_path, serde=Newer()) as log:
        log.checkpointer.put(on(), holding(order="object"), {}, {})

    with threadlog.open(tmp_path) as log, pytest.raises(threadlog.CheckpointUnreadable, match="'order'"):
        log.checkpointer.get(on())


def test_list_filters_before_the_limit_and_the_root_namespace_is_not_any(open_log):
    saver, key = open_log().checkpointer, "tenant'); --"
    oldest = saver.put(on(checkpoint_ns=""), holding(), {key: "a"}, {})
    newer = [saver.put(on(checkpoint_ns=ns), holding(), {key: "b"}, {}) for ns in ("", "child:1")]

    def listed(config, **options):
        return [found.config for found in saver.list(config, **options)]

    assert listed(on(), filter={key: "a"}, limit=1) == listed(None, filter={key: "a"}, limit=1) == [oldest]
    assert listed(on(checkpoint_ns="")) == [newer[0], oldest]
    assert listed(on()) == listed(None) == [newer[1], newer[0], oldest]
    assert listed(on(), before=newer[0]) == [oldest]


def test_a_fork_of_a_delta_channel_is_rebuilt_as_it_was_live(open_log):
    graph = fan_out(open_log().checkpointer)
    graph.invoke({"items": ["first"]}, on())
    fork_at = graph.get_state(on()).config
    graph.invoke({"items": ["abandoned"]}, on())

    live = graph.invoke({"items": ["forked"]}, fork_at)

    assert "abandoned" not in live["items"]
    assert fan_out(open_log().checkpointer).get_state(on()).values == live


async def test_a_summary_and_a_prune_leave_the_whole_transcript(log):
    def reply(state):
        answer = GenericFakeChatModel(messages=iter(["answer"])).invoke(state["messages"])
        is_long = len(state["messages"]) == 11
        return {
            "messages": [RemoveMessage(REMOVE_ALL_MESSAGES), ("system", "summary")] if is_long else [answer]
        }

    worker = log.worker(
        {"chat": StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()}
    )
    for _ in range(6):
        run = await worker.run("chat", {"messages": [("user", "question")]}, thread_id="t1")
    await log.checkpointer.aprune(["t1"])
    await log.rebuild()

    assert [message.content for message in run.output["messages"]] == ["summary"]
    transcript = [row["content"]["content"] for row in await log.events.list_messages("t1")]
    assert transcript == ["question", "answer"] * 6
