"""A remote log in memory, and one process's connection to it, with all that can go wrong between them."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from tests.simulation.scheduler import Event
from threadlog.log.interface import Identity
from threadlog.schemas.errors import LogUnavailable, WriteOutcomeUnknown

IDENTITY = Identity("simulated", partitions=2)
TIMEOUT_SECONDS = 0.5


@dataclass
class Weather:
    """The chance of each fault at one call."""

    refuse: float = 0
    lose_acknowledgement: float = 0
    drop: float = 0
    delay: float = 0
    duplicate: float = 0
    stall: float = 0
    junk: float = 0

    @classmethod
    def drawn(cls, random):
        """Each seed leaves some faults out, which lets the others reach states that they would mask."""
        return cls(*(random.choice([0, 0.03, 0.15]) for _ in cls.__dataclass_fields__))


class Broker:
    def __init__(self, scheduler, random, weather):
        self.scheduler, self.random, self.weather = scheduler, random, weather
        self.partitions = [[] for _ in range(IDENTITY.partitions)]
        """A compacted record leaves None."""
        self.history = []
        """Every (partition, seq, value) in the order of landing, compacted or not."""
        self.catalog = {}
        self.faults = Counter()

    def strikes(self, fault):
        if struck := self.random.random() < getattr(self.weather, fault):
            self.faults[fault] += 1
        return struck

    def travel(self):
        self.scheduler.sleep(self.random.uniform(0, 0.3 if self.strikes("stall") else 0.004))

    def land(self, partition, value):
        records = self.partitions[partition]
        records.append(value)
        self.history.append((partition, len(records), value))
        return len(records)

    def deliver(self, records, seqs, after=0.0, is_cut_off=lambda: False):
        """Land records one by one, so that others come between. The event is set at the end."""
        delivered = Event(self.scheduler)

        def carry():
            self.scheduler.sleep(after)
            for partition, _, value in records:
                if is_cut_off():
                    break
                seqs.append(self.land(partition, value))
                if self.strikes("junk"):
                    self.land(partition, value[: self.random.randrange(len(value))])
                if self.random.random() < 0.5:
                    self.travel()
            delivered.set()

        self.scheduler.spawn(carry)
        return delivered


class FaultyLog:
    """The `Log` interface. As on Kafka, reads come from a copy that only `sync` and `append` extend."""

    address = "simulated://log"
    identity = IDENTITY
    is_local = False
    timeout_seconds = TIMEOUT_SECONDS
    slot = SimpleNamespace(path=Path("simulated"))

    def __init__(self, broker, disk):
        self._broker, self._random = broker, broker.random
        self.disk = disk
        self.unreachable_until = 0.0
        self.has_crashed = False

    def _reach(self):
        broker = self._broker
        broker.travel()
        if broker.scheduler.now < self.unreachable_until or broker.strikes("refuse"):
            broker.scheduler.sleep(self._random.uniform(0, TIMEOUT_SECONDS / 2))
            raise LogUnavailable("the simulated log cannot be reached")

    def append(self, records):
        broker, random, seqs = self._broker, self._random, []
        self._reach()
        if broker.strikes("duplicate"):
            return self._append_twice(records)
        if broker.strikes("drop"):
            broker.deliver([record for record in records if random.random() < 0.5], seqs).wait()
        elif broker.strikes("delay"):
            broker.deliver(records, seqs, after=random.expovariate(random.choice([2, 50])))
        else:
            broker.deliver(
                records, seqs, is_cut_off=lambda: self.has_crashed and random.random() < 0.5
            ).wait()
            if not broker.strikes("lose_acknowledgement"):
                return self._acknowledge(records, seqs)
        broker.travel()
        raise WriteOutcomeUnknown("the simulated log did not confirm a write")

    def _append_twice(self, records):
        """The copy may land before the original, among its records, or long after."""
        broker, seqs = self._broker, []
        broker.deliver(records, [], after=self._random.choice([0, self._random.expovariate(30)]))
        broker.deliver(records, seqs).wait()
        return self._acknowledge(records, seqs)

    def _acknowledge(self, records, seqs):
        self._broker.travel()
        for record, seq in zip(records, seqs, strict=True):
            self._fetch(record.partition, seq)
        return seqs

    def sync(self, partitions):
        self._reach()
        for partition in partitions:
            self._fetch(partition, None)
        self._broker.travel()

    def _fetch(self, partition, through):
        copy = self.disk.copy[partition]
        copy += self._broker.partitions[partition][len(copy) : through]

    def refetch(self):
        self.disk.copy = [list(records) for records in self._broker.partitions]

    def ends(self):
        return [len(records) for records in self.disk.copy]

    def read(self, partition, after, through):
        """In small batches, so that groups straddle them."""
        records = enumerate(self.disk.copy[partition][after:through], after + 1)
        return [record for record in records if record[1] is not None][: self._random.randint(1, 12)]

    def get(self, partition, seqs):
        copy = self.disk.copy[partition]
        return {seq: copy[seq - 1] for seq in seqs if seq <= len(copy) and copy[seq - 1] is not None}

    def catalog(self):
        return self._broker.catalog

    def describe(self, entries):
        self._reach()
        self._broker.catalog = dict(entries) | self._broker.catalog

    def close(self):
        pass
