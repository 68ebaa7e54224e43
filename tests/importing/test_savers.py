"""Importing any LangGraph saver, compared with what that saver itself returns."""

import random
import sys
import tracemalloc
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, Send

import threadlog
from tests.importing.support import (
    DeltaState,
    WholeState,
    added,
    chat,
    config,
    everything_in,
    execute,
    say,
    sqlite_saver,
    texts_in,
)

ROOT = {"configurable": {"thread_id": "t1", "checkpoint_ns": ""}}


@pytest.fixture(params=["sqlite", "postgres"])
def source(request, tmp_path):
    """A stock saver, and a function that imports it into a log."""
    if request.param == "sqlite":
        with sqlite_saver(tmp_path / "saver.db") as saver:
            yield saver, lambda log: log.sync.import_from(tmp_path / "saver.db")
    else:
        (name, connection), dsn = request.getfixturevalue("schema"), request.getfixturevalue("postgres")
        (saver := PostgresSaver(connection)).setup()
        yield saver, lambda log: log.sync.import_from(dsn, schema=name)


def put_values(saver, parent=ROOT, version=4, **values):
    versions = {channel: saver.get_next_version(None, None) for channel in values}
    checkpoint = empty_checkpoint() | {"v": version, "channel_values": values, "channel_versions": versions}
    return saver.put(parent, checkpoint, {}, versions)


def noise(seed, size=2000):
    return random.Random(seed).randbytes(size // 2).hex()


@pytest.mark.parametrize("state", [WholeState, DeltaState])
def test_an_interrupted_subgraph_resumes_from_the_log(state, source, open_log):
    saver, import_into = source
    say(chat(saver, state), "t1", "one", "two", "three", "ask")
    log = open_log()
    report = import_into(log)
    assert (report.problems, report.states_compared) == ([], 2)
    assert everything_in(log.checkpointer, "t1") == everything_in(saver, "t1")
    graph = chat(log.checkpointer, state)
    assert graph.invoke(Command(resume="yes"), config("t1"))["answers"] == ["yes"]
    assert texts_in(graph, "t1") == [
        "one",
        "re: eno",
        "two",
        "re: owt",
        "three",
        "re: eerht",
        "ask",
        "re: ksa",
    ]
    again = import_into(log)
    assert (again.problems, added(again)) == ([], {})


def test_state_is_stored_as_differences_and_a_rerun_adds_only_the_new(source, embedded):
    saver, import_into = source

    def stored_bytes():
        return embedded.sync.sql("SELECT sum(size) AS n FROM facts")[0]["n"]

    say(chat(saver), "t1", *map(noise, range(30)))
    assert import_into(embedded).ok
    conversation = 30 * 2 * 1000  # What its random text compresses to.
    assert (before := stored_bytes()) < 3 * conversation
    say(chat(saver), "t1", "more")
    report = import_into(embedded)
    assert (report.problems, added(report)["checkpoints"]) == ([], 3)
    assert stored_bytes() - before < conversation / 10
    assert everything_in(embedded.checkpointer, "t1") == everything_in(saver, "t1")


def test_a_rerun_takes_an_interrupt_that_was_replaced(source, embedded):
    saver, import_into = source
    saved = put_values(saver, a=1)
    for question in ("first", "second"):
        saver.put_writes(saved, [("__interrupt__", question)], "task")
        assert import_into(embedded).ok
        assert embedded.checkpointer.get_tuple(ROOT).pending_writes == [("task", "__interrupt__", question)]


def test_a_change_far_back_in_a_delta_channel_is_a_difference(embedded, tmp_path):
    with sqlite_saver(path := tmp_path / "saver.db") as saver:
        say(chat(saver, DeltaState), "t1", "one", "two")
    assert embedded.sync.import_from(path).ok
    execute(path, "UPDATE writes SET value = x'90' WHERE rowid = (SELECT min(rowid) FROM writes)")
    [problem] = embedded.sync.import_from(path).problems
    assert "its latest state differs" in problem


def test_another_history_under_the_same_thread_id_is_not_mixed_in(source, embedded):
    saver, import_into = source
    say(graph := chat(embedded.checkpointer), "t1", "ours")
    say(chat(saver), "t1", "theirs")
    report = import_into(embedded)
    assert "different histories" in report.problems[0]
    assert (added(report), texts_in(graph, "t1")) == ({}, ["ours", "re: sruo"])


def test_encrypted_state_needs_its_key_and_stays_encrypted(source, tmp_path):
    saver, import_into = source
    saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    say(chat(saver), "t1", *map(noise, range(10)))
    wrong = EncryptedSerializer.from_pycryptodome_aes(key=b"x" * 16)
    for serde, cause in ((None, "are encrypted"), (wrong, "cannot be decrypted")):
        with pytest.raises(threadlog.ThreadlogError, match=cause):
            import_into(threadlog.open(tmp_path / "log", serde=serde))
    assert not (tmp_path / "log").exists()
    with threadlog.open(tmp_path / "log", serde=saver.serde) as log:
        assert import_into(log).ok
        assert everything_in(log.checkpointer, "t1") == everything_in(saver, "t1")
        assert log.sync.sql("SELECT sum(size) AS n FROM facts")[0]["n"] < 70_000
    with (
        threadlog.open(tmp_path / "log") as log,
        pytest.raises(threadlog.CheckpointUnreadable, match="encrypted"),
    ):
        log.checkpointer.get_tuple(ROOT)


@dataclass
class Noisy:
    built = 0
    note: str

    def __post_init__(self):
        Noisy.built += 1


def test_no_stored_object_is_built(source, embedded):
    saver, import_into = source
    saver.put_writes(put_values(saver, thing=Noisy("a"), odd={(1, 2): b"x"}), [("thing", Noisy("b"))], "task")
    Noisy.built = 0
    assert import_into(embedded).ok
    assert Noisy.built == 0
    assert everything_in(embedded.checkpointer, "t1") == everything_in(saver, "t1")
    assert Noisy.built == 4


class Exits:
    def __reduce__(self):
        return sys.exit, ("a pickle was loaded",)


def test_a_pickled_checkpoint_is_named_and_never_loaded(embedded, tmp_path):
    with sqlite_saver(path := tmp_path / "saver.db", JsonPlusSerializer(pickle_fallback=True)) as saver:
        saved = put_values(saver, thing=Exits())
        say(chat(saver), "t2", "fine")
    report = embedded.sync.import_from(path)
    assert f"thread t1: checkpoint {saved['configurable']['checkpoint_id']}" in report.problems[0]
    assert "'pickle'" in report.problems[0]
    assert texts_in(chat(embedded.checkpointer), "t2") == ["fine", "re: enif"]


def test_a_checkpoint_in_the_old_json_format_imports(embedded, tmp_path):
    with sqlite_saver(path := tmp_path / "saver.db") as saver:
        put_values(saver)
        text = b'{"v": 1, "id": "1", "channel_values": {"a": [1, "b"]}, "channel_versions": {"a": 1}}'
        execute(path, "UPDATE checkpoints SET type = 'json', checkpoint = ?, checkpoint_id = '1'", text)
        assert embedded.sync.import_from(path).ok
        assert everything_in(embedded.checkpointer, "t1") == everything_in(saver, "t1")


def test_postgres_gives_old_checkpoints_their_sends_and_keeps_large_integers(embedded, postgres, schema):
    (saver := PostgresSaver(schema[1])).setup()
    parent = put_values(saver, version=3, large=2**70)
    saver.put_writes(parent, [("__pregel_tasks", Send("node", n)) for n in range(2)], "task")
    put_values(saver, parent, version=3, a=1)
    assert embedded.sync.import_from(postgres, schema=schema[0]).ok
    assert embedded.checkpointer.get(ROOT)["channel_values"]["__pregel_tasks"] == [
        Send("node", 0),
        Send("node", 1),
    ]
    assert everything_in(embedded.checkpointer, "t1") == everything_in(saver, "t1")


def test_memory_does_not_grow_with_the_source(embedded, tmp_path):
    with sqlite_saver(path := tmp_path / "saver.db") as saver:
        saved, text = ROOT, noise(0, 500_000)
        for step in range(160):
            saved = put_values(saver, saved, text=f"{text}{step}")
    tracemalloc.start()
    try:
        assert embedded.sync.import_from(path).ok
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 3
