"""Writer processes that note the outcome of each write, and checking a log against those notes."""

import itertools
import json
import multiprocessing
import random
import time
from collections import Counter, defaultdict

import threadlog
from tests.support import succeed
from threadlog.projections.waiting import blocking

THREADS = [f"shared-{number}" for number in range(6)]

# A new process then takes milliseconds, where importing takes most of a second.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "threadlog.handle"])


def write_one(log, name, thread_id, kind):
    """Return the seqs of the events, whose contents are `name/0`, `name/1` and so on."""
    event = {"thread_id": thread_id, "run_id": name, "event_type": "note", "category": "message"}
    if kind == "run":
        blocking(succeed(log, name, thread_id=name))
        return []
    if kind == "batch":
        rows = log.sync.events.put_batch([event | {"content": f"{name}/{part}"} for part in range(3)])
    elif kind == "decision":  # Voids what other writers have in flight, so that they send it again.
        rows = [log.sync.events.put_if_absent(**event, content=f"{name}/0")[0]]
    else:
        rows = [log.sync.events.put(**event, content=f"{name}/0")]
    return [row["seq"] for row in rows]


def keep_writing(address, options, notes_path, stop_path):
    """Each note is one unbuffered write, which a SIGKILL does not lose."""
    dice = random.Random(notes_path.stem)
    with notes_path.open("ab", buffering=0) as notes, threadlog.open(address, **options) as log:
        for number in itertools.count():
            if stop_path.exists():
                return
            note = {
                "name": f"{notes_path.stem}-{number}",
                "thread_id": dice.choice(THREADS),
                "kind": dice.choices(["event", "batch", "decision", "run"], [12, 4, 3, 1])[0],
            }
            began = time.monotonic()
            try:
                note |= {"seqs": write_one(log, **note), "outcome": "acknowledged"}
            except (threadlog.LogUnavailable, threadlog.WriteContended):
                note["outcome"] = "refused"
            except threadlog.WriteOutcomeUnknown:
                note["outcome"] = "unknown"
            notes.write(json.dumps(note | {"seconds": time.monotonic() - began}).encode() + b"\n")
            time.sleep(0.002 if note["outcome"] == "acknowledged" else 0.1)


class Writer:
    def __init__(self, address, options, notes_path, stop_path):
        notes_path.touch()
        self._notes_path = notes_path
        self.process = PROCESSES.Process(target=keep_writing, args=(address, options, notes_path, stop_path))
        self.process.start()

    def notes(self):
        return [json.loads(line) for line in self._notes_path.read_text().split("\n")[:-1]]

    def acknowledged(self):
        return self._notes_path.read_text().count('"acknowledged"')

    def wait_for(self, count, seconds=120):
        give_up_at = time.monotonic() + seconds
        while self.acknowledged() < count:
            assert self.process.is_alive(), "a writer ended by itself"
            assert time.monotonic() < give_up_at, "a writer makes no progress"
            time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.join()


class Writers:
    def __init__(self, address, folder, **options):
        folder.mkdir()
        self._address, self._folder, self._options = address, folder, options
        self.started = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for writer in self.started:
            writer.kill()

    def start(self, **options):
        notes_path = self._folder / f"w{len(self.started)}.jsonl"
        self.started.append(Writer(self._address, self._options | options, notes_path, self._folder / "stop"))
        return self.started[-1]

    def alive(self):
        return [writer for writer in self.started if writer.process.exitcode != -9]

    def wait_for_more(self, count):
        for writer, so_far in [(writer, writer.acknowledged()) for writer in self.alive()]:
            writer.wait_for(so_far + count)

    def stop(self):
        (self._folder / "stop").touch()
        for writer in self.alive():
            writer.process.join(120)
            assert writer.process.exitcode == 0

    def check(self, log):
        """Hold the log to every note, and return the figures."""
        notes = [note for writer in self.started for note in writer.notes()]
        stored = stored_writes(log)
        statuses = {row["run_id"]: row["status"] for row in log.sync.sql("SELECT run_id, status FROM runs")}
        for note in notes:
            found = stored.get(note["name"], [])
            if note["outcome"] == "acknowledged" and note["kind"] == "run":
                assert statuses.get(note["name"]) == "success", note
            elif note["outcome"] == "acknowledged":
                assert found == [(note["thread_id"], seq) for seq in note["seqs"]], note
            elif note["outcome"] == "refused":
                assert found == [], note
        verdict = log.sync.verify()
        assert verdict["ok"], verdict["findings"]
        outcomes = Counter(note["outcome"] for note in notes)
        return (
            f"{outcomes['acknowledged']:,} writes acknowledged and found once in order, "
            f"{outcomes['refused']} refused, {outcomes['unknown']} unknown, "
            f"{len(stored.keys() - {note['name'] for note in notes})} stored by a writer that died first, "
            f"{log.sync.status()['void_records']:,} void records, "
            f"longest wait {max(note['seconds'] for note in notes):.1f} s"
        )


def stored_writes(log):
    """Each write's thread and seqs. Acknowledged or not, it is whole, single and in its writer's order."""
    places, parts = defaultdict(list), defaultdict(list)
    for thread_id in THREADS:
        latest, after = {}, 0
        while messages := log.sync.events.list_messages(thread_id, after_seq=after, limit=1000):
            for message in messages:
                name, part = message["content"].split("/")
                writer, number = name.split("-")
                assert int(number) >= latest.get(writer, 0), f"{name} is out of order"
                latest[writer], after = int(number), message["seq"]
                places[name].append((thread_id, after))
                parts[name].append(part)
    assert {name: found for name, found in parts.items() if found not in (["0"], ["0", "1", "2"])} == {}
    return places
