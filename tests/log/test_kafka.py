import sqlite3
from contextlib import closing

import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

import threadlog
from tests.brokers.compose import free_ports
from tests.support import eventually, put, run_command
from threadlog.log.kafka.address import KafkaAddress
from threadlog.log.kafka.topics import Topic, faults_of
from threadlog.log.record_file import RecordFile

SAFE = {"retention.ms": "-1", "retention.bytes": "-1", "flush.messages": "1"}


def create(admin, topic, configs, partitions=2):
    settings = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
    admin.create_topics({topic: settings}, wait_for_metadata=True)


async def test_created_topics_keep_everything(kafka_address, kafka_admin, topic):
    async with threadlog.open(kafka_address, partitions=2):
        pass
    for name in (topic, f"{topic}.catalog"):
        described = kafka_admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
        settings = {setting: entry["value"] for setting, entry in described["topic"][name].items()}
        assert settings.items() >= {"retention.ms": "-1", "retention.bytes": "-1"}.items()


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("retention.ms", "604800000"),
        ("retention.bytes", "1000000"),
        ("flush.messages", "1000"),
        ("unclean.leader.election.enable", "true"),
        ("max.message.bytes", "10000"),
    ],
)
def test_an_unsafe_topic_is_refused_by_the_setting_at_fault(
    kafka_address, kafka_admin, topic, setting, value
):
    create(kafka_admin, topic, SAFE | {setting: value})
    with pytest.raises(threadlog.UnsafeTopic, match=setting), threadlog.open(kafka_address):
        pass


def test_several_replicas_need_two_in_sync():
    settings = SAFE | {"unclean.leader.election.enable": "false", "max.message.bytes": "1048588"}
    [fault] = faults_of(Topic("id", 1, 3, settings | {"min.insync.replicas": "1"}))
    assert "min.insync.replicas" in fault
    assert faults_of(Topic("id", 1, 3, settings | {"min.insync.replicas": "2"})) == []


async def test_a_safe_topic_made_by_an_operator_is_adopted_and_keeps_its_routing(
    kafka_address, kafka_admin, topic
):
    create(kafka_admin, topic, SAFE, partitions=2)
    threads = [f"t{number}" for number in range(8)]
    async with threadlog.open(kafka_address) as log:
        for thread_id in threads:
            await put(log, "before", thread_id=thread_id)
    kafka_admin.create_partitions({topic: 3})
    async with threadlog.open(kafka_address) as log:
        assert (await log.status())["partitions"] == 2
        for thread_id in threads:
            await put(log, "after", thread_id=thread_id)
            assert [m["content"] for m in await log.events.list_messages(thread_id)] == ["before", "after"]


async def test_a_log_that_lost_its_start_is_refused(kafka_address, kafka_admin, topic):
    create(kafka_admin, topic, SAFE, partitions=1)
    async with threadlog.open(kafka_address) as log:
        await put(log)
        await put(log)
    kafka_admin.delete_records({TopicPartition(topic, 0): 1})
    with pytest.raises(threadlog.LogDamaged, match="lost partition 0"), threadlog.open(kafka_address):
        pass


async def test_a_recreated_topic_is_an_error_to_old_and_new_handles(kafka_address, kafka_admin, topic):
    async with threadlog.open(kafka_address, partitions=1) as log:
        await put(log)
        kafka_admin.delete_topics([topic])
        await eventually(lambda: topic not in kafka_admin.list_topics())
        create(kafka_admin, topic, SAFE, partitions=1)
        with pytest.raises(threadlog.LogMismatch):
            await log.events.list_messages("t1")
    with pytest.raises(threadlog.LogMismatch, match="recreated"), threadlog.open(kafka_address):
        pass


async def test_offsets_that_now_hold_other_records_are_noticed(kafka_address, tmp_path):
    """As after an unclean election: this machine read records that the broker has since replaced."""
    async with threadlog.open(kafka_address, partitions=1, cache_dir=tmp_path / "a") as log:
        await put(log, "kept")
    async with threadlog.open(kafka_address, cache_dir=tmp_path / "b") as other:
        await put(other, "written after the election")
    [mirror] = (tmp_path / "a").rglob("mirror.sqlite")
    with closing(RecordFile(mirror, durable=False, timeout_seconds=1)) as file:
        file.place([(0, 2, b"lost in the election")], {})
    with (
        pytest.raises(threadlog.LogMismatch, match="offset 1"),
        threadlog.open(kafka_address, cache_dir=tmp_path / "a"),
    ):
        pass


@pytest.mark.parametrize("damage", ["garbage", "flipped byte", "missing row"])
async def test_a_damaged_mirror_is_fetched_again(kafka_address, tmp_path, damage):
    async with threadlog.open(kafka_address, partitions=1) as log:
        written = [await put(log, text) for text in ("first", "needle", "last")]
    [mirror] = tmp_path.rglob("mirror.sqlite")
    if damage == "missing row":
        with closing(sqlite3.connect(mirror)) as database, database:
            database.execute("DELETE FROM records WHERE id = 2")
    else:
        stored = mirror.read_bytes()
        mirror.write_bytes(b"x" * 9000 if damage == "garbage" else stored.replace(b"needle", b"noodle"))
    async with threadlog.open(kafka_address) as log:
        if damage != "missing row":  # That looks like an erased record, and only a rebuild brings it back.
            assert await log.events.list_messages("t1") == written
        await log.rebuild()
        assert await log.events.list_messages("t1") == written


def test_an_unreachable_broker_is_one_clear_line_without_the_password():
    [port] = free_ports(1)
    url = f"kafka://ada:hunter2@127.0.0.1:{port}/runs?ssl_password=hunter3"
    with pytest.raises(threadlog.LogUnavailable) as raised, threadlog.open(url, timeout_seconds=0.5):
        pass
    assert f"127.0.0.1:{port}" in str(raised.value)
    assert "hunter" not in str(raised.value) + repr(KafkaAddress.parse(url))


@pytest.mark.parametrize(
    "url",
    ["kafka://ada:hunter2@127.0.0.1", "kafka://127.0.0.1:1/a?hunter2=1", "kafak://a:hunter2@127.0.0.1/a"],
)
def test_a_malformed_address_is_not_quoted(url):
    result = run_command("status", "--log", url)
    assert result.exit_code == 1
    assert len(result.output.splitlines()) == 1
    assert "ter2" not in result.output


def test_security_settings_come_from_the_environment_the_url_and_the_caller(monkeypatch):
    monkeypatch.setenv("THREADLOG_KAFKA_SSL_CAFILE", "ca.pem")
    address = KafkaAddress.parse(
        "kafka://ada:p%40ss@a:1,b:2/runs?sasl_mechanism=SCRAM-SHA-512", {"ssl_ciphers": "X"}
    )
    assert str(address) == "kafka://a:1,b:2/runs"
    assert address.security == {
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_plain_username": "ada",
        "sasl_plain_password": "p@ss",
        "ssl_cafile": "ca.pem",
        "ssl_ciphers": "X",
    }
