"""A handle's SQL, exports and custom projections.

These can run long, so they keep off the threads that serve leases and the stores' reads.
"""

import os
from typing import Any, Literal, overload

from threadlog.handle.core import Core
from threadlog.projections.derived import Projection
from threadlog.projections.progress import Progress
from threadlog.projections.queries import Parameters
from threadlog.projections.waiting import off_loop


class Analytics(Core):
    @overload
    async def sql(
        self, query: str, parameters: Parameters = (), *, arrow: Literal[False] = False
    ) -> list[dict[str, Any]]: ...

    @overload
    async def sql(self, query: str, parameters: Parameters = (), *, arrow: Literal[True]) -> Any: ...

    async def sql(self, query: str, parameters: Parameters = (), *, arrow: bool = False) -> Any:
        """One SELECT over every write acknowledged so far: a list of dicts, or a `pyarrow.Table`."""
        if arrow:
            return await off_loop(None, lambda: self.engine.queries.arrow(query, parameters))
        return await off_loop(None, lambda: self.engine.queries.rows(query, parameters))

    async def export(
        self,
        query: str,
        path: str | os.PathLike[str],
        parameters: Parameters = (),
        *,
        format: Literal["parquet", "avro", "jsonl", "csv"] | None = None,
    ) -> int:
        """Write a SELECT's rows to a file, by default in the format that its suffix names, and count them."""
        return await off_loop(None, lambda: self.engine.queries.export(query, parameters, path, format))

    async def project(self, projection: Projection, progress: Progress | None = None) -> None:
        """Catch the projection up. From then on this handle's SQL finds it current, as `name.table`."""
        await off_loop(None, lambda: self.engine.queries.attach(projection, progress))

    async def projections(self) -> list[dict[str, Any]]:
        """The state of each version of each custom projection in this handle's file."""
        return await off_loop(None, lambda: self.engine.queries.projections())

    async def drop_projection(self, name: str) -> None:
        await off_loop(None, lambda: self.engine.queries.drop(name))
