"""A handle that follows only some partitions."""

import itertools

import pytest

import threadlog
from tests.support import admit, command_json, eventually, put, run_command
from tests.worker.app import QUESTION, worker_for


def thread_in(log, partition):
    return next(name for n in itertools.count() if log.partition_of(name := f"t{n}") == partition)


async def test_it_reads_no_other_partition_until_a_call_needs_one(log, open_log, folder):
    mine, other = thread_in(log, 0), thread_in(log, 1)
    await admit(log, "elsewhere", thread_id=other)
    narrow = open_log(follow=[0])
    worker = worker_for(narrow, folder)

    assert (await worker.run("job", QUESTION, thread_id=mine)).status == "success"
    assert await worker.recover() == []
    assert [bool(seq) for seq in narrow.engine.projector.positions] == [True, False, False, False]
    assert (await narrow.runs.get("elsewhere"))["thread_id"] == other
    assert [run["run_id"] for run in await narrow.runs.list_inflight()] == ["elsewhere"]


async def test_it_recovers_only_the_orphans_of_its_partitions(log, open_log, crash, folder, address):
    await crash("act")
    home = log.partition_of("t1")
    others = [number for number in range(4) if number != home]

    def listed(partitions):
        follow = ",".join(map(str, partitions))
        return command_json(
            "recover", "--dry-run", "--grace-seconds", 0, "--follow", follow, "--log", address
        )

    assert (len(listed(others)), len(listed([home])), len(listed(["0-3"]))) == (0, 1, 1)
    assert await worker_for(open_log(follow=others), folder).recover() == []
    [run] = await worker_for(open_log(follow=[home]), folder).recover()
    assert run.status == "success"


async def test_it_learns_of_an_erasure_in_a_partition_that_it_once_read(log, open_log):
    other = thread_in(log, 1)
    await put(log, "secret", thread_id=other)
    narrow = open_log(follow=[0])
    assert len(await narrow.events.list_messages(other)) == 1

    await log.erase(other)

    await eventually(lambda: narrow.engine.projector.positions[1] == log.engine.projector.positions[1])


@pytest.mark.parametrize("follow", [[], [4], [-1]])
async def test_a_partition_that_the_log_lacks_is_refused(log, open_log, follow):
    with pytest.raises(threadlog.InvalidInput, match="0 to 3"):
        open_log(follow=follow)


def test_a_mistyped_list_is_told_in_one_line(tmp_path):
    result = run_command("recover", "--dry-run", "--follow", "0..3", "--log", tmp_path)
    assert (result.exit_code, result.stderr) == (
        2,
        "Error: '0..3' is not a list of partitions such as 0-3,8\n",
    )
