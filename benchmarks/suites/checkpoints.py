"""Whole graph runs with `durability="sync"`, and the space that they leave, beside LangGraph's savers."""

from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

import threadlog
from benchmarks.bench import Bench, unique
from benchmarks.contenders import contenders
from benchmarks.tables import megabytes, ms, print_comparison, print_table, ratio
from benchmarks.timing import side_by_side
from benchmarks.workload import text


async def reply(state: MessagesState) -> dict[str, Any]:
    return {"messages": [AIMessage(text(2000, len(state["messages"])))]}


async def pass_on(state: MessagesState) -> None:
    return None


def chat(saver: Any) -> Any:
    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(checkpointer=saver)


def fourteen_nodes(saver: Any) -> Any:
    nodes = [(f"node{number}", reply if number in (3, 7, 11) else pass_on) for number in range(14)]
    return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "node0").compile(checkpointer=saver)


def on(thread_id: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": thread_id}}


async def converse(graph: Any, turns: int, number: int = 0, thread_id: str | None = None) -> None:
    config = on(thread_id or unique("thread"))
    for turn in range(turns):
        await graph.ainvoke({"messages": [HumanMessage(text(300, 10_000 + turn))]}, config, durability="sync")


async def whole_runs(bench: Bench) -> None:
    async with contenders(bench, savers_only=True) as everyone:
        savers = {name: stores.checkpointer for name, stores in everyone.items()}
        savers |= {"InMemorySaver": InMemorySaver(), "no saver's work": _Forgetful()}

        async def timed(build: Any, turns: int, times: int) -> dict[str, Any]:
            calls = {name: partial(converse, build(saver), turns) for name, saver in savers.items()}
            return await side_by_side(calls, times, rounds=times, warm_up=1)

        results = {
            "A chat of 200 turns": await timed(chat, 200, 3),
            "14 nodes, 3 of which add a message, 30 turns": await timed(fourteen_nodes, 30, 3),
            "A chat of 10 turns": await timed(chat, 10, 15),
        }
    print_comparison("Whole graph runs", results)


class _Forgetful(InMemorySaver):
    """Keeps the last checkpoint as an object and serializes nothing: what is left is LangGraph's own time."""

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        saved = {"configurable": config["configurable"] | {"checkpoint_id": checkpoint["id"]}}
        self._last = CheckpointTuple(saved, checkpoint, metadata, None, [])
        return saved

    async def aput_writes(self, *arguments: Any, **options: Any) -> None:
        return None

    async def aget_tuple(self, config: Any) -> Any:
        last = getattr(self, "_last", None)
        is_same = last and last.config["configurable"]["thread_id"] == config["configurable"]["thread_id"]
        return last if is_same else None


def folder_bytes(folder: str) -> int:
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def postgres_bytes(dsn: str) -> int:
    import psycopg

    query = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
        WHERE relname ^@ 'checkpoint' AND relkind = 'r'"""
    with psycopg.connect(dsn) as connection:
        return int(connection.execute(query).fetchone()[0])


async def storage(bench: Bench) -> None:
    rows = []
    for turns in (200, 400):
        async with contenders(bench, savers_only=True) as everyone:
            everyone.pop("Kafka", None)
            for stores in everyone.values():
                await converse(chat(stores.checkpointer), turns)
            while_open = folder_bytes(everyone["embedded"].address)
        sizes = {
            name: (postgres_bytes if name == "Postgres" else folder_bytes)(stores.address)
            for name, stores in everyone.items()
        }
        versus = [
            ratio(sizes["Postgres"], size) for size in (sizes["embedded"], while_open) if bench.postgres
        ]
        rows.append([f"{turns} turns", megabytes(while_open), *map(megabytes, sizes.values()), *versus])
    ratios = ["closed vs Postgres", "open vs Postgres"] if bench.postgres else []
    print_table("Space for one chat, every file counted", ["", "embedded, still open", *sizes, *ratios], rows)


async def latest_checkpoint(bench: Bench) -> None:
    """The state has the same size each time, so that only the history differs."""

    async def rewrite(state: MessagesState) -> dict[str, Any]:
        return {"messages": [AIMessage(text(2000, len(state["messages"][0].content)), id="reply")]}

    address, rows = bench.new_logs()["embedded"], []
    for turns in (30, 300, 3000):
        config = on(f"history{turns}")
        async with threadlog.open(address) as log:
            graph = StateGraph(MessagesState).add_node(rewrite).add_edge(START, "rewrite")
            graph = graph.compile(checkpointer=log.checkpointer)
            for turn in range(turns):
                await graph.ainvoke(
                    {"messages": [HumanMessage(text(300 + turn % 7, turn), id="ask")]}, config
                )
        async with threadlog.open(address) as log:
            await log.runs.get("warms the process, not the thread")
            calls = {"read": lambda _, log=log, config=config: log.checkpointer.aget_tuple(config)}
            cold = await side_by_side(calls, 1, rounds=1, warm_up=0)
            warm = await side_by_side(calls, 500)
        rows.append([f"{turns * 3:,}", ms(warm["read"].median), ms(cold["read"].median)])
    print_table(
        "Reading the latest checkpoint", ["Checkpoints before it", "Warm", "First after a restart"], rows
    )


async def run(bench: Bench) -> None:
    await whole_runs(bench)
    await storage(bench)
    await latest_checkpoint(bench)
