"""A tool-calling agent that writes a report, mails it and presents it."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import threadlog

_REPORT = "# Quarterly report\n\nRevenue grew 12%, and churn fell to 2.1%.\n"
_SCRIPT: list[tuple[str, dict[str, Any]]] = [
    ("write_file", {"name": "report.md", "text": _REPORT}),
    ("send_mail", {"subject": "The quarterly report is ready"}),
    ("present_files", {"filepaths": ["report.md"]}),
]


class ScriptedModel(BaseChatModel):
    """Makes the script's next tool call, going by the tool results since the last question."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        question = max(place for place, message in enumerate(messages) if message.type == "human")
        step = sum(message.type == "tool" for message in messages[question:])
        calls = [
            {"name": name, "args": args, "id": f"call-{len(messages)}"}
            for name, args in _SCRIPT[step : step + 1]
        ]
        text = "" if calls else "The report is written, mailed and attached."
        tokens_in, tokens_out = _tokens([message.content for message in messages]), _tokens([text, *calls])
        reply = AIMessage(
            text,
            tool_calls=calls,
            response_metadata={"model_name": "scripted"},
            usage_metadata={
                "input_tokens": tokens_in,
                "output_tokens": tokens_out,
                "total_tokens": tokens_in + tokens_out,
            },
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _tokens(parts: Sequence[object]) -> int:
    return sum(len(str(part)) for part in parts) // 4


@tool
def write_file(name: str, text: str) -> str:
    """Write a file to the output folder."""
    (threadlog.current_run().output_dir / name).write_text(text)
    return f"Wrote {name}"


def outbox_of(output_dir: Path) -> Path:
    """Stands for a mail server: one line per mail sent."""
    return output_dir.with_suffix(".outbox")


def build_agent(*, stall_after_mail: bool = False) -> Any:
    """With `stall_after_mail` it hangs between sending the mail and saving that step, to be killed there."""

    @threadlog.effect(name="demo.deliver_mail")
    def deliver_mail(subject: str) -> str:
        with outbox_of(threadlog.current_run().output_dir).open("a") as outbox:
            outbox.write(f"{subject}\n")
        return f"Sent as {threadlog.effect_key()[:8]}"

    @tool
    def send_mail(subject: str) -> str:
        """Tell the team by mail."""
        confirmation = deliver_mail(subject)
        if stall_after_mail:
            print("mailed", flush=True)
            time.sleep(60)
        return confirmation

    model = ScriptedModel()
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode([write_file, send_mail, threadlog.present_files]))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge(
        "tools", "model"
    )
    return builder.compile()
