"""When the journal writes, and what it keeps of the final state."""

import asyncio

import pytest

from tests.deerflow import stand_in
from tests.support import eventually
from threadlog.deerflow.host import extending
from threadlog.deerflow.journal import PromptJournal

Journal = extending(stand_in.Journal, PromptJournal)


class Store:
    def __init__(self):
        self.events, self.attempts, self.is_down = [], 0, False

    async def write(self, batch):
        self.attempts += 1
        await asyncio.sleep(0.01)
        if self.is_down:
            raise OSError
        self.events += batch

    @property
    def types(self):
        return [event["event_type"] for event in self.events]


@pytest.fixture
def store():
    return Store()


async def test_an_event_that_comes_during_a_write_does_not_wait_for_the_next(store):
    journal = Journal(store.write)

    for name in "abc":
        journal._put(event_type=name)

    await eventually(lambda: store.types == ["a", "b", "c"])


async def test_an_event_from_a_tools_thread_is_written_at_once(store):
    journal = Journal(store.write)

    await asyncio.to_thread(journal._put, event_type="result")

    await eventually(lambda: store.types == ["result"])


async def test_a_failed_write_is_tried_again_with_the_next_event_and_not_before(store):
    journal, store.is_down = Journal(store.write), True
    journal._put(event_type="a")
    await asyncio.sleep(0.1)
    assert store.attempts == 1

    store.is_down = False
    journal._put(event_type="b")

    await eventually(lambda: store.types == ["a", "b"])


async def test_a_flush_leaves_no_write_under_way(store):
    journal = Journal(store.write)
    for name in "abc":
        journal._put(event_type=name)

    await journal.flush()

    assert store.types == ["a", "b", "c"]


async def test_the_end_of_a_run_keeps_the_last_message_and_small_channels(store):
    state = {"messages": ["question", "answer"], "title": "Plans", "images": {"a.png": "x" * 5000}}
    journal = Journal(store.write)

    journal._put(event_type="run.end", content=state, metadata={"status": "success"})
    journal._put(event_type="other", content=state)
    await journal.flush()

    end, other = store.events
    assert end["content"] == {"messages": ["answer"], "title": "Plans"}
    assert end["metadata"] == {"status": "success", "shortened_channels": ["messages", "images"]}
    assert other["content"]["messages"] == ["question", "answer"]
