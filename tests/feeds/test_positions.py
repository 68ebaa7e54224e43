import shutil
from pathlib import Path

import pytest
from kafka import OffsetAndMetadata, TopicPartition

import threadlog
from tests.feeds.support import contents, drain, fill, keys, status_of, take
from tests.support import eventually, put


async def test_positions_survive_a_rebuild_and_the_loss_of_every_derived_file(open_log):
    async with open_log() as log:
        await fill(log)
        await drain(log, "billing")
        await put(log, "after")
        await log.rebuild()
        derived = log.engine.log.slot.path.parent
    shutil.rmtree(derived)
    assert contents(await drain(open_log(), "billing")) == ["after"]


async def test_lag_counts_the_events_not_yet_acknowledged(log):
    assert (await log.status())["subscriptions"] == []
    await fill(log, 5, ["t1"])
    async with log.subscribe("billing") as subscription:
        *_, in_hand = await take(subscription, 3)
        status = await status_of(log, "billing")
        assert (status["members"], status["lag"], status["error"]) == (1, 3, None)
        assert status["oldest_waiting_at"] == in_hand.at.isoformat()
        assert contents(await drain(log, start=status["position"])) == ["2", "3", "4"]
    await drain(log, "billing", kinds="run.status")
    status = await status_of(log, "billing")
    assert (status["members"], status["lag"], status["oldest_waiting_at"]) == (0, 0, None)


async def test_a_position_can_be_reset_or_deleted_but_not_under_a_reader(log, open_log):
    written = await fill(log)
    async with log.subscribe("billing") as subscription:
        seen = await take(subscription, 4)
        position = subscription.position
        for change in (open_log().reset_subscription, log.delete_subscription):
            with pytest.raises(threadlog.Refusal, match="in use"):
                await change("billing")
    await log.reset_subscription("billing", "end")
    assert await drain(log, "billing") == []
    await log.reset_subscription("billing", position)
    assert set(keys(await drain(log, "billing"))) == written - set(keys(seen[:3]))
    await log.delete_subscription("billing")
    assert await log.subscriptions() == []
    with pytest.raises(threadlog.NotFound):
        await log.reset_subscription("billing")
    assert set(keys(await drain(log, "billing"))) == written


async def test_a_position_of_a_recreated_log_is_an_error_until_it_is_reset(open_log, address, request):
    async with open_log() as log:
        await fill(log, 5, ["t1"])
        await drain(log, "billing")
        position = (await status_of(log, "billing"))["position"]
    if address.startswith("kafka://"):
        admin, name = request.getfixturevalue("kafka_admin"), address.rpartition("/")[2]
        admin.delete_topics([name, f"{name}.catalog"])
        await eventually(lambda: not {name, f"{name}.catalog"} & set(admin.list_topics()))
    else:
        Path(address, "log.sqlite").unlink()
    log = open_log()
    await fill(log, 10, ["t1"])
    for options in ({"name": "billing"}, {"start": position}):
        with pytest.raises(threadlog.LogMismatch, match="is of log"):
            await drain(log, **options)
    status = await status_of(log, "billing")
    assert status["lag"] is None and "is of log" in status["error"]
    await log.reset_subscription("billing")
    assert len(await drain(log, "billing")) == 10


@pytest.mark.parametrize(("written_since", "cause"), [(1, "which ends at"), (10, "replaced")])
async def test_a_log_restored_from_an_older_copy_is_an_error(tmp_path, written_since, cause):
    folder = tmp_path / "log"
    async with threadlog.open(folder) as log:
        await put(log)
    shutil.copy(folder / "log.sqlite", tmp_path / "backup")
    async with threadlog.open(folder) as log:
        await fill(log, 5, ["t1"])
        await drain(log, "billing")
    shutil.copy(tmp_path / "backup", folder / "log.sqlite")
    async with threadlog.open(folder) as log:
        await fill(log, written_since, ["t1"])
        with pytest.raises(threadlog.LogMismatch, match=cause):
            await drain(log, "billing")


async def test_on_kafka_it_is_a_consumer_group_that_outlives_its_offsets(kafka_address, topic, kafka_admin):
    group, place = f"threadlog:{topic}:billing", TopicPartition(topic, 0)
    async with threadlog.open(kafka_address, partitions=1) as log:
        await fill(log, 3, ["t1"])
        await drain(log, "billing")
        assert kafka_admin.list_group_offsets({group: None})[group][place].offset == 3

        kafka_admin.delete_groups([group])
        await put(log, "after")
        assert contents(await drain(log, "billing")) == ["after"]

        kafka_admin.alter_group_offsets(group, {place: OffsetAndMetadata(0, "", -1)})
        assert contents(await drain(log, "billing")) == ["0", "1", "2", "after"]


async def test_subscription_files_are_private(tmp_path):
    async with threadlog.open(tmp_path) as log:
        await drain(log, "billing")
    made = [tmp_path / "subscriptions", *(tmp_path / "subscriptions").rglob("*")]
    assert {path.stat().st_mode & 0o077 for path in made} == {0}
