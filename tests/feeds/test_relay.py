"""The relay's topic is read here only by clients that are not threadlog's."""

import asyncio
import base64
import json
import shutil
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import avro.io
import avro.schema
import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

import threadlog
from tests.conftest import PARTITIONS, skip_or_fail
from tests.feeds.support import drain, fill, in_thread_order, keys, raw_group, record_erasure, status_of
from tests.support import eventually, put, run_command, succeed
from threadlog.log.kafka.clients import Sender


@pytest.fixture
def plain(topic):
    return f"{topic}-plain"


@pytest.fixture
def target(broker, plain):
    return f"kafka://{broker}/{plain}"


@pytest.fixture
def consume(broker, plain):
    """Every message of the plain topic, through confluent-kafka."""

    def messages():
        settings = {"bootstrap.servers": broker, "group.id": plain, "enable.auto.commit": False}
        with closing(Consumer(settings | {"fetch.wait.max.ms": 10})) as consumer:
            numbers = consumer.list_topics(plain, timeout=30).topics[plain].partitions
            places = [TopicPartition(plain, number, 0) for number in numbers]
            total = sum(consumer.get_watermark_offsets(place, timeout=30)[1] for place in places)
            consumer.assign(places)
            return consumer.consume(total, timeout=30) if total else []

    return messages


@pytest.fixture
def registry():
    """A stand-in for a schema registry: the two calls that a producer and a consumer make."""
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'relay:s3cr@t').decode()}":
                return self.reply(401, {"message": "Unauthorized"})
            posted.append((self.path, json.loads(body)))
            return self.reply(200, {"id": 70_001})

        def do_GET(self):
            is_known = self.path.partition("?")[0] == "/schemas/ids/70001"
            self.reply(*((200, posted[0][1]) if is_known else (404, {"error_code": 40403, "message": "no"})))

        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", posted
        server.shutdown()


def pairs(records):
    return [(record["thread_id"], record["seq"]) for record in records]


def from_json(messages):
    return [json.loads(message.value()) for message in messages]


async def test_kcat_reads_counted_events_as_json_keyed_by_thread(log, broker, plain, target):
    if not shutil.which("kcat"):
        skip_or_fail("kcat is not installed")
    await succeed(log, idempotency_key="claimed on an internal thread")
    log.engine.log.append(raw_group(log, "t1", ["void"], writer=1))
    await put(log, "é" * 400_000, thread_id="fragmented")
    await put(log, "x" * 2_000_000, thread_id="oversized")
    facts = await drain(log)
    assert await log.relay(target, format="json", follow=False) == len(facts)
    assert await log.relay(target, format="json", follow=False) == 0

    command = ["kcat", "-C", "-b", broker, "-t", plain, "-e", "-q", "-J", "-X", "fetch.wait.max.ms=10"]
    printed = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout
    messages = [json.loads(line) for line in printed.splitlines()]
    records = [json.loads(message["payload"]) for message in messages]
    assert sorted(pairs(records)) == sorted(keys(facts))
    assert in_thread_order(pairs(records))
    assert [message["key"] for message in messages] == [record["thread_id"] for record in records]
    last = {record["thread_id"]: record for record in records}
    assert (last["t1"]["kind"], last["t1"]["body"]["status"]) == ("run.status", "success")
    assert json.loads(last["fragmented"]["body"]["content"]) == "é" * 400_000
    assert last["oversized"]["body"] is None and last["oversized"]["body_bytes"] > 2_000_000


async def test_apache_avro_decodes_the_bare_format_and_erasures_pass_any_filter(log, target, consume):
    await succeed(log)
    await put(log, thread_id="gone")
    await record_erasure(log, "gone")
    await log.relay(target, kinds="run.status", follow=False)

    reader = avro.io.DatumReader(avro.schema.parse(run_command("relay", "--schema").stdout))
    records = [reader.read(avro.io.BinaryDecoder(BytesIO(message.value()))) for message in consume()]
    records.sort(key=lambda record: record["thread_id"])
    assert [record["kind"] for record in records] == ["thread.erased", "run.status", "run.status"]
    *_, fact = await drain(log, kinds="run.status")
    assert (records[2]["log_id"], records[2]["run_id"]) == (log.engine.log.identity.log_id, "r1")
    assert records[2]["occurred_at"] == fact.at.replace(microsecond=fact.at.microsecond // 1000 * 1000)
    assert json.loads(records[2]["body"])["status"] == "success"


async def test_confluents_deserializer_reads_its_framing(log, plain, target, consume, registry):
    host, posted = registry
    written = await fill(log)
    with pytest.raises(threadlog.InvalidInput, match="401") as refused:
        await log.relay(target, registry=f"http://relay:wrong@{host}", follow=False)
    assert "wrong" not in str(refused.value)
    await log.relay(target, registry=f"http://relay:s3cr%40t@{host}/", follow=False)

    assert [path for path, _ in posted] == [f"/subjects/{plain}-value/versions"]
    decode = AvroDeserializer(SchemaRegistryClient({"url": f"http://{host}"}))
    records = [decode(m.value(), SerializationContext(plain, MessageField.VALUE)) for m in consume()]
    assert sorted(pairs(records)) == sorted(written)


def test_the_schema_is_flat():
    types = [field["type"] for field in json.loads(run_command("relay", "--schema").stdout)["fields"]]
    mappable = ("string", "long", ["null", "string"], {"type": "long", "logicalType": "timestamp-millis"})
    assert types and all(kind in mappable for kind in types)


async def test_a_relay_killed_in_mid_flow_leaves_no_gap(log, address, target, consume, spawn):
    written = await fill(log)
    arguments = (
        "-m",
        "threadlog",
        "relay",
        target,
        "--format=json",
        "--takeover-seconds=2",
        "--log",
        address,
    )
    doomed = spawn(*arguments)

    async def keep_writing():
        while True:
            written.update(await asyncio.shield(fill(log, 5)))
            if doomed.poll() is not None:
                return written.update(await fill(log))
            await asyncio.sleep(0.02)

    async def has_saved_a_position():
        return any(row["position"].partition(":")[2].strip("0,") for row in await log.subscriptions())

    writing = asyncio.create_task(keep_writing())
    await eventually(has_saved_a_position, 60)
    doomed.kill()
    await writing
    before = len(consume())
    assert 0 < before < len(written)

    published = await log.relay(target, format="json", follow=False)
    assert published < len(written)
    firsts = list(dict.fromkeys(pairs(from_json(consume()))))
    assert set(firsts) == written
    assert in_thread_order(firsts)


async def test_a_batch_that_the_target_did_not_confirm_is_published_again(
    log, plain, target, consume, monkeypatch
):
    written, send, failures = await fill(log, 2), Sender.send, []

    def fail_once(sender, topic, records):
        if topic == plain and not failures:
            failures.append(send(sender, topic, records[:1]))
            raise threadlog.WriteOutcomeUnknown("no answer")
        return send(sender, topic, records)

    async def is_done():
        return failures and (await status_of(log, f"relay.{plain}"))["lag"] == 0

    monkeypatch.setattr(Sender, "send", fail_once)
    relaying = asyncio.create_task(log.relay(target, format="json"))
    await eventually(is_done)
    relaying.cancel()
    await asyncio.wait([relaying])
    relayed = pairs(from_json(consume()))
    assert (set(relayed), len(relayed)) == (written, len(written) + 1)
    assert (await status_of(log, f"relay.{plain}"))["members"] == 0


async def test_targets_that_would_lose_events_or_harm_a_log_are_refused(
    kafka_address, kafka_admin, plain, target
):
    kafka_admin.create_topics(
        {plain: {"num_partitions": 1, "replication_factor": 1, "configs": {"cleanup.policy": "compact"}}}
    )
    async with threadlog.open(kafka_address, partitions=PARTITIONS) as log:
        with pytest.raises(threadlog.UnsafeTopic, match="compacted"):
            await log.relay(target)
        for suffix in ("", ".catalog", ".positions"):
            with pytest.raises(threadlog.InvalidInput, match="belongs to the log"):
                await log.relay(kafka_address + suffix)
        with pytest.raises(threadlog.InvalidInput, match="needs a schema registry"):
            await log.relay(target, format="confluent")
        assert await log.subscriptions() == []
