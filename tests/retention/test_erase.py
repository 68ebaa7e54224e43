import asyncio
import random
import shutil
from datetime import timedelta

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType

import threadlog
from tests.checkpoints.graphs import chat, noise, on
from tests.support import admit, all_tables, command_json, eventually, put, run_command, succeed
from threadlog.log.erasing import records_of

MARKER = "zq-personal-zq"


async def fill(log, thread_id="doomed"):
    run_id = f"run-of-{thread_id}"
    await succeed(log, run_id, thread_id=thread_id, metadata={"name": MARKER}, user_id=MARKER)
    for number in range(20):
        await put(log, f"{MARKER} {noise(number * 300, number)}", thread_id=thread_id, run_id=run_id)
        await put(log, noise(900, number), thread_id="kept")
    await put(log, f"{noise(900_000, 0)}{MARKER}", thread_id=thread_id, run_id=run_id)
    await chat(log.checkpointer).ainvoke({"messages": [("user", MARKER)]}, on(thread_id, note=MARKER))
    await log.stream.publish(run_id, "messages", MARKER)
    await log.stream.publish_end(run_id)


async def test_no_file_of_any_process_keeps_the_bytes(open_log, address, tmp_path):
    eraser, running, idle = open_log(partitions=1), open_log(), open_log()
    await fill(eraser)
    for log in (eraser, running, idle):
        assert len(await log.sql("FROM events")) == 42
    idle.close()
    kept, last_seq = await eraser.events.list_messages("kept"), (await eraser.status())["positions"][0]
    assert len({file.split("/")[-2] for file in await scan(tmp_path) if "slot-" in file}) == 3
    erasure = await eraser.erase("doomed", by="ops", reason="asked to")
    assert erasure.bytes > 900_000

    async def is_purged():
        return await scan(tmp_path) == []

    await eventually(is_purged)
    assert [file for file in tmp_path.rglob("*.sqlite") if file.stat().st_size > 300_000] == []
    for log in (running, open_log()):
        assert await log.events.list_messages("kept") == kept
        assert await log.events.list_messages("doomed") == await log.runs.list_by_thread("doomed") == []
        assert await log.checkpointer.aget_tuple(on("doomed")) is None
        assert await log.sql("SELECT kind FROM facts WHERE thread_id = 'doomed'") == [
            {"kind": "thread.erased"}
        ]
    [evidence] = [fact.event async for fact in running.subscribe(threads="doomed", follow=False)]
    assert (evidence.erased_by, evidence.reason, evidence.record_count) == ("ops", "asked to", erasure.events)
    assert (await put(running, thread_id="doomed"))["seq"] > last_seq + 1
    assert not await running.stream.stream_exists("run-of-doomed")


async def scan(folder):
    """From another process: closing a SQLite file in this one would drop the locks of its connections."""
    grep = await asyncio.create_subprocess_exec(
        "grep", "-rlF", MARKER, folder, stdout=asyncio.subprocess.PIPE
    )
    return (await grep.communicate())[0].decode().split()


async def test_a_fork_and_a_reused_id_keep_working(log, open_log):
    graph, question = chat(log.checkpointer), {"messages": [("user", noise(3000, 1))]}
    state = await graph.ainvoke(question, on())
    await log.checkpointer.acopy_thread("t1", "fork")
    await open_log().erase("t1")
    again = await graph.ainvoke(question, on())
    cold = chat(open_log().checkpointer)
    assert (cold.get_state(on("fork")).values, cold.get_state(on()).values) == (state, again)
    assert len(again["messages"]) == 2


async def test_a_thread_with_a_live_run_is_not_erased(log):
    await admit(log)
    with pytest.raises(threadlog.ThreadBusy, match="cancel it first"):
        await log.erase("t1")
    assert await log.erase_expired(idle_for=timedelta(0)) == []
    with pytest.raises(threadlog.NotFound):
        await log.erase("unknown")
    assert await log.runs.start_run("r1")


async def test_an_erasure_that_was_cut_short_is_finished_later(tmp_path, monkeypatch):
    async with threadlog.open(tmp_path) as log:
        await fill(log)
        monkeypatch.setattr(log.engine.log, "remove", lambda erasures: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await log.erase("doomed")
        assert await log.events.list_messages("doomed") == []
    assert await scan(tmp_path)
    assert run_command("erase", "--pending", "--log", tmp_path).exit_code == 0
    assert await scan(tmp_path) == []


async def test_retention_takes_only_what_has_expired(log, address):
    for thread_id in ("deleted", "half deleted", "rolled back", "idle"):
        await succeed(log, thread_id, thread_id=thread_id)
        await chat(log.checkpointer).ainvoke({"messages": ["hi"]}, on(thread_id))
    for thread_id in ("deleted", "half deleted", "rolled back"):
        await log.checkpointer.adelete_thread(thread_id)
    for thread_id in ("deleted", "half deleted"):
        await log.runs.delete_by_thread(thread_id)
    await log.events.delete_by_thread("deleted")

    def erased(*arguments):
        return [row["thread_id"] for row in command_json("erase", *arguments, "--log", address)]

    assert erased("--deleted", "--older-than", "30d", "--yes") == erased("--idle-for", "365d", "--yes") == []
    assert len(erased("--idle-for", "0s", "--dry-run")) == 4
    assert erased("--deleted", "--older-than", "0s", "--yes") == ["deleted"]
    assert erased("--idle-for", "0s", "--yes") == ["half deleted", "idle", "rolled back"]
    assert erased("--idle-for", "0s", "--yes") == []


async def test_the_command_asks_first(log, address):
    await put(log)
    for arguments in (["--deleted"], ["t1", "--idle-for", "1d"], ["--idle-for", "soon"], []):
        assert run_command("erase", *arguments, "--log", address).exit_code == 2
    refused = run_command("erase", "t1", "--log", address, input="n\n")
    assert (refused.exit_code, await log.events.count_messages("t1")) == (1, 1)
    assert run_command("erase", "t1", "--log", address, input="y\n").exit_code == 0
    assert await log.events.count_messages("t1") == 0


async def test_a_query_in_progress_does_not_keep_the_old_file_alive(tmp_path):
    async with threadlog.open(tmp_path) as log:
        await fill(log)
        slow = "SELECT count(*) AS n FROM range(3000000) AS r(i) WHERE md5(i::VARCHAR) != ''"
        query = asyncio.create_task(log.sql(slow))
        await asyncio.sleep(0.1)
        await log.erase("doomed")
        assert await query == [{"n": 3_000_000}]
        assert await scan(tmp_path) == []


async def test_replay_is_right_with_any_part_of_the_records_gone(tmp_path):
    """Compaction removes an erased thread's records over time, and not always the oldest first."""
    async with threadlog.open(tmp_path / "whole", partitions=1) as log:
        await fill(log)
        log.engine.log.remove = lambda erasures: None
        await log.erase("doomed")
        await succeed(log, "afterwards", thread_id="doomed")
        expected = await all_tables(log)
        erasure = (await log.sql("SELECT seq FROM facts WHERE kind = 'thread.erased'"))[0]["seq"]
        kept = {row["seq"] for row in expected["facts"]}
        doomed = [seq for seq, _ in records_of(log.engine.log.read, 0, 0, erasure) if seq not in kept]
    for seed in range(4):
        folder = tmp_path / str(seed)
        folder.mkdir()
        shutil.copy(tmp_path / "whole" / "log.sqlite", folder)
        async with threadlog.open(folder) as log:
            log.engine.log.file.remove({0: random.Random(seed).sample(doomed, len(doomed) // 2)})
            assert await all_tables(log) == expected


async def test_a_real_broker_drops_the_bytes_from_its_segments(own_cluster, tmp_path):
    with own_cluster() as cluster:
        address, [node] = f"kafka://{cluster.address}/runs", cluster.nodes
        async with threadlog.open(address, partitions=1) as log:
            await fill(log)
            await log.erase("doomed")
            expected = await all_tables(log)

        async def assert_replays(cache):
            async with threadlog.open(address, cache_dir=tmp_path / cache) as fresh:
                assert await all_tables(fresh) == expected
            assert await scan(tmp_path / cache) == []

        assert await scan(node.data / "runs-0")
        await assert_replays("before")
        admin = KafkaAdminClient(bootstrap_servers=cluster.address)
        admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, "runs", {"max.compaction.lag.ms": "1000"})]
        )
        admin.close()

        async def is_compacted():
            assert run_command("erase", "--pending", "--log", address).exit_code == 0
            return await scan(node.data / "runs-0") == []

        await eventually(is_compacted, 120)
        await assert_replays("after")
