"""The manual's signatures, commands and paths are those of the code."""

import ast
import inspect
import re
import tomllib

import pytest
import typer.main

import sweeper
from sweeper.cli import build_app
from tests.docs.pages import DOCS, PAGES, ROOT, blocks, prose, read, title

REFERENCE = DOCS / "python.md"
COMMANDS = typer.main.get_command(build_app()).commands


def public_callables():
    """By the name that the reference gives them. Only `Cluster` is for users to construct."""
    found = {"sweeper.Cluster": sweeper.Cluster}
    for name in sweeper.__all__:
        exported = getattr(sweeper, name)
        if inspect.isfunction(exported):
            found[f"sweeper.{name}"] = exported
        else:
            methods = inspect.getmembers(exported, inspect.isfunction)
            found |= {f"{name}.{key}": each for key, each in methods if not key.startswith("_")}
    return found


def without_types(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain))


def as_parsed(signature):
    return ast.unparse(ast.parse(f"def f{signature}: ...").body[0].args)


def test_the_reference_gives_every_public_signature():
    """A block of signatures is one that imports nothing."""
    code = "".join(block.text for block in blocks(REFERENCE) if "import " not in block.text)
    written = re.findall(r"^(\w+\.\w+)(\(.*?\))$", code, re.MULTILINE | re.DOTALL)
    assert {name: as_parsed(signature) for name, signature in written} == {
        name: as_parsed(without_types(each)) for name, each in public_callables().items()
    }


def test_every_command_is_listed():
    assert set(re.findall(r"`sweeper ([a-z]+)", prose(DOCS / "commands.md"))) == set(COMMANDS)


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_each_command_and_flag_exists(page):
    for name, rest in re.findall(r"(?:^|`|\$ )sweeper ([a-z]+)([^`#|\n]*)", read(page), re.M):
        options = COMMANDS[name].params
        flags = {flag for each in options for flag in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= {*flags, "--help"}, name


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_each_path_in_the_repository_exists(page):
    paths = re.findall(r"`((?:sweeper|tests|benchmarks|docs|jobs)/[\w./-]*)`", prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_architecture_lists_the_packages_in_the_order_of_their_imports():
    settings = tomllib.loads(read(ROOT / "pyproject.toml"))
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    table = read(DOCS / "architecture.md").partition("## The packages")[2].partition("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    names = [name for layer in reversed(layers) for name in layer.strip("()").split(" | ")]
    assert [*re.findall(r"`(\w+)", cells), "__main__"] == names
