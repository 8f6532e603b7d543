"""The manual's pages, and the blocks of code in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str
    line: int

    @property
    def file(self):
        """The name that a first line such as `# my_models.py` gives."""
        named = re.match(r"# ([\w./-]+\.\w+)\n", self.text)
        return named and named[1]


def read(page):
    return page.read_text(encoding="utf-8")


def title(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    text = read(page)
    return [
        Block(found[1], found[2], text.count("\n", 0, found.start()) + 1)
        for found in _FENCED.finditer(text)
    ]


def prose(page):
    return _FENCED.sub("", read(page))


def save(block, folder):
    path = folder / block.file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(block.text, encoding="utf-8")
