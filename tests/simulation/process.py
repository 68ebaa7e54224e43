"""One simulated process: a real engine and stores, with the scheduler in place of threads and clocks."""

from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Lock
from types import SimpleNamespace
from unittest.mock import patch

from tests.simulation import scheduler as tasks
from tests.simulation.disks import DiskDatabase, Flush
from tests.simulation.faulty_log import FaultyLog
from tests.simulation.model import decode
from threadlog.log import facts, groups
from threadlog.producers import admitting, committer, engine
from threadlog.producers.checkpoints.saver import Checkpointer
from threadlog.producers.event_store import EventStore
from threadlog.producers.run_store import RunStore
from threadlog.projections import known_ids, projector, waiting

START_MICROS = 1_800_000_000 * 10**6
_FILTER_BITS = 1024


class Process:
    def __init__(self, world, disk, cache_rows):
        self._world = world
        self.skew_seconds = 0.0
        self.log = FaultyLog(world.broker, disk)
        self.writer = world.starting(self)
        self.engine = engine.Engine(self.log, cache_rows=cache_rows, clock=self.clock)
        self.runs, self.events = RunStore(self.engine), EventStore(self.engine)
        self.checkpointer = Checkpointer(self.engine)
        self.owned = {}
        """The owner's name for each run that this process was told it had got."""
        self.cursors = {}

    def clock(self):
        return START_MICROS + int((self._world.scheduler.now + self.skew_seconds) * 10**6)

    def submit(self, write, *arguments):
        """Stands in for the projector's executor."""
        random = self._world.random
        flush = Flush(partial(write, *arguments), fails=self._world.is_stormy and random.random() < 0.15)
        self._world.scheduler.later(random.expovariate(20), lambda: self.log.has_crashed or flush.exception())
        return flush

    def crash(self):
        self.log.has_crashed = True
        self._world.scheduler.kill(self)


@contextmanager
def simulated(world):
    """Replace what the product takes from the operating system, and shrink sizes that no seed would reach."""
    scheduler = world.scheduler
    threading = SimpleNamespace(
        Lock=Lock,
        Event=partial(tasks.Event, scheduler),
        Thread=lambda target, **_: tasks.Thread(scheduler, world.newest, target),
    )
    stored_ids = known_ids._STORED_IDS
    for real, small in [(known_ids._BITS, _FILTER_BITS), (known_ids._BITS - 1, _FILTER_BITS - 1)]:
        stored_ids = stored_ids.replace(str(real), str(small))
    replacements = {
        committer: {
            "threading": threading,
            "SimpleQueue": partial(tasks.Queue, scheduler),
            "time": SimpleNamespace(monotonic=lambda: scheduler.now, sleep=scheduler.sleep),
            "random": world.random,
            "register_schemas": lambda log: log.describe({}),
            "secrets": SimpleNamespace(randbits=lambda bits: world.newest.writer),
        },
        admitting: {"random": world.random},
        waiting: {"sleep": scheduler.sleep},
        engine: {"Follower": lambda *_: None},
        projector: {"Database": DiskDatabase, "ThreadPoolExecutor": lambda *_: world.newest},
        facts: {"Decoder": lambda schemas: SimpleNamespace(decode=decode)},
        groups: {"FRAGMENT_BYTES": 400},
        known_ids: {"_BITS": _FILTER_BITS, "_STORED_IDS": stored_ids},
    }
    with ExitStack() as patches:
        for module, names in replacements.items():
            patches.enter_context(patch.multiple(module, **names))
        patches.callback(scheduler.stop)
        yield
