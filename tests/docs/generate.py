"""python -m tests.docs.generate rewrites the parts of the docs that come from the code."""

import inspect
import re
from pathlib import Path

import click

from threadlog.cli import cli
from threadlog.schemas.events import EVENT_TYPES

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = re.compile(r"(?<=<!-- python -m tests.docs.generate -->\n).*?(?=<!-- end -->)", re.DOTALL)


def commands():
    root = click.Context(cli, info_name="threadlog", terminal_width=100, **cli.context_settings)
    sections = []
    for name in cli.list_commands(root):
        command = cli.get_command(root, name)
        usage = command.get_help(click.Context(command, root, info_name=name))
        sections.append(f"## {name}\n\n```text\n{usage}\n```\n")
    return "\n".join(sections)


def events():
    lines = ["| Kind | Schema | Role | Meaning | Fields |", "|---|---|---|---|---|"]
    for model in EVENT_TYPES:
        meaning = inspect.getdoc(model).split("\n\n")[0].replace("\n", " ")
        fields = ", ".join(f"`{name}`" for name in model.model_fields)
        lines.append(f"| `{model.kind}` | `{model.__name__}` | {model.role} | {meaning} | {fields} |")
    return "\n".join(lines) + "\n"


PARTS = {DOCS / "commands.md": commands, DOCS / "events.md": events}


def current(page):
    text, count = GENERATED.subn(lambda _: PARTS[page](), page.read_text())
    assert count == 1
    return text


if __name__ == "__main__":
    for page in PARTS:
        page.write_text(current(page))
