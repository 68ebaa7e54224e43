"""What both logs promise to the layers above."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner import murmur2

import threadlog
from threadlog.log.connect import connect
from threadlog.log.interface import Identity, Outgoing
from threadlog.log.partitioning import partition_of


@pytest.fixture
def open_raw(address):
    with ExitStack() as logs:
        yield lambda partitions=3: logs.enter_context(
            closing(connect(address, create_as=Identity.new(partitions)))
        )


def record(partition, value):
    return Outgoing(partition, uuid.uuid4().bytes, value)


def everything(log, partition):
    log.sync([partition])
    records, end = [], log.ends()[partition]
    while batch := log.read(partition, records[-1][0] if records else 0, end):
        records += batch
    return records


def test_seq_is_the_offset_plus_one_in_each_partition(open_raw):
    log = open_raw()
    assert list(log.ends()) == [0, 0, 0]
    assert log.append([record(0, b"a"), record(2, b"b"), record(0, b"c")]) == [1, 1, 2]
    assert list(log.ends()) == [2, 0, 1]
    assert log.read(0, 0, 2) == [(1, b"a"), (2, b"c")]
    assert log.read(0, 1, 2) == [(2, b"c")]
    assert log.read(0, 0, 1) == [(1, b"a")]
    assert log.get(0, [2, 9]) == {2: b"c"}


def test_another_handle_sees_records_identity_and_catalog(open_raw):
    first, second = open_raw(3), open_raw(7)
    first.append([record(1, b"a")])
    assert second.append([record(1, b"b")]) == [2]
    assert everything(first, 1) == everything(second, 1) == [(1, b"a"), (2, b"b")]
    assert second.identity == first.identity
    assert second.identity.partitions == 3
    assert first.slot.path != second.slot.path
    first.describe({"colour": "red"})
    second.describe({"colour": "blue"})
    assert first.catalog()["colour"] == second.catalog()["colour"] == "red"


def test_concurrent_appenders_get_distinct_seqs_in_their_own_order(open_raw):
    logs = [open_raw() for _ in range(3)]

    def append_many(number):
        values = [f"{number}-{count}".encode() for count in range(40)]
        return [(logs[number].append([record(0, value)])[0], value) for value in values]

    with ThreadPoolExecutor(3) as pool:
        acknowledged = list(pool.map(append_many, range(3)))
    assert all(records == sorted(records) for records in acknowledged)
    assert everything(logs[0], 0) == sorted(record for records in acknowledged for record in records)


def test_racing_creators_agree_on_one_log(open_raw):
    with ThreadPoolExecutor(4) as pool:
        assert len({log.identity for log in pool.map(lambda _: open_raw(), range(4))}) == 1


def test_more_than_one_fetch_or_batch_is_read_whole(open_raw):
    values = [bytes([number % 256]) * 20_000 for number in range(600)]
    open_raw().append([record(1, value) for value in values])
    assert everything(open_raw(), 1) == list(enumerate(values, 1))


def test_a_missing_log_is_not_created_unasked(address):
    for _ in range(2):
        with pytest.raises(threadlog.LogNotFound):
            connect(address, create_as=None)


def test_a_newer_format_asks_for_an_upgrade(address):
    with pytest.raises(threadlog.UpgradeRequired, match="upgrade"):
        connect(address, create_as=Identity("future", 2, format_version=2))


@given(st.text(min_size=1), st.integers(1, 64))
def test_a_thread_goes_where_kafka_would_put_its_key(thread_id, partitions):
    assert partition_of(thread_id, partitions) == (murmur2(thread_id.encode()) & 0x7FFFFFFF) % partitions
