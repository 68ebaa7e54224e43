"""The examples run, the links lead somewhere, and the generated parts are current."""

import re
import subprocess
import sys

import pytest

from tests.docs import generate
from tests.docs.run_page import BLOCK

ROOT = generate.DOCS.parent
PAGES = sorted([*ROOT.glob("*.md"), *generate.DOCS.glob("*.md")])


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name_of)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [sys.executable, "-m", "tests.docs.run_page", page]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    def exists(path, anchor):
        target = page.parent / path if path else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
        return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text())
    assert [link for link in links if not exists(*link)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in generate.DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", generate.PARTS, ids=name_of)
def test_generated_parts_are_current(page):
    assert page.read_text() == generate.current(page), "run python -m tests.docs.generate"
