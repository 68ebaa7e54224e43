"""A journal entry's content in a few words, for people."""

from typing import Any

from threadlog.schemas.values import dump_json


def summary_of(content: Any) -> str:
    """A message's text and tool calls, a receipt's verdict, or else the JSON."""
    if not isinstance(content, dict):
        return content if isinstance(content, str) else dump_json(content)
    if "content" in content and "type" in content:
        calls = content.get("tool_calls")
        called = [f"{c.get('name')}({dump_json(c.get('args'))})" for c in _mappings(calls)]
        return " ".join(filter(None, [_text(content["content"]), *(f"calls {call}" for call in called)]))
    if "presented" in content and isinstance(paths := content.get("paths"), list):
        verdict = "satisfied" if content.get("satisfied", True) else "not satisfied"
        return f"{verdict}; presented {', '.join(map(str, paths)) or 'nothing'}"
    return dump_json(content) if content else ""


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return str(content)
    blocks = (block if isinstance(block, dict) else {"text": block} for block in content)
    return " ".join(str(block.get("text", f"[{block.get('type')}]")) for block in blocks)


def _mappings(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
