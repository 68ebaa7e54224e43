"""A handle's SQL."""

from typing import Any

from threadlog.handle.core import Core
from threadlog.projections.queries import Parameters


class Analytics(Core):
    async def sql(self, query: str, parameters: Parameters = ()) -> list[dict[str, Any]]:
        """The rows of one SELECT over the projections, which hold every write acknowledged so far."""
        return await self.engine.reads.call(lambda: self.engine.queries.rows(query, parameters))
