"""A custom projection to copy. Try it with `threadlog project threadlog.examples:presented`."""

from threadlog import Fact, Projection, Tables
from threadlog.schemas.journal import DeliveryRecorded


def add_files(fact: Fact, tables: Tables) -> None:
    if isinstance(receipt := fact.event, DeliveryRecorded):
        for path in receipt.presented:
            tables.insert("files", thread_id=fact.thread_id, seq=fact.seq, user_id=receipt.user_id, path=path)


presented = Projection(
    "presented",
    tables=r"""
        CREATE TABLE files (thread_id VARCHAR, seq BIGINT, user_id VARCHAR, path VARCHAR);
        CREATE VIEW by_type AS
        SELECT lower(regexp_extract(path, '\.(\w+)$', 1)) AS type, count(*) AS files FROM files GROUP BY ALL;
    """,
    handler=add_files,
    kinds=["delivery.recorded"],
)
