"""Virtual time, and tasks that run one at a time in an order that the seed decides."""

import heapq
import itertools
from collections import deque
from queue import Empty

from greenlet import getcurrent, greenlet


class Scheduler:
    def __init__(self):
        self.now = 0.0
        self._due = []
        self._order = itertools.count()
        self._main = getcurrent()
        self._tasks = []

    def later(self, seconds, action):
        """`action` runs outside any task, so it cannot wait."""
        heapq.heappush(self._due, (self.now + seconds, next(self._order), action))

    def spawn(self, work, owner=None):
        task = greenlet(work, self._main)
        self._tasks.append((owner, task))
        self.wake(task)
        return task

    def wake(self, task, seconds=0.0):
        self.later(seconds, lambda: task.dead or task.switch())

    def suspend(self):
        self._main.switch()

    def sleep(self, seconds):
        self.wake(getcurrent(), seconds)
        self.suspend()

    def run(self, until):
        """Until nothing is left to do, or the time is up."""
        while self._due and self._due[0][0] <= until:
            self.now, _, action = heapq.heappop(self._due)
            action()

    def kill(self, owner):
        for task in [task for its_owner, task in self._tasks if its_owner is owner]:
            task.throw()

    def stop(self):
        for _, task in self._tasks:
            task.throw()
        self._due.clear()


class Event:
    """`threading.Event` for one waiting task."""

    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._waiter = None
        self._is_set = False

    def set(self):
        self._is_set = True
        if self._waiter is not None:
            self._scheduler.wake(self._waiter)
            self._waiter = None

    def wait(self):
        if not self._is_set:
            self._waiter = getcurrent()
            self._scheduler.suspend()


class Queue:
    """`queue.SimpleQueue` for one taking task."""

    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._items = deque()
        self._filled = Event(scheduler)

    def put(self, item):
        self._items.append(item)
        self._filled.set()

    def get(self, block):
        if not self._items:
            if not block:
                raise Empty
            self._filled = Event(self._scheduler)
            self._filled.wait()
        return self._items.popleft()


class Thread:
    """`threading.Thread` as a task."""

    def __init__(self, scheduler, owner, target):
        self._spawn = lambda: scheduler.spawn(target, owner)

    def start(self):
        self._task = self._spawn()

    def is_alive(self):
        return not self._task.dead
