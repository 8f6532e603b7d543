"""A spec as plain data, from a file, a shipped name or a dict, within limits of size."""

import io
import json
import os
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from sweeper.errors import InputError, suggest

MAX_BYTES = 100_000
MAX_DEPTH = 16
MAX_VALUES = 20_000

Source = str | os.PathLike[str] | Mapping[str, Any]


def shipped_specs() -> dict[str, Path]:
    folder = Path(str(files("sweeper.search_spaces")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_spec(source: Source, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """The spec's contents after `KEY=VALUE` overrides. Nothing is validated but its shape."""
    if isinstance(source, Mapping):
        origin, text = "the spec", _as_json(source)
    else:
        path = Path(source).expanduser()
        if not path.is_file():
            shipped = shipped_specs()
            if str(source) not in shipped:
                hint = suggest(path.stem, shipped)
                raise InputError(f"{str(source)!r} is neither a file nor a shipped sweep. {hint}")
            path = shipped[str(source)]
        origin = str(path)
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{origin}: {error.strerror}.") from None
    spec = parse_yaml(text, origin)
    if not isinstance(spec, dict):
        raise InputError(f"{origin}: a spec is a mapping with the keys 'name' and 'arms'.")
    for override in overrides:
        _override(spec, override)
    return spec


def parse_yaml(text: bytes, origin: str) -> Any:
    if len(text) > MAX_BYTES:
        raise InputError(f"{origin}: a spec may have at most {MAX_BYTES:,} bytes.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        # Text pasted from a web page has no-break spaces, which YAML reads as letters.
        root = yaml.compose(text.replace("\N{NO-BREAK SPACE}".encode(), b" "))
        if root is None:
            return None
        _count_values(root, [], MAX_VALUES)
        # The round trip unshares aliases, so that an override changes one place only.
        return json.loads(json.dumps(yaml.constructor.construct_document(root)))
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{origin}: nested more than {MAX_DEPTH} levels deep.") from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        hint = " Indent with spaces." if "'\\t'" in error.problem else ""
        raise InputError(f"{origin}, line {line}: {error.problem}.{hint}") from None
    except YAMLError as error:
        raise InputError(f"{origin}: {str(error).splitlines()[0]}. Save it as UTF-8.") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin}: {error}.") from None


def parse_assignment(assignment: str, flag: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals or not all(key.strip().split(".")):
        raise InputError(f"{flag} {assignment!r}: write KEY=VALUE.")
    return key.strip(), parse_yaml(text.encode(), f"{flag} {assignment}")


def to_yaml(spec: Mapping[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.dump(json.loads(json.dumps(spec)), text)
    return text.getvalue()


class _Constructor(SafeConstructor):
    """A name such as 2026-01-31 is text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _as_json(spec: Mapping[str, Any]) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, range):
            return list(value)
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    try:
        return json.dumps(spec, default=plain, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"A spec holds numbers, text, lists and dicts only: {error}.") from None


def _count_values(node: Node, path: list[str], allowance: int) -> int:
    """What is left of `allowance` once aliases are expanded. Also refuses repeated keys."""
    where = ".".join(path[:4])
    if len(path) > MAX_DEPTH:
        raise InputError(f"{where}: nested more than {MAX_DEPTH} levels deep.")
    if allowance <= 0:
        raise InputError(f"{where}: a spec may expand to at most {MAX_VALUES:,} values.")
    allowance -= 1
    if isinstance(node, SequenceNode):
        for position, item in enumerate(node.value):
            allowance = _count_values(item, [*path, str(position)], allowance)
    elif isinstance(node, MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key.value, str):
                raise InputError(f"{where}: the key on line {line} is not a plain name.")
            if key.value in lines:
                raise InputError(
                    f"{'.'.join([*path, key.value])}: this key is repeated, on lines "
                    f"{lines[key.value]} and {line}. Keep one."
                )
            lines[key.value] = line
            allowance = _count_values(value, [*path, key.value], allowance)
    return allowance


def _override(spec: dict[str, Any], override: str) -> None:
    key, value = parse_assignment(override, "--set")
    place = spec
    # An arm's name may itself hold a dot.
    while "." in key and key not in place:
        group = next((name for name in place if key.startswith(f"{name}.")), key.split(".")[0])
        if not isinstance(place.get(group), dict):
            place[group] = {}
        place, key = place[group], key.removeprefix(f"{group}.")
    place[key] = value
