"""What a worker needs to know of a compiled graph and its stored state."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from threadlog.producers.checkpoints.decoding import state_of
from threadlog.producers.checkpoints.history import delta_channels
from threadlog.producers.checkpoints.saver import Checkpointer
from threadlog.producers.rules.checkpoints import locate
from threadlog.schemas.errors import CheckpointModeMismatch, InvalidInput, LimitExceeded
from threadlog.schemas.redaction import is_credential, is_credential_pair, redacted_text
from threadlog.schemas.values import MAX_JSON_DEPTH, dump_json

Graph = Pregel[Any, Any, Any, Any]

_LASTING_CONFIG = ("configurable", "metadata", "tags", "recursion_limit", "max_concurrency", "run_name")


def bound_to(checkpointer: Checkpointer, name: str, graph: Graph) -> Graph:
    """The graph, saving to this log. One that was compiled with no checkpointer is given it."""
    if not isinstance(graph, Pregel):
        raise InvalidInput(f"{name!r} is not a compiled graph")
    if graph.checkpointer is None:
        return graph.copy({"checkpointer": checkpointer})
    if getattr(graph.checkpointer, "store", None) is not checkpointer.store:
        raise InvalidInput(f"graph {name!r} must be compiled with this log's checkpointer, or with none")
    return graph


def leave_parent_graph() -> None:
    var_child_runnable_config.set(None)


def thread_config(thread_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id}}


def lasting_config(config: Mapping[str, Any] | None) -> str:
    """The part of a config that the log keeps: plain data, without credentials."""
    kept = {name: value for name, value in (config or {}).items() if name in _LASTING_CONFIG}
    return dump_json(_lasting(kept, 0))


def _lasting(value: Any, depth: int) -> Any:
    if depth > MAX_JSON_DEPTH:
        raise LimitExceeded(f"the config contains itself or nests deeper than {MAX_JSON_DEPTH} levels")
    if isinstance(value, dict):
        return {
            name: _lasting(item, depth + 1)
            for name, item in value.items()
            if _may_last(item) and not is_credential(str(name), item)
        }
    if isinstance(value, list | tuple):
        return [
            _lasting(item, depth + 1) for item in value if _may_last(item) and not is_credential_pair(item)
        ]
    return redacted_text(value) if isinstance(value, str) else value


def _may_last(value: object) -> bool:
    """A redacted key or URL would be of no use, and would hide the one in the next worker's own config."""
    if isinstance(value, str):
        without = redacted_text(value)
        return without == value or " " in without
    return value is None or isinstance(value, int | float | dict | list | tuple)


async def require_same_mode(checkpointer: Checkpointer, graph: Graph, thread_id: str) -> None:
    """A delta channel can start from a full value, but a plain channel would see nothing of a delta one."""
    as_delta = await delta_channels(checkpointer.store, checkpointer.serializer, thread_id)
    lost = [
        name
        for name in as_delta
        if name in graph.channels and not isinstance(graph.channels[name], DeltaChannel)
    ]
    if lost:
        raise CheckpointModeMismatch(
            f"thread {thread_id} keeps {', '.join(lost)} as a DeltaChannel and this graph does not, "
            "so running it would lose that state"
        )


async def is_at_breakpoint(graph: Graph, state: StateSnapshot) -> bool:
    """Running the graph with no input would pass it without the person that it waits for."""
    if _names(graph.interrupt_before_nodes, state):
        return True
    if graph.interrupt_after_nodes and state.parent_config:
        return _names(graph.interrupt_after_nodes, await graph.aget_state(state.parent_config))
    return False


def _names(breakpoints: Any, state: StateSnapshot) -> bool:
    nodes = {task.name for task in state.tasks if not task.name.startswith("__")}
    return bool(nodes if breakpoints == "*" else nodes.intersection(breakpoints))


async def was_interrupted_after(checkpointer: Checkpointer, thread_id: str, seq: int) -> bool:
    """Whether a task of the latest checkpoint has raised an interrupt since `seq`."""
    reads = checkpointer.store.engine.reads
    latest = await reads.thread(thread_id, lambda thread: locate(thread.checkpoints, "", None), "checkpoints")
    facts = await reads.facts(
        thread_id, [later for later in latest.write_seqs if later > seq] if latest else []
    )
    return any(value.channel == INTERRUPT for fact in facts for value in state_of(fact).values)
