"""Timing calls. Contenders take turns in short rounds, so that a noisy moment hits them alike."""

import asyncio
import gc
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

Call = Callable[[int], Awaitable[object]]
"""Gets a number that is new each time."""

_TICK_SECONDS = 0.005


@dataclass
class Timings:
    seconds: list[float] = field(default_factory=list)
    stall: float = 0.0
    """The longest that a timer on the same event loop was late."""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def p99(self) -> float:
        return sorted(self.seconds)[len(self.seconds) * 99 // 100]


@contextmanager
def watching_stalls(timings: Timings) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def tick(due: float) -> None:
        nonlocal timer
        timings.stall = max(timings.stall, loop.time() - due)
        timer = loop.call_later(_TICK_SECONDS, tick, loop.time() + _TICK_SECONDS)

    timer = loop.call_later(0, tick, loop.time())
    try:
        yield
    finally:
        timer.cancel()


async def side_by_side(
    calls: Mapping[str, Call], times: int, *, rounds: int = 5, operations: int = 1, warm_up: int | None = None
) -> dict[str, Timings]:
    """Time each call `times` times. One call that makes several `operations` counts as their mean."""
    timings = {name: Timings() for name in calls}
    start = times // 5 + 1 if warm_up is None else warm_up
    for call in calls.values():
        for number in range(start):
            await call(number)
    for _ in range(rounds):
        numbers = range(start, start := start + times // rounds)
        for name, call in calls.items():
            gc.collect()  # Or one contender would pay for another's garbage.
            with watching_stalls(timings[name]):
                for number in numbers:
                    timings[name].seconds.append(await seconds_of(call(number)) / operations)
                    await asyncio.sleep(0)
    return timings


async def seconds_of(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began
