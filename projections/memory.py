"""How much memory each DuckDB file of this process may use.

DuckDB fills whatever it is given with cached blocks, so the limit starts low. It cannot spill one very
long value, and the log keeps that value for good, so the limit doubles when work runs out of it.
"""

import logging
import re
from collections.abc import Callable
from typing import TypeVar

import duckdb

T = TypeVar("T")

MAX_MEGABYTES = 2048

megabytes = 256

# A commit or a checkpoint that runs out reports it under another type.
_RAN_OUT = re.compile(r"Out of Memory|(failed to|could not) (allocate|pin) (data|block)")

logger = logging.getLogger("threadlog")


def grew_after(error: BaseException) -> bool:
    """Raise the limit if that is what `error` calls for and there is room. The work may then be retried."""
    global megabytes
    if megabytes >= MAX_MEGABYTES or not _ran_out(error):
        return False
    megabytes = min(2 * megabytes, MAX_MEGABYTES)
    logger.info("DuckDB ran out of memory, and may now use %d MB", megabytes)
    return True


def with_enough(work: Callable[[], T]) -> T:
    while True:
        try:
            return work()
        except Exception as error:
            if not grew_after(error):
                raise


def _ran_out(error: BaseException | None) -> bool:
    if isinstance(error, duckdb.Error):
        return _RAN_OUT.search(str(error)) is not None
    return error is not None and _ran_out(error.__cause__)
