"""The store calls of three real Gateway runs on one thread and a page load, replayed with no pauses.

gateway_calls.csv gives their order and sizes. The contents are made up to match.
"""

import asyncio
import csv
from functools import partial
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.base.id import uuid6

from benchmarks.bench import Bench, unique
from benchmarks.contenders import Stores, contenders
from benchmarks.suites.streams import TOKEN_FRAME
from benchmarks.tables import print_comparison
from benchmarks.timing import side_by_side
from benchmarks.workload import admit, message, put_receipt, text

with (Path(__file__).parent.parent / "gateway_calls.csv").open() as file:
    CALLS = [
        (row["phase"], row["call"], row["kind"], int(row["bytes"]))
        for row in csv.DictReader(file)
        for _ in range(int(row["times"]))
    ]

_MESSAGE_OVERHEAD_BYTES = 200
_STEP_CHANNELS = 14


class Replay:
    """One thread. A method for each call that needs more than the thread's id."""

    def __init__(self, stores: Stores) -> None:
        self._stores, self._thread_id = stores, unique("thread")
        self._config = {"configurable": {"thread_id": self._thread_id, "checkpoint_ns": ""}}
        self._head = self._config
        self._checkpoint = empty_checkpoint()
        self._messages: list[AIMessage] = []
        self._state_bytes = self._step = 0
        self._run_ids: list[str] = []

    async def play(self) -> None:
        for phase, call, kind, size in CALLS:
            self._run_id = f"{self._thread_id}-{phase}"
            if method := getattr(self, call, None):
                await method(kind, size)
            else:
                store = self._stores.events if call == "list_messages" else self._stores.runs
                await getattr(store, call)(self._thread_id, user_id=None)

    async def create_thread_operation_atomic(self, kind: str, size: int) -> None:
        self._run_ids.append(self._run_id)
        await admit(self._stores.runs, self._thread_id, self._run_id)

    async def start_run(self, kind: str, size: int) -> None:
        await self._stores.runs.start_run(self._run_id)

    async def update_run_progress(self, kind: str, size: int) -> None:
        await self._stores.runs.update_run_progress(self._run_id, total_tokens=900, llm_call_count=1)

    async def update_status(self, kind: str, size: int) -> None:
        await self._stores.runs.update_status(self._run_id, kind)

    async def update_run_completion(self, kind: str, size: int) -> None:
        last = text(size - 400, self._step)
        assert await self._stores.runs.update_run_completion(self._run_id, status=kind, last_ai_message=last)

    async def get_many_by_thread(self, kind: str, size: int) -> None:
        await self._stores.runs.get_many_by_thread(self._thread_id, set(self._run_ids), user_id=None)

    async def put(self, kind: str, size: int) -> None:
        await self._stores.events.put(**message(self._thread_id, self._run_id, self._step, size))

    async def put_batch(self, kind: str, size: int) -> None:
        batch = [message(self._thread_id, self._run_id, self._step + n, size // 8) for n in range(8)]
        await self._stores.events.put_batch(batch)

    async def put_if_absent(self, kind: str, size: int) -> None:
        await put_receipt(self._stores.events, self._thread_id, self._run_id)

    async def get_last_visible_ai_seq_by_run(self, kind: str, size: int) -> None:
        await self._stores.events.get_last_visible_ai_seq_by_run(
            self._thread_id, set(self._run_ids), user_id=None
        )

    async def subscribe(self, kind: str, size: int) -> None:
        """Delivery is timed in the suite on streams."""

    async def publish(self, kind: str, size: int) -> None:
        data = TOKEN_FRAME if kind == "messages" else {"node": text(size, self._step)}
        await self._stores.stream.publish(self._run_id, kind, data)

    async def publish_end(self, kind: str, size: int) -> None:
        await self._stores.stream.publish_end(self._run_id)

    async def aput(self, kind: str, size: int) -> None:
        """Each step empties one small channel and fills the next. Growth of the state is a new message."""
        saver, self._step = self._stores.checkpointer, self._step + 1
        node = f"branch:to:middleware_{self._step % _STEP_CHANNELS}"
        changed = [node, f"branch:to:middleware_{(self._step - 1) % _STEP_CHANNELS}"]
        if (growth := size - self._state_bytes - 3000) > _MESSAGE_OVERHEAD_BYTES or not self._messages:
            reply = AIMessage(text(max(growth - _MESSAGE_OVERHEAD_BYTES, 1), self._step), id=f"m{self._step}")
            self._messages = [*self._messages, reply]
            self._state_bytes += max(growth, 0)
            changed.append("messages")
        versions = self._checkpoint["channel_versions"]
        new_versions = {channel: saver.get_next_version(versions.get(channel), None) for channel in changed}
        self._checkpoint = self._checkpoint | {
            "id": str(uuid6()),
            "channel_values": {"messages": self._messages, node: None},
            "channel_versions": versions | new_versions,
            "versions_seen": self._checkpoint["versions_seen"] | {node[10:]: {node: new_versions[node]}},
        }
        metadata = {"source": "loop", "step": self._step, "parents": {}}
        self._head = await saver.aput(self._head, self._checkpoint, metadata, new_versions)

    async def aput_writes(self, kind: str, size: int) -> None:
        writes: list[tuple[str, object]] = [("branch:to:next", None)]
        if size > _MESSAGE_OVERHEAD_BYTES:
            writes.append(("messages", [AIMessage(text(size - _MESSAGE_OVERHEAD_BYTES, self._step + 1))]))
        await self._stores.checkpointer.aput_writes(self._head, writes, unique("task"))

    async def aget_tuple(self, kind: str, size: int) -> None:
        await self._stores.checkpointer.aget_tuple(self._config)

    async def alist(self, kind: str, size: int) -> None:
        assert [found async for found in self._stores.checkpointer.alist(self._config, limit=1)]


async def replay(stores: Stores, threads: int, number: int) -> None:
    await asyncio.gather(*(Replay(stores).play() for _ in range(threads)))


async def run(bench: Bench) -> None:
    async with contenders(bench) as everyone:
        able = {name: stores for name, stores in everyone.items() if stores.stream}
        one = {name: partial(replay, stores, 1) for name, stores in able.items()}
        fifty = {name: partial(replay, stores, 50) for name, stores in able.items()}
        results = {
            "One run at a time, each": await side_by_side(one, 10, operations=3),
            "50 runs at once, each": await side_by_side(fifty, 1, rounds=1, operations=150, warm_up=0),
        }
    print_comparison("A Gateway's store calls", results)
