"""Seeded text and events, shaped as DeerFlow journals them."""

import random
from datetime import UTC, datetime, timedelta
from typing import Any

_LETTERS = random.Random(0)
_WORDS = ["".join(_LETTERS.choices("etaoinshrdlcumwfgypbvk", k=_LETTERS.randint(2, 9))) for _ in range(5000)]
_PROSE = " ".join(_LETTERS.choices(_WORDS, [1 / rank for rank in range(1, 5001)], k=2_000_000))
_MODELS, _TOOLS = ("small", "medium", "large"), ("search", "fetch", "read_file", "write_file", "bash")
RECEIPT = {"presented": 0, "paths": [], "by_tool": {}}


def text(size: int, seed: int) -> str:
    """Made-up words with the frequencies of prose, so that it compresses as prose does."""
    start = seed * 2_654_435_761 % (len(_PROSE) - size)
    return _PROSE[start : start + size]


def message(thread_id: str, run_id: str, number: int, size: int | None = None) -> dict[str, Any]:
    """By turns a question, a model's reply, a tool's result and another reply, of 0.2 to 2 KB."""
    content: dict[str, Any] = {
        "id": f"m{number}",
        "content": text(size or 200 + number * 7919 % 1800, number),
    }
    metadata: dict[str, Any] = {"caller": "lead_agent"}
    if number % 4 == 0:
        event_type, content["type"] = "llm.human.input", "human"
    elif number % 4 == 2:
        event_type = "llm.tool.result"
        status = "error" if number % 50 == 2 else "success"
        content |= {
            "type": "tool",
            "name": _TOOLS[number % 5],
            "tool_call_id": f"c{number}",
            "status": status,
        }
        metadata["latency_ms"] = number % 900
    else:
        event_type = "llm.ai.response"
        content |= {"type": "ai", "response_metadata": {"model_name": _MODELS[number % 3]}}
        tokens_in, tokens_out = 500 + number % 4000, 20 + number % 400
        usage = {
            "input_tokens": tokens_in,
            "output_tokens": tokens_out,
            "total_tokens": tokens_in + tokens_out,
        }
        metadata |= {"usage": usage, "latency_ms": 300 + number % 3000}
    return {
        "thread_id": thread_id,
        "run_id": run_id,
        "event_type": event_type,
        "category": "message",
        "content": content,
        "metadata": metadata,
    }


def lease() -> str:
    return (datetime.now(UTC) + timedelta(seconds=600)).isoformat()


async def admit(runs: Any, thread_id: str, run_id: str) -> None:
    await runs.create_thread_operation_atomic(
        run_id, thread_id=thread_id, owner_worker_id="w1", lease_expires_at=lease(), user_id="u1"
    )


async def put_receipt(events: Any, thread_id: str, run_id: str) -> None:
    await events.put_if_absent(
        thread_id=thread_id, run_id=run_id, event_type="run.delivery", category="outputs", content=RECEIPT
    )
