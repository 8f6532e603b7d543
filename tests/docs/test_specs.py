"""Every spec in the manual is valid. A part of a spec is completed with a name and an arm.

One that names the reader's own files or code is left to the tests that run the examples.
"""

import re

import pytest

from sweeper.spec.document import parse_yaml
from sweeper.spec.resolve import resolve
from tests.docs.pages import DOCS, PAGES, ROOT, blocks, read, title

_REST_OF_A_SPEC = {"name": "example", "arms": {"cnn": {"model": "cnn"}}}
_READERS_OWN = re.compile(r"\b(path|weights): |train: \./|(?<![\w.])(?!torch)[\w.]+:[A-Za-z_]")

SPECS = [
    pytest.param(block.text, id=f"{title(page)}:{block.line}")
    for page in PAGES
    for block in blocks(page)
    if page.name != "architecture.md"  # Its spec is for its own trainer: see tests/trainers.
    if block.language == "yaml" and not _READERS_OWN.search(block.text)
]


@pytest.mark.parametrize("text", SPECS)
def test_a_spec_resolves(text):
    spec = _REST_OF_A_SPEC | parse_yaml(text.encode(), "the block")
    assert resolve(spec).name == spec["name"]


def test_the_readme_shows_the_tutorials_spec_and_verdict():
    shown = {block.language: block.text for block in reversed(blocks(ROOT / "README.md"))}
    tutorial = read(DOCS / "tutorial.md")
    assert shown["yaml"] in tutorial
    assert re.sub(r"(?m)^\$ .*\n", "", shown["console"]) in tutorial
