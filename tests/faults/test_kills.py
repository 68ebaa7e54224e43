import random
import time

import threadlog
from tests.faults.writers import Writers

KILLS = 200


def test_four_writers_under_sigkill_lose_nothing_acknowledged(tmp_path, report):
    address, dice = tmp_path / "log", random.Random(8)
    with Writers(address, tmp_path / "notes", partitions=4) as writers:
        running = [writers.start() for _ in range(4)]
        for _ in range(KILLS):
            victim = running.pop(dice.randrange(4))
            if dice.random() < 0.8:  # The others may be hit while they open the log or catch up.
                victim.wait_for(1)
            time.sleep(dice.uniform(0, 0.1))
            victim.kill()
            assert victim.process.exitcode == -9, "a writer ended by itself"
            running.append(writers.start())
        writers.wait_for_more(10)
        writers.stop()
        with threadlog.open(address) as log:
            report(f"embedded log, 4 writers, {KILLS} SIGKILLs: {writers.check(log)}")
