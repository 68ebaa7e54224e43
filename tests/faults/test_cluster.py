"""Three brokers, whose leader is killed or paused while four processes write."""

import time
from collections import Counter

import pytest

import threadlog
from tests.brokers.compose import admin_at
from tests.faults.writers import Writers
from threadlog.log.kafka.topics import Topics

ROUNDS = 2
WRITES_EACH = 40


@pytest.fixture(scope="module")
def cluster(make_cluster):
    with make_cluster(3) as started:
        yield started


def partitions_of(topic, nodes):
    with admin_at(",".join(node.address for node in nodes)) as admin:
        return admin.describe_topics([topic])[0]["partitions"]


def wait_for_partitions(topic, nodes, is_wanted):
    give_up_at = time.monotonic() + 120
    while not all(map(is_wanted, partitions := partitions_of(topic, nodes))):
        assert time.monotonic() < give_up_at, partitions
        time.sleep(0.5)
    return partitions


def busiest_leader(topic, cluster):
    """Once all three replicas are in sync, so that the cluster can spare one."""
    partitions = wait_for_partitions(topic, cluster.nodes, lambda found: len(found["isr_nodes"]) == 3)
    [(number, _)] = Counter(partition["leader_id"] for partition in partitions).most_common(1)
    return cluster.nodes[number - 1]


@pytest.mark.parametrize(("fault", "remedy"), [("kill", "start"), ("pause", "resume")])
def test_losing_the_leader_under_load_loses_nothing_acknowledged(cluster, tmp_path, report, fault, remedy):
    address, options = f"kafka://{cluster.address}/{fault}", {"cache_dir": tmp_path / "writers"}
    with threadlog.open(address, partitions=4, **options), admin_at(cluster.address) as admin:
        topic = Topics(admin, 20).find(fault)
        assert (topic.replicas, topic.settings["min.insync.replicas"]) == (3, "2")
    with Writers(address, tmp_path / "notes", **options) as writers:
        writers.start()
        for _ in range(2):  # These give up before the election, and have to learn what became of a write.
            writers.start(timeout_seconds=6)
        for round_number in range(ROUNDS):
            writers.wait_for_more(WRITES_EACH)
            leader = busiest_leader(fault, cluster)
            getattr(leader, fault)()
            try:
                if round_number == 0:
                    writers.start()  # It has to open the log with a broker missing.
                writers.wait_for_more(WRITES_EACH)
            finally:
                getattr(leader, remedy)()
            cluster.wait_until_ready()
        busiest_leader(fault, cluster)
        writers.wait_for_more(WRITES_EACH)
        writers.stop()
        # With a cache folder of its own, so that it reads nothing but what the brokers hold.
        with threadlog.open(address, cache_dir=tmp_path / "checker") as log:
            report(f"3 brokers, 4 writers, {ROUNDS} x {fault} of a leader: {writers.check(log)}")
