"""DeerFlow's JSONL event files. A record's own ids and seq count, not its file's name or its place there."""

import codecs
import json
import os
from collections.abc import Callable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

from threadlog.importing.sources.records import SourceEvent, SourceUnreadable, event_from
from threadlog.importing.sources.scratch import Scratch
from threadlog.producers.lane import MAX_WRITE_BYTES
from threadlog.schemas.base import check_thread_id
from threadlog.schemas.errors import InvalidInput

SUFFIXES = (".jsonl", ".ndjson")

# Never a recursive search: the files that agents wrote lie under the same thread folders.
_LAYOUTS = (".deer-flow/threads/*/runs/", "threads/*/runs/", "*/runs/", "runs/", "")


def files_in(folder: Path) -> Iterator[Path] | None:
    """The folder may be any from the Gateway's working folder down to a thread's `runs`."""
    for layout in _LAYOUTS:
        # macOS leaves a `._` file of attributes beside each file that it copies.
        files = (path for path in folder.glob(f"{layout}*.jsonl") if not path.name.startswith("._"))
        if first := next(files, None):
            return chain([first], files)
    return None


class EventFiles:
    """Every line is checked and its place noted before anything is imported."""

    def __init__(self, scratch: Scratch, number: int) -> None:
        self._scratch, self._number = scratch, number

    def add(self, path: Path, on_invalid: Callable[[str], None]) -> None:
        sql = "INSERT OR IGNORE INTO files (path) VALUES (?) RETURNING number"
        for (file,) in self._scratch.run(sql, os.fsencode(path.resolve())):
            for number, (start, line) in enumerate(_lines(path), 1):
                if number == 1 and (form := _other_form(line)):
                    on_invalid(f"{path}: this file was left out: {form}")
                    break
                try:
                    if found := _parse(line):
                        place = (found[0], self._number, found[1].seq, file, start)
                        self._scratch.run("INSERT INTO lines VALUES (?, ?, ?, ?, ?)", *place)
                except InvalidInput as error:
                    fault = "invalid" if line.endswith(b"\n") else "torn or invalid"
                    on_invalid(f"{path}:{number}: this line is {fault}, and was left out: {error}")

    def events(self, thread_id: str) -> Iterator[SourceEvent]:
        sql = """SELECT path, start FROM lines JOIN files ON file = number
            WHERE thread_id = ? AND folder = ? ORDER BY seq, path, start"""
        for name, places in groupby(self._scratch.run(sql, thread_id, self._number), itemgetter(0)):
            with Path(os.fsdecode(name)).open("rb") as file:
                for _, start in places:
                    file.seek(start)
                    found = _parse(file.readline(MAX_WRITE_BYTES))
                    if found is None or found[0] != thread_id:
                        raise SourceUnreadable(f"{file.name} was rewritten; run the import again")
                    yield found[1]


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Read as bytes, so that only a line feed ends a line and a bad byte spoils only its own."""
    with path.open("rb") as file:
        start = 0
        while line := file.readline(MAX_WRITE_BYTES):
            yield start, line
            start += len(line)


def _other_form(first_line: bytes) -> str | None:
    """What is wrong with a whole file, of which nearly every line would otherwise be named."""
    if first_line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "it is UTF-16; save it as UTF-8"
    start = first_line.removeprefix(codecs.BOM_UTF8).strip()
    if start == b"[" or start.startswith(b"[{"):
        return "it is a JSON array; `jq -c '.[]'` makes it one record a line"
    if start == b"{":
        return "its records take several lines each; `jq -c .` makes it one record a line"
    return None


def _parse(line: bytes) -> tuple[str, SourceEvent] | None:
    """The thread id and the event, or None for a blank line."""
    try:
        if not (text := line.decode("utf-8-sig").strip()):
            return None
        record = json.loads(text)
    except UnicodeDecodeError:
        raise InvalidInput("it is not UTF-8") from None
    except json.JSONDecodeError as error:
        if text.startswith(("```", "//", "#")):
            raise InvalidInput("it is a comment or a code fence") from None
        if "}\r{" in text:
            raise InvalidInput("it holds several records, parted by CR where LF or CRLF belongs") from None
        raise InvalidInput(f"it is not JSON ({error.msg}: column {error.colno})") from None
    except (ValueError, RecursionError):
        raise InvalidInput("it nests too deeply or holds too long a number") from None
    if not isinstance(record, dict):
        raise InvalidInput("it is not a JSON object")
    return check_thread_id(record.get("thread_id")), event_from(record)
