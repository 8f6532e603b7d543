"""The rules of the code's layout that import-linter can't hold."""

import ast
import re
from collections import Counter

import pytest

from tests.support import ROOT

SOURCES = sorted((ROOT / "sweeper").rglob("*.py"))


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


@pytest.mark.parametrize("folder", sorted({path.parent for path in SOURCES}), ids=lambda f: f.name)
def test_each_package_says_what_it_is_for(folder):
    assert ast.get_docstring(parse(folder / "__init__.py"))


def test_no_two_modules_share_a_name():
    assert not repeated((path.parent if path.stem == "__init__" else path).stem for path in SOURCES)


def test_no_two_classes_share_a_name():
    definitions = (node for path in SOURCES for node in parse(path).body)
    assert not repeated(node.name for node in definitions if isinstance(node, ast.ClassDef))


def test_rays_private_names_are_in_one_file():
    private = re.compile(r"\bray\._|temporary_state|_do_request")
    users = [path.name for path in SOURCES if private.search(path.read_text(encoding="utf-8"))]
    assert users == ["internals.py"]
