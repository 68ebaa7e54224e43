"""`log.events` as DeerFlow's RunEventStore."""

from collections.abc import Iterable, Mapping
from typing import Any

from threadlog.deerflow.forwarding import for_user
from threadlog.deerflow.host import Contract
from threadlog.handle import ThreadLog
from threadlog.producers.rules.rows import Row
from threadlog.schemas.errors import Refusal
from threadlog.schemas.journal import RECEIPT_EVENT_TYPE
from threadlog.schemas.values import dump_json


class GatewayEvents:
    def __init__(self, log: ThreadLog, contract: Contract, max_trace_bytes: int | None = None) -> None:
        self._store, self._contract, self._max_trace_bytes = log.events, contract, max_trace_bytes
        self.unsent_receipts: dict[str, dict[str, Any]] = {}
        """By run, a receipt whose write failed. The run store takes it when the run's status comes."""

    list_messages = for_user("list_messages")
    list_messages_by_run = for_user("list_messages_by_run")
    list_events = for_user("list_events")
    count_messages = for_user("count_messages")
    get_message_seqs = for_user("get_message_seqs")
    find_latest_ai_message_run_ids = for_user("find_latest_ai_message_run_ids")
    get_last_visible_ai_seq_by_run = for_user("get_last_visible_ai_seq_by_run")
    delete_by_thread = for_user("delete_by_thread")
    delete_by_run = for_user("delete_by_run")

    async def put(self, **event: Any) -> Row:
        return await self._store.put(**self._translated(event))

    async def put_batch(self, events: Iterable[Mapping[str, Any]]) -> list[Row]:
        return await self._store.put_batch(map(self._translated, events))

    async def put_if_absent(self, **event: Any) -> tuple[Row, bool]:
        try:
            return await self._store.put_if_absent(**self._translated(event))
        except Exception as error:
            if event.get("event_type") == RECEIPT_EVENT_TYPE and not isinstance(error, Refusal):
                self.unsent_receipts[event["run_id"]] = event
            raise

    def _translated(self, event: Mapping[str, Any]) -> dict[str, Any]:
        """With no current user, as in the sweep at start-up, the log gives the event to its run's owner."""
        fields = {"user_id": self._contract.user_if_any(), **event}
        if self._max_trace_bytes is None or fields.get("category", "trace") != "trace":
            return fields
        content = fields.get("content", "")
        encoded = (content if isinstance(content, str) else dump_json(content)).encode(errors="replace")
        if len(encoded) <= self._max_trace_bytes:
            return fields
        marks = {"content_truncated": True, "original_byte_length": len(encoded)}
        kept = encoded[: self._max_trace_bytes].decode(errors="ignore")
        return fields | {"content": kept, "metadata": {**(fields.get("metadata") or {}), **marks}}
