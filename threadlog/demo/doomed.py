"""The worker that the demo kills. Its arguments are the output folder and a thread id."""

import asyncio
import os
import sys

import threadlog
from threadlog.demo.agent import build_agent

QUESTION = {"messages": [("user", "Write the quarterly report and tell the team.")]}
LEASE_SECONDS = 2


async def main(outputs: str, thread_id: str) -> None:
    async with threadlog.open(os.environ["THREADLOG_URL"]) as log:
        graphs = {"reporter": build_agent(stall_after_mail=True)}
        worker = log.worker(graphs, outputs=outputs, lease_seconds=LEASE_SECONDS, worker_id="doomed")
        await worker.run("reporter", QUESTION, thread_id=thread_id)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
