"""The graph whose runs are in the stored log. The tests carry its unfinished ones on."""

import asyncio

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

import threadlog


def order_graph(charges, *, stalls=False):
    """Charges for an order and confirms it. Each charge that really happens is added to `charges`."""

    @threadlog.effect
    def charge(amount):
        charges.append(amount)
        return f"charged {amount}"

    def plan(state):
        usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        reply = AIMessage("planned", usage_metadata=usage, response_metadata={"model_name": "fake"})
        return {"messages": [GenericFakeChatModel(messages=iter([reply])).invoke("plan")]}

    async def confirm(state):
        receipt, run = charge(5), threadlog.current_run()
        if stalls:
            await asyncio.Event().wait()
        if state["messages"][0].content == "ask first":
            receipt += f", {interrupt('confirm?')}"
        if state["messages"][-2].content == "with an invoice":
            (run.output_dir / "invoice.txt").write_text(receipt)
            run.present("invoice.txt")
        return {"messages": [AIMessage(receipt)]}

    builder = StateGraph(MessagesState).add_sequence([plan, confirm])
    return {"order": builder.add_edge(START, "plan").compile()}
