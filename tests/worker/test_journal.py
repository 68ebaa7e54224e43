import hashlib
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

import threadlog
from tests.worker.app import QUESTION, reply, sequence, worker_for
from threadlog.demo.agent import build_agent
from threadlog.producers.worker import closing


async def run_nodes(log, folder, *nodes, **options):
    return await worker_for(log, folder, {"g": sequence(*nodes)}).run(
        "g", QUESTION, **{"thread_id": "t1"} | options
    )


async def test_an_agents_calls_are_each_in_the_log_before_the_next_checkpoint(log, folder):
    run = await worker_for(log, folder, {"g": build_agent()}).run("g", QUESTION, thread_id="t1")
    messages = await log.events.list_messages("t1")
    assert [m["event_type"] for m in messages] == [
        "llm.human.input",
        *["llm.ai.response", "llm.tool.result"] * 3,
        "llm.ai.response",
    ]
    assert [m["content"]["content"] for m in messages] == [
        message.content for message in run.output["messages"]
    ]
    assert [m["metadata"]["llm_call_index"] for m in messages[1::2]] == [1, 2, 3, 4]
    assert messages[2]["metadata"]["tool"] == "write_file"
    for saved in await log.sql("FROM checkpoints"):
        state = await log.checkpointer.aget({"configurable": saved})
        journaled = [message for message in messages if message["seq"] < saved["seq"]]
        assert len(journaled) >= len(state["channel_values"].get("messages", []))


async def test_tokens_are_counted_by_model_and_caller(log, folder):
    def think(state):
        reply("a title", tags=["middleware:title"])
        answer = reply("the answer")
        reply("a search", tags=["subagent:search"])
        return {"messages": [answer]}

    row = await log.runs.get((await run_nodes(log, folder, think)).run_id)
    assert row["token_usage_by_model"] == {
        "fake": {"input_tokens": 21, "output_tokens": 9, "total_tokens": 30}
    }
    assert [row[f"{name}_tokens"] for name in ("lead_agent", "subagent", "middleware", "total")] == [
        10,
        10,
        10,
        30,
    ]
    assert (row["llm_call_count"], row["message_count"], row["last_ai_message"]) == (3, 4, "the answer")


async def test_a_failing_tool_is_recorded_with_the_answer_that_the_model_got(log, folder):
    @tool
    def look_up() -> str:
        """Fails."""
        raise KeyError("\ud83d")

    def think(state):
        return {"messages": [reply("", tool_calls=[{"name": "look_up", "args": {}, "id": "c1"}])]}

    def tools(state):
        return ToolNode([look_up], handle_tool_errors=True).invoke(state)

    run = await run_nodes(log, folder, think, tools)
    error, result = await log.events.list_events(
        "t1", run.run_id, event_types=["tool.error", "llm.tool.result"]
    )
    assert (run.status, error["metadata"]["tool"], error["metadata"]["error_type"]) == (
        "success",
        "look_up",
        "KeyError",
    )
    assert (result["content"]["tool_call_id"], result["content"]["status"]) == ("c1", "error")


async def test_the_transcript_outlives_pruned_checkpoints(log, folder):
    await run_nodes(log, folder, write())
    await log.checkpointer.aprune(["t1"], strategy="delete")
    assert [m["content"]["content"] for m in await log.events.list_messages("t1")] == ["go"]


def write(*names, present=(), text="new"):
    def write_files(state):
        run = threadlog.current_run()
        for name in names:
            (run.output_dir / name).parent.mkdir(exist_ok=True)
            (run.output_dir / name).write_text(text)
        if present:
            run.present(*present)

    return write_files


async def test_the_receipt_names_what_changed_with_size_and_hash(log, folder):
    await run_nodes(log, folder, write("same.md", "changed.md", present=["."], text="old"))
    (folder / "t1" / "link").symlink_to(folder)
    run = await run_nodes(
        log, folder, write("changed.md", "sub/ü.md", present=["changed.md", folder / "t1" / "sub"])
    )
    [delivery] = await log.sql("FROM deliveries WHERE run_id = ?", [run.run_id])
    digest = hashlib.sha256(b"new").hexdigest()
    assert delivery["files"] == [
        {"path": path, "size": 3, "sha256": digest} for path in ("changed.md", "sub/ü.md")
    ]
    assert (delivery["status"], delivery["outcome"], delivery["presented"]) == (
        "delivered",
        "success",
        ["changed.md", "sub"],
    )


async def test_output_that_was_never_presented_is_an_error(log, folder):
    run = await run_nodes(log, folder, write("shown.md", "hidden.md", present=["shown.md"]))
    assert (run.status, run.error) == (
        "error",
        "Delivery incomplete: produced but never presented: hidden.md",
    )
    assert await log.sql("SELECT status FROM deliveries") == [{"status": "undelivered"}]


@pytest.mark.parametrize(("path", "said"), [("../trail", "outside"), ("missing.md", "not in")])
async def test_only_what_is_in_the_output_folder_can_be_presented(log, folder, path, said):
    assert said in (await run_nodes(log, folder, write(present=[path]))).error


async def test_a_thread_id_cannot_lead_out_of_the_outputs_folder(log, folder):
    await run_nodes(log, folder, write("a.md", present=["a.md"]), thread_id="../../elsewhere")
    [file] = folder.parent.rglob("a.md")
    assert file.parent.parent == folder


async def test_a_tool_may_present_through_the_artifacts_channel(log, folder):
    @tool
    def show(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Presents as DeerFlow's tools do."""
        return Command(
            update={"artifacts": ["a.md"], "messages": [ToolMessage("shown", tool_call_id=call_id)]}
        )

    def call(state):
        show.invoke({"name": "show", "args": {}, "id": "c1", "type": "tool_call"})

    run = await run_nodes(log, folder, write("a.md"), call)
    [receipt] = await log.events.list_events("t1", run.run_id, event_types=["run.delivery"])
    assert (run.status, receipt["content"]["by_tool"]) == ("success", {"show": ["a.md"]})


@pytest.mark.parametrize(("present", "status"), [(["a.md"], "success"), ([], "error")])
async def test_a_resumed_run_answers_for_the_files_made_before_the_pause(log, folder, present, status):
    def ask(state):
        interrupt("?")

    worker = worker_for(log, folder, {"g": sequence(write("a.md", present=present), ask)})
    await worker.run("g", QUESTION, thread_id="t1")
    assert (await worker.resume("g", "yes", thread_id="t1")).status == status


async def test_without_its_receipt_the_run_is_no_success_until_it_is_recovered(log, folder, monkeypatch):
    async def fail(scope, finalizing):
        raise threadlog.LogUnavailable("the disk is full")

    worker = worker_for(log, folder, {"g": sequence(write())}, lease_seconds=2)
    with monkeypatch.context() as patch:
        patch.setattr(closing, "write_receipt", fail)
        with pytest.raises(threadlog.LogUnavailable):
            await worker.run("g", QUESTION, thread_id="t1", run_id="r1")
    assert await log.sql("SELECT run_status, status FROM deliveries") == [
        {"run_status": "running", "status": "pending"}
    ]
    assert (await worker.wait("r1")).status == "success"


async def test_a_question_to_a_person_and_its_answer_are_on_record(log, worker):
    asking = await worker.run("questions", QUESTION, thread_id="t1")
    await worker.resume("questions", {"approved": True}, thread_id="t1")

    events = await log.events.list_by_thread("t1", event_types=["run.question", "run.answer"])
    assert [event["content"] for event in events] == ["first?", {"approved": True}, "second?"]
    delivery = await log.sql("SELECT status FROM deliveries WHERE run_id = ?", [asking.run_id])
    assert delivery == [{"status": "delivered"}]
