"""Graphs for the worker's tests, and a worker process that can be stopped at a named point.

Run as `python -m tests.worker.app ADDRESS FOLDER POINT ACTION`. All that its nodes do outside the log
goes to FOLDER/trail, one word a line.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import threadlog
from threadlog.producers.worker import closing

LEASE_SECONDS = 2
QUESTION = {"messages": [("user", "go")]}
STOP_AT = None


def trail_of(folder):
    trail = Path(folder) / "trail"
    return trail.read_text().split() if trail.exists() else []


def mark(word):
    with (threadlog.current_run().output_dir.parent / "trail").open("a") as trail:
        print(word, file=trail)
    reach(word)


def reach(point):
    if point == STOP_AT:
        print(point, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    if f"wait:{point}" == STOP_AT:
        print(point, flush=True)
        sys.stdin.readline()


def reply(text, tags=(), **fields):
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    message = AIMessage(text, usage_metadata=usage, response_metadata={"model_name": "fake"}, **fields)
    return GenericFakeChatModel(messages=iter([message])).invoke("prompt", {"tags": list(tags)})


def refund(receipt, amount):
    mark(f"refund-{amount}")


@threadlog.effect(compensate=refund)
def charge(amount):
    mark(f"charge-{amount}")
    return {"charged": amount}


@threadlog.effect(safe_to_retry=True)
def upload():
    mark(f"key-{threadlog.effect_key()}")
    mark("upload")


def plan(state):
    mark("plan")
    return {"messages": [reply("planned")]}


def act(state):
    receipts = [charge(5), charge(6)]
    upload()
    mark("act")
    return {"messages": [AIMessage(str(receipts))]}


def report(state):
    run = threadlog.current_run()
    (run.output_dir / "report.md").write_text("All done")
    run.present("report.md")
    mark("report")
    return {"messages": [reply("reported")]}


def ask_twice(state):
    first = interrupt("first?")
    mark("answered")
    return {"messages": [AIMessage(f"{first} {interrupt('second?')}")]}


def sequence(*nodes, **options):
    return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)


GRAPHS = {
    "job": sequence(plan, act, report),
    "questions": sequence(plan, ask_twice),
    "approval": sequence(plan, report, interrupt_before=["report"]),
    "review": sequence(plan, report, interrupt_after=["plan"]),
}


def worker_for(log, folder, graphs=GRAPHS, **options):
    return log.worker(graphs, **{"outputs": folder, "grace_seconds": 0, **options})


def stop_around(owner, name):
    original = getattr(owner, name)

    async def wrapped(*arguments, **options):
        reach(f"before-{name}")
        result = await original(*arguments, **options)
        reach(f"after-{name}")
        return result

    setattr(owner, name, wrapped)


async def main(address, folder, action):
    for name in ("finalize", "write_receipt", "write_status"):
        stop_around(closing, name)
    async with threadlog.open(address) as log:
        stop_around(log.checkpointer, "aput")
        worker = worker_for(log, folder, lease_seconds=LEASE_SECONDS, worker_id=f"process-{os.getpid()}")
        try:
            if action == "recover":
                while not (recovered := await worker.recover()) and await log.runs.list_inflight():
                    await asyncio.sleep(0.05)
                print(len(recovered))
            elif action == "answer":
                await worker.run("questions", Command(resume="A"), thread_id="t1", run_id="r1")
            else:
                print((await worker.run(action, QUESTION, thread_id="t1", run_id="r1")).status)
        except threadlog.OwnershipLost:
            print("lost")


if __name__ == "__main__":
    STOP_AT = sys.argv[3]
    asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[4]))
