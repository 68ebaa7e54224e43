"""One seed: processes make calls through a storm of faults, the storm ends, and everything is checked."""

import hashlib
from collections import Counter, defaultdict
from functools import partial
from random import Random

from tests.simulation import model, views
from tests.simulation.disks import Disk
from tests.simulation.faulty_log import IDENTITY, Broker, Weather
from tests.simulation.process import Process, simulated
from tests.simulation.promises import Judge, require
from tests.simulation.scheduler import Scheduler
from tests.simulation.workload import WEIGHTS, Call, Client
from threadlog.log.partitioning import partition_of
from threadlog.projections.thread_cache import DEFAULT_CACHE_ROWS
from threadlog.projections.waiting import blocking

CALLS = 50
PROCESSES = 3
CLIENTS_PER_PROCESS = 2
_PATIENCE_SECONDS = 300
TROUBLES = {"crash": 3, "cut_off": 2, "jump_clock": 3, "flush": 2, "refetch": 2, "catch_up": 3}


class SeedFailed(AssertionError):
    pass


def run_seed(seed):
    """Return the finished world, or raise an error that names the seed."""
    world = World(seed)
    try:
        with simulated(world):
            world.run()
    except Exception as error:
        again = f"python -m tests.simulation --first {seed} --seeds 1 --trace"
        failure = SeedFailed(f"seed {seed} failed ({again}): {type(error).__name__}: {error}")
        failure.world = world
        raise failure from error
    return world


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.scheduler = Scheduler()
        self.broker = Broker(self.scheduler, random, Weather.drawn(random))
        self.thread_ids = random.sample(["ash", "birch", "cedar", "elm"], random.choice([1, 2, 2, 3]))
        self.run_ids = {thread_id: ["run-0"] for thread_id in self.thread_ids}
        self.checkpoint_ids = {}
        self.calls, self.processes = [], []
        self.is_stormy = True
        self._writers = 0
        self._unfinished = {}
        self._weights = [weight * random.choice([0.2, 1, 1, 3]) for weight in WEIGHTS.values()]
        self._troubles = [weight * random.choice([0.01, 1]) for weight in TROUBLES.values()]
        self._pause_seconds = random.choice([0.002, 0.03, 0.1])

    def starting(self, process):
        """Return the process's writer id. Whatever the product starts next belongs to it."""
        self.newest = process
        self._writers += 1
        return self._writers

    def run(self):
        for number in range(PROCESSES):
            self._start(Disk(number))
        for _ in range(self.random.randint(0, 8)):
            self.scheduler.later(self.random.uniform(0, 0.2 + 10 * self._pause_seconds), self._trouble)
        self._settle()
        self.is_stormy, self.broker.weather = False, Weather()
        for process in self.processes:
            process.log.unreachable_until = 0
            self._in_task(self._call, process, "put")
            require(self.calls[-1].outcome in ("answered", "OwnershipLost"), "no recovery", self.calls[-1])
        self._check_agreement(Judge(self.broker.history, self.calls))

    def _settle(self):
        self.scheduler.run(until=self.scheduler.now + _PATIENCE_SECONDS)
        require(not self._unfinished, "calls never ended", *self._unfinished.values())

    def _in_task(self, work, *arguments):
        results = []
        self.scheduler.spawn(lambda: results.append(work(*arguments)))
        self._settle()
        return results[0]

    def _start(self, disk):
        process = Process(self, disk, self.random.choice([1, DEFAULT_CACHE_ROWS]))
        self.processes.append(process)
        for _ in range(CLIENTS_PER_PROCESS):
            self.scheduler.spawn(partial(self._keep_calling, process), process)

    def _keep_calling(self, process):
        while len(self.calls) < CALLS:
            self._call(process, self.random.choices(list(WEIGHTS), self._weights)[0])
            self.scheduler.sleep(self.random.uniform(0, self._pause_seconds))

    def _call(self, process, name):
        thread_id = self.random.choice(self.thread_ids)
        run_ids = self.run_ids[thread_id]
        own = [run_id for run_id in run_ids if run_id in process.owned]
        run_id = (own if own and self.random.random() < 0.6 else run_ids)[-1]
        records = self.broker.partitions[partition_of(thread_id, IDENTITY.partitions)]
        call = Call(len(self.calls) + 1, name, thread_id, run_id, process.writer, run_id in own, len(records))
        self.calls.append(call)
        self._unfinished[call.number] = call
        try:
            blocking(Client(self, process, call).make())
            call.ended = len(records)
        finally:
            del self._unfinished[call.number]

    def compact(self, thread_id, erased_seq):
        """Remove the thread's earlier records, bit by bit and in any order."""

        def remove(partition, seq):
            self.broker.partitions[partition][seq - 1] = None
            self.broker.faults["compact"] += 1
            for call in self._unfinished.values():
                call.met_compaction |= call.thread_id == thread_id and call.began < erased_seq

        span = self.random.choice([0.001, 0.1, 1])
        for partition, seq, value in self.broker.history:
            record = model.decoded(value) if seq < erased_seq else None
            is_doomed = record and record[0].thread_id == thread_id and record[1].kind != "thread.erased"
            # Some are still there when the seed ends.
            if is_doomed and self.random.random() < 0.8:
                self.scheduler.later(self.random.uniform(0, span), partial(remove, partition, seq))

    def _trouble(self):
        random = self.random
        process, [trouble] = random.choice(self.processes), random.choices(list(TROUBLES), self._troubles)
        projector = process.engine.projector
        self.broker.faults[trouble] += 1
        match trouble:
            case "crash":
                process.crash()
                self.processes.remove(process)
                self._start(process.log.disk)
            case "cut_off":
                process.log.unreachable_until = self.scheduler.now + random.uniform(0, 2)
            case "jump_clock":
                process.skew_seconds = random.uniform(-1, 1) * random.choice([1, 3600])
            case "flush":
                projector.locked(projector.begin_flush)
            case "refetch":
                process.log.refetch()
            case "catch_up":
                projector.locked(projector.catch_up)

    def _check_agreement(self, judge):
        def check(how, process):
            for thread_id in self.thread_ids:
                for read, expected in views.VIEWS:
                    found, wanted = blocking(read(process, thread_id)), expected(judge.states[thread_id][-1])
                    require(found == wanted, f"P3, {how} differs from the model", thread_id, found, wanted)

        for process in self.processes:
            self._in_task(check, "live state", process)
        self._in_task(check, "a full replay", Process(self, Disk(PROCESSES), DEFAULT_CACHE_ROWS))
        stopped = self.random.choice([*self.processes, self.newest])
        projector = stopped.engine.projector
        projector.locked(projector.flush)
        stopped.crash()
        self._in_task(check, "a restart with a cache of one", Process(self, stopped.log.disk, 1))
        self._check_listing(self.newest.engine.projector, judge)

    def _check_listing(self, projector, judge):
        """What subscriptions and SQL see. An erased thread starts at its last erasure."""
        listed = defaultdict(list)
        for partition in range(IDENTITY.partitions):
            for place in projector.counted_after(partition, 0)[0]:
                if place.kind == "thread.erased":
                    listed[place.thread_id].clear()
                listed[place.thread_id].append(place.seq)
        for thread_id in self.thread_ids:
            found, wanted = listed[thread_id], judge.standing[thread_id]
            require(found == wanted, "P3, the listed events differ from the model", thread_id, found, wanted)

    def tally(self):
        """How often each fault struck, and each call had each outcome."""
        return self.broker.faults + Counter(call.outcome for call in self.calls)

    def digest(self):
        return hashlib.sha256(repr((self.broker.history, self.calls)).encode()).hexdigest()
