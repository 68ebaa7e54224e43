"""threadlog and its peers behind the same four stores, each with its default settings."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

import threadlog
from benchmarks.bench import Bench, unique


class Stores(NamedTuple):
    checkpointer: Any
    runs: Any = None
    events: Any = None
    stream: Any = None
    address: str = ""


@asynccontextmanager
async def contenders(bench: Bench, *, savers_only: bool = False) -> AsyncIterator[dict[str, Stores]]:
    """New, empty stores. Without DeerFlow, the peers have only LangGraph's savers."""
    async with AsyncExitStack() as stack:
        found = {}
        for name, address in bench.new_logs().items():
            log = await stack.enter_async_context(threadlog.open(address))
            found[name] = Stores(log.checkpointer, log.runs, log.events, log.stream, address)
        if savers_only or bench.has_deerflow:
            found["SQLite"] = await _on_sqlite(bench, stack, savers_only)
            if bench.postgres:
                found["Postgres"] = await _on_postgres(bench, stack, savers_only)
        yield found


async def _on_sqlite(bench: Bench, stack: AsyncExitStack, savers_only: bool) -> Stores:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    folder = bench.folder / unique("sqlite")
    folder.mkdir()
    path = folder / "deerflow.db"
    stores = () if savers_only else await _deerflow(bench, stack, "sqlite", f"sqlite+aiosqlite:///{path}")
    saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(path)))
    await saver.setup()
    return Stores(saver, *stores, address=str(folder))


async def _on_postgres(bench: Bench, stack: AsyncExitStack, savers_only: bool) -> Stores:
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    dsn = bench.new_database()
    url = dsn.replace("postgresql://", "postgresql+asyncpg://")
    stores = () if savers_only else await _deerflow(bench, stack, "postgres", url)
    saver = await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(dsn))
    await saver.setup()
    return Stores(saver, *stores, address=dsn)


async def _deerflow(bench: Bench, stack: AsyncExitStack, backend: str, url: str) -> tuple[Any, Any, Any]:
    """The stream is the Redis bridge, the only one of DeerFlow's that other processes can join."""
    from deerflow.persistence import engine
    from deerflow.persistence.run.sql import RunRepository
    from deerflow.runtime.events.store.db import DbRunEventStore

    await engine.init_engine(backend, url=url, sqlite_dir=str(bench.folder))
    stack.push_async_callback(engine.get_engine().dispose)
    sessions = engine.get_session_factory()
    bridge = None
    if bench.redis:
        bridge = redis_bridge(bench.redis)
        stack.push_async_callback(bridge.close)
    return RunRepository(sessions), DbRunEventStore(sessions), bridge


def redis_bridge(url: str) -> Any:
    from deerflow.runtime.stream_bridge.redis import RedisStreamBridge

    return RedisStreamBridge(redis_url=url)
