"""A LangChain callback handler that writes a run's journal, under DeerFlow's event types."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, LLMResult
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from threadlog.producers.worker.context import RunScope
from threadlog.producers.worker.usage import LEAD_AGENT, Usage, caller_of, model_of
from threadlog.schemas.base import Event
from threadlog.schemas.errors import InvalidInput

_MESSAGE_EVENT_TYPES = {"human": "llm.human.input", "ai": "llm.ai.response", "tool": "llm.tool.result"}


class Journal(BaseCallbackHandler):
    # Inline, so that an entry is queued before its node returns, and so before the next checkpoint.
    run_inline = True
    raise_error = True

    def __init__(self, scope: RunScope, unanswered_calls: Iterable[str] = ()) -> None:
        self._scope = scope
        self._usage = Usage(scope.run)
        self._started: dict[UUID, tuple[float, str | None]] = {}
        self._unanswered = set(unanswered_calls)

    def opening(self, graph_input: Any) -> list[Event]:
        """The run's first entries, which land together with its start."""
        run = self._scope.run
        metadata = {"caller": LEAD_AGENT, **self._scope.context.metadata}
        events = [self._scope.entry("run.start", "trace", {"chain": run.assistant_id}, metadata)]
        if isinstance(graph_input, Command) and graph_input.resume is not None:
            events.append(self._scope.entry("run.answer", "trace", graph_input.resume))
        for message in _messages_in(graph_input):
            if message.type == "human":
                events += self._message(message, {"caller": LEAD_AGENT})
        return events

    def _message(self, message: BaseMessage, metadata: Mapping[str, Any]) -> list[Event]:
        entry = self._scope.entry(_MESSAGE_EVENT_TYPES[message.type], "message", message, metadata)
        return [entry, self._usage.add_message(message, metadata.get("caller", LEAD_AGENT))]

    def _elapsed(self, run_id: UUID) -> dict[str, Any]:
        started_at, tool = self._started.pop(run_id, (None, None))
        latency = {"latency_ms": None if started_at is None else int((time.monotonic() - started_at) * 1000)}
        return latency if tool is None else {**latency, "tool": tool}

    def on_chain_start(
        self,
        serialized: Any,
        inputs: Any,
        *,
        tags: list[str] | None = None,
        metadata: Any = None,
        **kwargs: Any,
    ) -> None:
        if metadata and any(tag.startswith("graph:step:") for tag in tags or ()):
            self._scope.ledgers.pop(
                metadata.get("langgraph_checkpoint_ns"), None
            )  # A new attempt of the node.

    def on_chain_end(self, outputs: Any, **kwargs: Any) -> None:
        """A node may answer a tool call itself, as when it turns a tool's exception into a message."""
        if self._unanswered:
            for message in _tool_messages_in(outputs):
                if message.tool_call_id in self._unanswered:
                    self._tool_result(message, {"tool": message.name})

    def on_llm_start(self, serialized: Any, prompts: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._started[run_id] = (time.monotonic(), None)

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._started[run_id] = (time.monotonic(), None)

    def on_llm_end(
        self, response: LLMResult, *, run_id: UUID, tags: list[str] | None = None, **kwargs: Any
    ) -> None:
        elapsed = self._elapsed(run_id)
        # Each of several candidates repeats the call's usage, and the graph gets only the first.
        for generation in (candidates[0] for candidates in response.generations if candidates):
            reply = (
                generation.message if isinstance(generation, ChatGeneration) else AIMessage(generation.text)
            )
            message = reply if type(reply) is AIMessage else AIMessage(**reply.model_dump(exclude={"type"}))
            with self._scope.lock:
                self._unanswered.update(call["id"] for call in message.tool_calls if call["id"])
                metadata = {
                    "caller": caller_of(tags),
                    "model": model_of(message),
                    "usage": message.usage_metadata or {},
                    "llm_call_index": self._usage.counts["llm_call_count"] + 1,
                    **elapsed,
                }
                self._scope.record(self._message(message, metadata))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._failure("llm.error", error, run_id)

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        self._started[run_id] = (time.monotonic(), (serialized or {}).get("name") or kwargs.get("name"))

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        elapsed = self._elapsed(run_id)
        messages = list(_tool_messages_in(output))
        for message in messages:
            self._tool_result(message, elapsed)
        if not messages:  # Code called the tool directly, so its result is no part of the conversation.
            self._scope.record([self._scope.entry("tool.result", "trace", output, elapsed)])
        if isinstance(output, Command) and isinstance(output.update, dict):
            for path in output.update.get("artifacts") or ():
                with suppress(InvalidInput, TypeError):  # Not every artifact is a file of the output folder.
                    self._scope.context.present(path, tool=elapsed.get("tool", ""))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._failure("tool.error", error, run_id)

    def _tool_result(self, message: ToolMessage, metadata: Mapping[str, Any]) -> None:
        with self._scope.lock:
            self._unanswered.discard(message.tool_call_id)
            self._scope.record(self._message(message, metadata))

    def _failure(self, event_type: str, error: BaseException, run_id: UUID) -> None:
        metadata = {"error_type": type(error).__name__, **self._elapsed(run_id)}
        if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            self._scope.record([self._scope.entry(event_type, "trace", str(error), metadata)])


def _listed_messages(value: Any) -> Any:
    update = value.update if isinstance(value, Command) else value
    return update.get("messages") if isinstance(update, Mapping) else getattr(update, "messages", None)


def _messages_in(graph_input: Any) -> list[BaseMessage]:
    listed = _listed_messages(graph_input)
    try:
        return convert_to_messages(listed if isinstance(listed, list) else [listed]) if listed else []
    except (ValueError, NotImplementedError, KeyError, TypeError):
        return []  # The graph's `messages` are not chat messages.


def _tool_messages_in(output: Any) -> Iterator[ToolMessage]:
    for item in output if isinstance(output, list) else [output]:
        listed = _listed_messages(item) or item
        yield from (
            m for m in (listed if isinstance(listed, list) else [listed]) if isinstance(m, ToolMessage)
        )


def open_tool_calls(state: Any) -> list[str]:
    """Ids of the calls that the last AI message in a graph's state made."""
    listed = _listed_messages(state)
    last = listed[-1] if isinstance(listed, list) and listed else None
    return [call["id"] for call in last.tool_calls if call["id"]] if isinstance(last, AIMessage) else []
