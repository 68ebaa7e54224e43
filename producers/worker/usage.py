"""A run's running totals of tokens and messages."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from threadlog.producers.rules.rows import COUNTERS
from threadlog.projections.state import Run
from threadlog.schemas.runs import UsageRecorded
from threadlog.schemas.values import dump_json, load_json

LEAD_AGENT = "lead_agent"
_PREVIEW_CHARS = 2000
_MAX_COUNT = 2**63 - 1


class Usage:
    """Starts from what the log holds, so that the totals stay right across a resume."""

    def __init__(self, run: Run) -> None:
        self._run_id = run.run_id
        self.counts: dict[str, int] = {name: getattr(run, name) for name in COUNTERS}
        self._by_model: dict[str, dict[str, int]] = load_json(run.token_usage_by_model)
        self._has_human_message = run.first_human_message is not None

    def add_message(self, message: BaseMessage, caller: str = LEAD_AGENT) -> UsageRecorded:
        """Count the message, and return the totals. The previews are short; the journal has the text."""
        self._add(self.counts, "message_count", 1)
        fields: dict[str, Any] = {"message_count": self.counts["message_count"]}
        preview = str(message.text).strip()[:_PREVIEW_CHARS] or None
        if isinstance(message, AIMessage):
            self._add_call(message, caller)
            fields = {**self.counts, "token_usage_by_model": dump_json(self._by_model)}
            fields["last_ai_message"] = preview if caller == LEAD_AGENT else None
        elif message.type == "human" and not self._has_human_message:
            self._has_human_message, fields["first_human_message"] = True, preview
        return UsageRecorded(run_id=self._run_id, **fields)

    def _add_call(self, message: AIMessage, caller: str) -> None:
        self._add(self.counts, "llm_call_count", 1)
        if not (usage := message.usage_metadata):
            return
        tokens_in, tokens_out = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
        total = usage.get("total_tokens") or tokens_in + tokens_out
        self._add(self.counts, "total_input_tokens", tokens_in)
        self._add(self.counts, "total_output_tokens", tokens_out)
        self._add(self.counts, "total_tokens", total)
        self._add(self.counts, f"{caller.partition(':')[0]}_tokens", total)
        model = self._by_model.setdefault(model_of(message), {})
        self._add(model, "input_tokens", tokens_in)
        self._add(model, "output_tokens", tokens_out)
        self._add(model, "total_tokens", total)
        if cached := (usage.get("input_token_details") or {}).get("cache_read"):
            self._add(model, "cache_read_tokens", cached)

    @staticmethod
    def _add(counts: dict[str, int], name: str, amount: int) -> None:
        counts[name] = min(counts.get(name, 0) + max(amount, 0), _MAX_COUNT)


def model_of(message: BaseMessage) -> str:
    details = message.response_metadata
    return str(details.get("model_name") or details.get("model") or "unknown")


def caller_of(tags: list[str] | None) -> str:
    """A model call is a subagent's or a middleware's when it carries the tag `subagent:name` or the like."""
    return next((tag for tag in tags or () if tag.startswith(("subagent:", "middleware:"))), LEAD_AGENT)
