"""A cache bounded by the weight of what it holds."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class WeightedCache(Generic[K, V]):
    """Drops the least recently used values first, but always keeps the newest. Safe between threads."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._weight = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        return self.get_many((key,))[0]

    def get_many(self, keys: Iterable[K]) -> list[V | None]:
        entries = self._entries
        found: list[V | None] = []
        with self._lock:
            for key in keys:
                if entry := entries.get(key):
                    entries.move_to_end(key)
                    found.append(entry[0])
                else:
                    found.append(None)
        return found

    def put(self, key: K, value: V, weight: int) -> None:
        with self._lock:
            if replaced := self._entries.pop(key, None):
                self._weight -= replaced[1]
            self._entries[key] = (value, weight)
            self._weight += weight
            while self._weight > self._capacity and len(self._entries) > 1:
                self._weight -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._weight = 0
