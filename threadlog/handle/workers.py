"""A handle's workers."""

import asyncio
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Unpack
from weakref import WeakSet

from threadlog.handle.streams import Streams

if TYPE_CHECKING:
    from threadlog.producers.worker.crew import Crew
    from threadlog.producers.worker.graphs import Graph
    from threadlog.producers.worker.options import WorkerOptions
    from threadlog.producers.worker.worker import Worker


class Workers(Streams):
    @cached_property
    def _crews(self) -> "WeakSet[Crew]":
        return WeakSet()

    def worker(self, graphs: Mapping[str, "Graph"], **options: Unpack["WorkerOptions"]) -> "Worker":
        """A worker that runs the named graphs, and recovers their runs."""
        from threadlog.producers.worker.worker import Worker  # Brings in LangGraph.

        worker = Worker(self.engine, self.checkpointer, self.stream, graphs, **options)
        self._crews.add(worker.crew)
        return worker

    async def aclose(self) -> None:
        """Hand this handle's unfinished runs over, then close."""
        try:
            await asyncio.gather(*(crew.shut_down(0) for crew in self._crews))
        finally:
            await super().aclose()
