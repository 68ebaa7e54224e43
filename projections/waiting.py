"""One implementation for sync and async callers.

Every operation is a coroutine. Under `blocking`, its waits block the calling thread and it never
suspends, so it runs to its end with no event loop.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Executor
from contextvars import ContextVar
from time import sleep
from typing import Any, TypeVar

T = TypeVar("T")

is_blocking: ContextVar[bool] = ContextVar("threadlog_is_blocking", default=False)


def blocking(operation: Coroutine[Any, Any, T]) -> T:
    token = is_blocking.set(True)
    try:
        operation.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        is_blocking.reset(token)
    operation.close()
    raise RuntimeError("this operation needs an event loop")


def blocking_iterator(items: AsyncIterator[T]) -> Iterator[T]:
    async def take() -> list[T]:
        async for item in items:
            return [item]
        return []

    while taken := blocking(take()):
        yield taken[0]


async def off_loop(executor: Executor | None, work: Callable[[], T]) -> T:
    """Do blocking work without stalling the event loop, if there is one."""
    if is_blocking.get():
        return work()
    return await asyncio.get_running_loop().run_in_executor(executor, work)


async def pause(seconds: float) -> None:
    if is_blocking.get():
        sleep(seconds)
    else:
        await asyncio.sleep(seconds)
