"""python -m tests.simulation --seeds 10000"""

import argparse
import time
import traceback
from collections import Counter

from tests.simulation import model
from tests.simulation.world import SeedFailed, run_seed

PROGRESS_SEEDS = 500


def print_trace(world):
    counted = {(group.stamp.thread_id, group.seq) for group in model.counted_groups(world.broker.history)}
    for partition, seq, value in world.broker.history:
        if record := model.decoded(value):
            stamp, event = record
            gone = " (compacted)" if world.broker.partitions[partition][seq - 1] is None else ""
            print(
                f"{'*' if (stamp.thread_id, seq) in counted else ' '} {partition}:{seq} {stamp.thread_id}",
                f"writer {stamp.writer} group {stamp.number} {stamp.position + 1}/{stamp.group_size}",
                f"basis {stamp.basis} {stamp.role} {event!r:.110}{gone}",
            )
    print(*world.calls, sep="\n")


def main():
    parser = argparse.ArgumentParser(description="Run the simulation on a range of seeds.")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1000, help="how many")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop early after this long")
    parser.add_argument(
        "--trace", action="store_true", help="print each record and call; * ends a counted group"
    )
    options = parser.parse_args()
    stop_at = time.monotonic() + options.minutes * 60
    tally, ran, failed = Counter(), 0, 0
    while ran < options.seeds and time.monotonic() < stop_at:
        try:
            world = run_seed(options.first + ran)
        except SeedFailed as failure:
            world, failed = failure.world, failed + 1
            print(
                "".join(traceback.format_exception(failure)) if options.trace else f"{failure!s:.600}",
                flush=True,
            )
        if options.trace:
            print_trace(world)
        tally += world.tally()
        ran += 1
        if ran % PROGRESS_SEEDS == 0:
            print(f"{ran} of {options.seeds} seeds, {failed} failed", flush=True)
    print(", ".join(f"{name} {count}" for name, count in sorted(tally.items())))
    print(f"{ran} seeds ran, {failed} failed")
    return int(failed > 0)


raise SystemExit(main())
