import asyncio
import itertools
from contextlib import suppress

import pytest
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt

import threadlog
from tests.support import eventually
from tests.worker.app import QUESTION, sequence, worker_for
from threadlog.producers.worker import supervision


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @threadlog.effect
    async def send(text):
        sent.append((text, threadlog.effect_key()))
        if text == "refused" and len(sent) == 1:
            raise ConnectionError("try again")
        if text == "slow":
            await asyncio.sleep(0.5)
        return {len(sent)}

    return send


def texts(sent):
    return [text for text, _ in sent]


async def test_a_step_that_runs_again_gets_the_recorded_results(log, send, sent):
    clock, results = itertools.count(), []

    async def notify(state):
        results.append([await send("same"), await send("same"), await send(f"at {next(clock)}")])
        interrupt("?")

    worker = log.worker({"g": sequence(notify)})
    await worker.run("g", QUESTION, thread_id="t1")
    assert (await worker.resume("g", "yes", thread_id="t1")).status == "success"
    assert (texts(sent), results) == (["same", "same", "at 0"], [[{1}, {2}, {3}]] * 2)
    await worker.run("g", QUESTION, thread_id="t1")
    assert len({key for _, key in sent}) == 6


@pytest.mark.parametrize(("first", "status"), [("ab", "success"), ("a", "error")])
async def test_calls_in_another_order_are_matched_or_refused_but_never_repeated(
    log, send, sent, first, status
):
    orders, results = iter([first, "ba"]), {}

    async def notify(state):
        for text in next(orders):
            results[text] = await send(text)
        interrupt("?")

    worker = log.worker({"g": sequence(notify)})
    await worker.run("g", QUESTION, thread_id="t1")
    assert (await worker.resume("g", "yes", thread_id="t1")).status == status
    assert texts(sent) == list(first)
    assert status == "error" or results == {"a": {1}, "b": {2}}


async def test_a_retried_node_repeats_only_what_failed_under_the_same_key(log, send, sent):
    attempts = itertools.count()

    async def notify(state):
        await send("refused")
        await send("fine")
        if next(attempts) == 0:
            raise ConnectionError

    builder = StateGraph(MessagesState).add_node(
        notify, retry_policy=RetryPolicy(initial_interval=0, jitter=False)
    )
    run = await log.worker({"g": builder.add_edge(START, "notify").compile()}).run(
        "g", QUESTION, thread_id="t1"
    )
    assert (run.status, texts(sent)) == ("success", ["refused", "refused", "fine"])
    assert sent[0] == sent[1]


async def test_a_failure_that_nobody_saw_is_raised_again_and_not_retried(open_log, log, send, sent):
    errors = []

    async def notify(state):
        try:
            await send("refused")
        except Exception as error:
            errors.append(repr(error))
        await asyncio.sleep(3600 if len(errors) == 1 else 0)

    async with open_log() as first:
        await first.worker({"g": sequence(notify)}).start("g", QUESTION, thread_id="t1")
        await eventually(lambda: errors)
    await log.worker({"g": sequence(notify)}).recover()
    assert (errors[1], texts(sent)) == ("EffectFailed('ConnectionError: try again')", ["refused"])


async def test_a_cancel_lets_an_action_finish_and_begins_no_other(log, send, sent):
    async def notify(state):
        await send("slow")
        await send("never")

    worker = log.worker({"g": sequence(notify)})
    run_id = await worker.start("g", QUESTION, thread_id="t1")
    await eventually(lambda: sent)
    assert (await worker.cancel(run_id)).status == "interrupted"
    assert (texts(sent), [effect["state"] for effect in await log.effects.list()]) == (["slow"], ["done"])


async def test_a_later_run_is_held_by_an_action_that_was_cut_off(log, sent, monkeypatch):
    monkeypatch.setattr(supervision, "EFFECT_DRAIN_SECONDS", 0)

    @tool
    @threadlog.effect
    async def wire(amount: int, api_key: str) -> str:
        """Never answers."""
        sent.append(amount)
        await asyncio.sleep(3600)

    async def pay(state):
        try:
            return {"messages": [await wire.ainvoke({"amount": 9, "api_key": "s3cret"})]}
        except Exception:
            return {"messages": ["swallowed"]}

    worker = log.worker({"g": sequence(pay)})
    run_id = await worker.start("g", QUESTION, thread_id="t1")
    await eventually(lambda: sent)
    await worker.cancel(run_id)
    held = await worker.run("g", None, thread_id="t1")
    assert (held.status, held.stop_reason, sent) == ("running", "effect_unresolved", [9])
    [effect] = await log.effects.list(unresolved=True)
    assert effect["arguments"] == {"amount": 9, "api_key": "[redacted]"}
    await log.effects.resolve(effect["key"], happened=True, result="wired")
    [run] = await worker.recover()
    assert (run.status, run.output["messages"][-1].content, sent) == ("success", "wired", [9])


async def test_a_failed_compensation_is_named_and_the_others_still_run(log, folder, sent):
    async def undo(result, text):
        sent.append(f"undo {text} {result}")
        if text == "b":
            raise ConnectionError("gone")

    @threadlog.effect(name="post", compensate=undo)
    def post(text):
        return text.upper()

    async def notify(state):
        sent.extend([post("a"), post(text="b")])
        await asyncio.sleep(3600)

    worker = worker_for(log, folder, {"g": sequence(notify)})
    run_id = await worker.start("g", QUESTION, thread_id="t1")
    await eventually(lambda: sent)
    run = await worker.cancel(run_id, "rollback")
    assert sent == ["A", "B", "undo b B", "undo a A"]
    assert run.error == "Rolled back by user; not undone: post (its compensation failed: gone)"


async def test_an_effect_outside_a_run_is_refused(send, sent):
    with pytest.raises(threadlog.InvalidInput, match="worker"):
        await send("hello")
    assert sent == []


async def test_an_action_that_a_shutdown_refused_is_taken_by_the_next_owner(open_log, log, send, sent):
    async def notify(state):
        with suppress(Exception):
            await send("slow")
            await send("second")

    async with open_log() as first:
        await first.worker({"g": sequence(notify)}).start("g", QUESTION, thread_id="t1")
        await eventually(lambda: sent)
    assert [run.status for run in await log.worker({"g": sequence(notify)}).recover()] == ["success"]
    assert texts(sent) == ["slow", "second"]
