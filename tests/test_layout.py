"""The rules of the code's layout that import-linter can't hold."""

import ast
import re

import pytest

from tests.support import ROOT

SOURCES = sorted((ROOT / "sweeper").rglob("*.py"))


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("folder", sorted({path.parent for path in SOURCES}), ids=lambda f: f.name)
def test_each_package_says_what_it_is_for(folder):
    assert ast.get_docstring(parse(folder / "__init__.py"))


def test_rays_private_names_are_in_one_file():
    private = re.compile(r"\bray\._|temporary_state|_do_request")
    users = [path.name for path in SOURCES if private.search(path.read_text(encoding="utf-8"))]
    assert users == ["internals.py"]
