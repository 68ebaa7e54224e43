"""A handle's call to import from other stores."""

import os
from functools import partial
from typing import TYPE_CHECKING

from threadlog.handle.core import Core
from threadlog.projections.progress import Progress
from threadlog.projections.waiting import off_loop
from threadlog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from threadlog.importing.report import ImportReport


class Imports(Core):
    async def import_from(
        self,
        *sources: str | os.PathLike[str],
        schema: str | None = None,
        owner: str | None = None,
        progress: Progress | None = None,
    ) -> "ImportReport":
        """Add what the log lacks of the sources, then compare the two. Check the report's `ok`.

        Args:
            sources: SQLite files, PostgreSQL addresses, and DeerFlow's JSONL folders or files.
            schema: The PostgreSQL schema that holds the tables, if it is not on the search path.
            owner: The user id for events whose owner no source names.
            progress: Gets the steps done and their total, two for each thread.
        """
        from threadlog.importing.importer import Importer  # Brings in LangGraph.

        if not sources:
            raise InvalidInput("name at least one source to import")
        importer = Importer(self, self._serde, owner)
        try:
            return await off_loop(None, partial(importer.run, sources, schema, progress or _ignore))
        finally:
            importer.stop()


def _ignore(done: int, total: int) -> None:
    pass
