"""The questions that are put to a stored log, with the answers as plain JSON."""

import json
import lzma
from pathlib import Path

from pydantic_core import to_jsonable_python

from tests.support import all_tables

FOLDER = Path(__file__).parent


def log_file(format_version):
    return FOLDER / f"format-{format_version}.sqlite.xz"


def answers_file(format_version):
    return FOLDER / f"format-{format_version}.json.xz"


def stored_answers(format_version):
    return json.loads(lzma.decompress(answers_file(format_version).read_bytes()))


async def answers_of(log):
    tables = await all_tables(log)
    threads = {
        thread_id: {
            "runs": await log.runs.list_by_thread(thread_id),
            "events": await log.events.list_by_thread(thread_id),
            "state": await log.state(thread_id),
            "checkpoints": [
                saved._asdict()
                async for saved in log.checkpointer.alist({"configurable": {"thread_id": thread_id}})
            ],
        }
        for thread_id in {row["thread_id"] for row in tables["facts"]}
    }
    return to_jsonable_python({"tables": tables, "threads": threads}, bytes_mode="base64")


def cut_to(expected, found):
    """`found` without the fields that `expected` lacks, since a later release may add some."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {name: cut_to(expected[name], value) for name, value in found.items() if name in expected}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(cut_to, expected, found))
    return found
