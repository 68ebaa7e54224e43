"""python -m benchmarks [SUITE...]"""

import argparse
import asyncio
import os
import platform
import tempfile
from contextlib import ExitStack
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from benchmarks.bench import Bench

SUITES = ("stores", "streams", "gateway", "checkpoints", "scale", "features", "followers")
LIBRARIES = ("duckdb", "fastavro", "kafka-python", "langgraph")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all"
    )
    parser.add_argument("--events", type=int, default=1_000_000, help="in the large log")
    parser.add_argument("--without", action="append", default=[], choices=["kafka", "postgres", "deerflow"])
    parser.add_argument("--folder", help="where to keep the stores; it must be on a real disk")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}")
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}")
    with ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(dir=options.folder)))
        os.environ["THREADLOG_CACHE_DIR"] = str(folder / "cache")
        bench = Bench(folder, resources, options.events, options.without)
        for name in options.suites or SUITES:
            asyncio.run(import_module(f"benchmarks.suites.{name}").run(bench))


main()
