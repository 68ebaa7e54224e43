"""Printing results as Markdown tables."""

import math
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.timing import Timings

OURS, PEERS = ("embedded", "Kafka"), ("SQLite", "Postgres")


def figure(value: float) -> str:
    """Two significant digits, or the whole number."""
    return f"{value:,.{max(0, 1 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def ms(seconds: float) -> str:
    return f"{figure(seconds * 1000)} ms" if seconds < 1 else f"{figure(seconds)} s"


def megabytes(size: float) -> str:
    return f"{figure(size / 1e6)} MB"


def ratio(theirs: float, ours: float) -> str:
    return f"{theirs / ours:.1f}x"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|", flush=True)


def print_comparison(title: str, results: Mapping[str, Mapping[str, Timings]]) -> None:
    """Medians and ratios, then tails."""
    names = list(next(iter(results.values())))
    peers = [name for name in PEERS if name in names]
    versus = [("embedded", peers, "embedded vs better peer")] if peers else []
    if {"Kafka", "Postgres"} <= set(names):
        versus.append(("Kafka", ["Postgres"], "Kafka vs Postgres"))
    print_table(
        title,
        ["Median", *names, *(heading for _, _, heading in versus)],
        (
            [
                label,
                *(ms(row[name].median) for name in names),
                *(ratio(min(row[name].median for name in them), row[us].median) for us, them, _ in versus),
            ]
            for label, row in results.items()
        ),
    )
    print_table(
        f"{title}: tails",
        ["p99 / longest stall of the event loop", *names],
        (
            [label, *(f"{ms(row[n].p99)} / {ms(row[n].stall)}" for n in names)]
            for label, row in results.items()
        ),
    )
