"""Each program forks with a log open, as `multiprocessing` and preloading servers do."""

import subprocess
import textwrap

import duckdb
import pytest

import threadlog

needs_duckdb_2 = pytest.mark.skipif(
    duckdb.__version__.startswith("1."),
    reason="DuckDB 1 starts a thread on import, and crashes any forked child that ends by sys.exit",
)

PRELUDE = """
import asyncio, os, signal, sys, threadlog
from tests.support import put
from threadlog.projections.waiting import blocking

address = sys.argv[1]
log = threadlog.open(address, partitions=2)

def fork():
    if (child := os.fork()) == 0:
        signal.alarm(60)
    return child

def write(handle, text):
    blocking(put(handle, text))
"""


def run(spawn, address, program):
    """What the program and its children printed, once all have ended."""
    process = spawn(
        "-u", "-Wignore", "-c", PRELUDE + textwrap.dedent(program), address, stderr=subprocess.PIPE
    )
    printed, complaints = process.communicate()
    assert (process.returncode, complaints) == (0, "")
    return printed.splitlines()


def texts(address):
    with threadlog.open(address) as log:
        assert log.sync.verify()["ok"]
        return [message["content"] for message in log.sync.events.list_messages("t1")]


@needs_duckdb_2
def test_a_child_is_told_to_open_its_own_handle_and_leaves_the_parents_unharmed(spawn, address):
    program = """
        write(log, "before")
        events = log.events
        log.sync.stream.publish("r1", "messages", "frame")
        log.sync.sql("FROM events")
        if fork() == 0:
            for call in (
                lambda: put(log, "refused"), lambda: events.list_messages("t1"), lambda: log.runs.get("r1"),
                lambda: log.sql("FROM events"), lambda: log.stream.publish("r1", "messages", "refused"),
                lambda: anext(log.subscribe()), log.status,
            ):
                try:
                    asyncio.run(asyncio.wait_for(call(), 30))
                except threadlog.LogClosed as error:
                    print("forked" in str(error))
            log.close()
            with threadlog.open(address) as own:
                write(own, "child")
                print(len(own.sync.sql("FROM events")))
            sys.exit()
        print(os.wait()[1])
        write(log, "after")
        print(len(log.sync.sql("FROM events")), log.sync.stream.stream_exists("r1"))
    """
    assert run(spawn, address, program) == [*["True"] * 7, "2", "0", "3 True"]
    assert texts(address) == ["before", "child", "after"]


def test_a_childs_writes_outlive_the_close_of_the_parents_handle(spawn, tmp_path):
    """A parent that took itself for the last user of the file would delete the WAL under the child."""
    program = """
        write(log, "parent")
        has_written, has_closed = os.pipe(), os.pipe()
        if fork() == 0:
            own = threadlog.open(address)
            write(own, "first")
            os.write(has_written[1], b".")
            os.read(has_closed[0], 1)
            write(own, "second")
            with threadlog.open(address) as another:
                print(len(another.sync.sql("FROM events")))
            os._exit(0)
        os.read(has_written[0], 1)
        log.close()
        os.write(has_closed[1], b".")
        os.wait()
    """
    assert run(spawn, tmp_path, program) == ["3"]
    assert texts(tmp_path) == ["parent", "first", "second"]


@needs_duckdb_2
def test_a_handle_that_was_not_used_before_the_fork_serves_both(spawn, tmp_path):
    program = """
        if fork() == 0:
            write(log, "child")
            sys.exit()
        os.wait()
        write(log, "parent")
    """
    assert run(spawn, tmp_path, program) == []
    assert texts(tmp_path) == ["child", "parent"]


def test_a_child_that_leaves_a_subscriptions_loop_does_not_end_the_parents_membership(spawn, address):
    program = """
        write(log, "first")
        with log.subscribe("billing") as subscription:
            for fact in subscription:
                if fork() == 0:
                    sys.exit()
                print(os.wait()[1], [row["members"] for row in log.sync.subscriptions()])
                break
    """
    assert run(spawn, address, program) == ["0 [1]"]
