"""A log that an earlier release wrote must still open, give the same answers and take more writes."""

import lzma

import pytest

import threadlog
from tests.stored.answers import answers_of, cut_to, log_file, stored_answers
from tests.stored.graph import order_graph
from tests.support import put
from threadlog.log.embedded import LOG_FILE
from threadlog.log.interface import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format-{}".format)
def format_version(request):
    return request.param


@pytest.fixture
async def stored(format_version, address, tmp_path):
    """The stored file itself, or a copy of it on Kafka."""
    is_on_kafka = address.startswith("kafka://")
    folder = tmp_path / "stored"
    folder.mkdir(mode=0o700)
    (folder / LOG_FILE).write_bytes(lzma.decompress(log_file(format_version).read_bytes()))
    if is_on_kafka:
        async with threadlog.open(folder) as source:
            await source.copy_to(address)
    async with threadlog.open(address if is_on_kafka else folder) as log:
        yield log


async def test_it_gives_the_answers_that_it_gave_when_written(stored, format_version):
    expected = stored_answers(format_version)
    answers = await answers_of(stored)
    report = await stored.verify(seal=expected["seal"])

    assert cut_to(expected["answers"], answers) == expected["answers"]
    assert (report["findings"], report["checked"]["sealed_records"] > 0) == ([], True)
    assert [run["status"] for run in answers["threads"]["delivered"]["runs"]] == ["success"] * 2
    assert [row["reason"] for row in answers["tables"]["set_aside"]] == ["stale"]
    assert [row["kind"] for row in answers["tables"]["facts"] if row["thread_id"] == "erased"] == [
        "thread.erased"
    ]


async def test_its_unfinished_work_goes_on(stored):
    charges = []
    worker = stored.worker(order_graph(charges), grace_seconds=0)
    [last] = await stored.sql("SELECT max(seq) AS seq FROM facts WHERE thread_id = 'erased'")

    [recovered] = await worker.recover()
    resumed = await worker.resume("order", "yes", thread_id="asking")

    assert (recovered.run_id, recovered.status, resumed.status) == ("handed-over", "success", "success")
    state = await stored.checkpointer.aget({"configurable": {"thread_id": "asking"}})
    assert [message.content for message in state["channel_values"]["messages"]] == [
        "ask first",
        "planned",
        "charged 5, yes",
    ]
    assert charges == []
    assert (await put(stored, thread_id="erased"))["seq"] > last["seq"]
    assert (await stored.verify())["findings"] == []
