"""A spec as plain data, from a file, a shipped name or a dict, within limits of size."""

import copy
import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from sweeper.errors import InputError, suggest
from sweeper.trainer import all_trainers
from sweeper.user_code.importing import refuse_while_importing
from sweeper.user_code.references import with_references

MAX_BYTES = 100_000
MAX_DEPTH = 16
MAX_VALUES = 20_000

Source = str | os.PathLike[str] | Mapping[str, Any]


def shipped_specs() -> dict[str, Path]:
    folder = Path(str(files("sweeper.search_spaces")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


class Written(NamedTuple):
    """A spec as the user gave it."""

    spec: dict[str, Any]
    """With the overrides applied."""
    overrides: Sequence[str] = ()
    shipped: str | None = None
    """The name of the shipped sweep, if that is what was asked for."""


def read_spec(source: Source, overrides: Iterable[str] = ()) -> dict[str, Any]:
    return read_written(source, overrides).spec


def read_written(source: Source, overrides: Iterable[str] = ()) -> Written:
    """The spec's contents after `KEY=VALUE` overrides. Nothing is validated but its shape."""
    refuse_while_importing("it starts a sweep")
    overrides, shipped_name = list(overrides), None
    if isinstance(source, Mapping):
        origin, text = "the spec", _as_json(source)
    else:
        path = Path(source).expanduser()
        if not path.is_file():
            shipped = shipped_specs()
            if str(source) not in shipped:
                hint = suggest(path.stem, shipped)
                raise InputError(f"{str(source)!r} is neither a file nor a shipped sweep. {hint}")
            shipped_name, path = str(source), shipped[str(source)]
        origin = str(path)
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{origin}: {error.strerror}.") from None
    spec = parse_yaml(text, origin)
    if not isinstance(spec, dict):
        raise InputError(f"{origin}: a spec is a mapping with the keys 'name' and 'arms'.")
    return Written(overridden(spec, overrides), overrides, shipped_name)


def overridden(spec: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    spec = copy.deepcopy(spec)
    assignments = [parse_assignment(override, "--set") for override in overrides]
    bodies = list(arms.values()) if isinstance(arms := spec.get("arms"), dict) else []
    for key, value in assignments.copy():
        # Where every arm has a value of its own, those are the values that the user means.
        if key.startswith("training.") and all(_gives(body, key) for body in bodies):
            for body in bodies:
                set_key(body, key, copy.deepcopy(value))
            if key.count(".") > 1 and not mentions(spec, key):
                assignments.remove((key, value))  # alone, it would be half of a range
    for key, value in assignments:
        set_key(spec, key, value)
    return spec


def _gives(body: Any, key: str) -> bool:
    return isinstance(body, dict) and mentions(body, key)


def mentions(spec: Any, key: str) -> bool:
    """Whether the spec gives a dotted key, or a word such as `none` for its whole group."""
    if not isinstance(spec, dict):
        return spec is not None
    groups = (name for name in spec if key.startswith(f"{name}."))
    return key in spec or any(mentions(spec[name], key[len(name) + 1 :]) for name in groups)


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
        return json.dumps(with_references(spec), default=plain, ensure_ascii=False).encode()
    except InputError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"A spec holds numbers, text, lists and dicts only, besides the code that it could "
            f"name: {error}. To give your code another object, wrap it in functools.partial."
        ) from None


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


def set_key(spec: dict[str, Any], key: str, value: Any) -> None:
    place = spec
    # An arm's name may itself hold a dot.
    while "." in key and key not in place:
        group = next((name for name in place if key.startswith(f"{name}.")), key.split(".")[0])
        if not isinstance(before := place.get(group), dict):
            # A keyword may be given to a component that is written as its name.
            place[group] = {"use": before} if before and _is_component(group) else {}
        place, key = place[group], key.removeprefix(f"{group}.")
    place[key] = value


def _is_component(name: str) -> bool:
    return any(key.endswith(f".{name}") for each in all_trainers() for key in each.components)
