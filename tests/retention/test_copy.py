import pytest

import threadlog
from tests.checkpoints.graphs import chat, on
from tests.retention.test_erase import fill, scan
from tests.support import all_tables, command_json, put, run_command


async def test_a_log_goes_to_kafka_and_back_with_every_seq_unchanged(kafka_address, tmp_path):
    first, back = tmp_path / "first", tmp_path / "back"
    async with threadlog.open(first, partitions=2) as log:
        await fill(log, "erased")
        await fill(log, "t1")
        await log.erase("erased")
        read = [fact.seq async for fact in log.subscribe("billing", threads="kept", follow=False)]
        last = await put(log, "last", thread_id="kept")
        expected, state = await all_tables(log), await log.checkpointer.aget_tuple(on())
    assert (
        command_json("copy", first, kafka_address)["records"]
        == command_json("copy", kafka_address, back)["records"]
    )
    assert command_json("copy", first, kafka_address)["records"] == 0
    for address in (kafka_address, back):
        async with threadlog.open(address) as log:
            assert (await all_tables(log), await log.checkpointer.aget_tuple(on())) == (expected, state)
            unread = [fact.seq async for fact in log.subscribe("billing", threads="kept", follow=False)]
            assert (len(read), unread) == (40, [last["seq"]])
            assert (await put(log, thread_id="kept"))["seq"] > last["seq"]
            assert len((await chat(log.checkpointer).ainvoke({"messages": ["more"]}, on()))["messages"]) == 4


async def test_a_copy_that_was_cut_short_resumes(address, tmp_path):
    def stop(done, total):
        raise KeyboardInterrupt

    async with threadlog.open(tmp_path / "source", partitions=2) as source:
        for number in range(12):
            await put(source, number, thread_id=f"t{number}")
        with pytest.raises(KeyboardInterrupt):
            source.sync.copy_to(address, stop)
        assert 0 < (await source.copy_to(address)).records < 12
        async with threadlog.open(address) as target:
            assert await all_tables(target) == await all_tables(source)


async def test_an_erasure_reaches_a_backup_with_the_next_copy(log, tmp_path):
    await fill(log)
    await log.copy_to(tmp_path / "backup")
    assert await scan(tmp_path / "backup")
    await log.erase("doomed")
    await log.copy_to(tmp_path / "backup")
    assert await scan(tmp_path / "backup") == []


async def test_a_target_that_is_another_log_or_has_moved_on_is_refused(address, tmp_path):
    async with (
        threadlog.open(tmp_path / "source", partitions=1) as source,
        threadlog.open(tmp_path / "other"),
    ):
        await put(source)
        await source.copy_to(address)
        async with threadlog.open(address) as target:
            await put(target, "the target's own")
        await put(source, "the source's own")
    for target, said in [(tmp_path / "other", "another log"), (address, "has been written to")]:
        refused = run_command("copy", tmp_path / "source", target)
        assert (refused.exit_code, said in refused.stderr) == (1, True)
    assert run_command("copy", tmp_path / "mistyped", tmp_path / "new").exit_code == 1
    assert not (tmp_path / "new").exists()
