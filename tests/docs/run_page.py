"""python -m tests.docs.run_page PAGE runs the page's Python blocks in order, as one program."""

import ast
import asyncio
import inspect
import re
import sys
import types
from pathlib import Path

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run(page):
    text, loop = page.read_text(), asyncio.new_event_loop()
    sys.modules["__main__"] = program = types.ModuleType("__main__")
    for block in BLOCK.finditer(text):
        at_its_line = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        code = compile(at_its_line, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(result := eval(code, vars(program))):
            loop.run_until_complete(result)


if __name__ == "__main__":
    run(Path(sys.argv[1]))
