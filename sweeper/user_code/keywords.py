"""The keywords that a user's class or function takes, and a spec's values in their types."""

import copy
import enum
import inspect
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from sweeper.errors import InputError, suggest

_NoneType = type(None)
_SWITCHES: dict[str | None, bool] = {"on": True, "yes": True, "off": False, "no": False}
_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Keywords:
    """Sweeper itself passes the first `positional` arguments, and those named in `supplied`."""

    def __init__(
        self, target: Callable[..., Any], positional: int = 0, supplied: Collection[str] = ()
    ) -> None:
        parameters = _parameters(target)
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        ordered = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        named = {
            each.name: each
            for each in parameters
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        }
        self.names = set(named)
        """Every keyword of the signature, those that Sweeper passes included."""
        self._passed = {*supplied, *(each.name for each in ordered[:positional])}
        self.defaults = {
            key: each.default for key, each in named.items() if key not in self._passed
        }
        """Of the keywords that a spec may give. A required one has `inspect.Parameter.empty`."""
        scope = getattr(sys.modules.get(getattr(target, "__module__", "")), "__dict__", {})
        self._annotated = {key: [*_admitted(each.annotation, scope)] for key, each in named.items()}

    def check(self, values: Mapping[str, Any], path: str = "") -> dict[str, Any]:
        """`values`, each `typed`. Raises an InputError that names the key's path below `path`."""
        typed = {key: self.typed(key, value) for key, value in values.items()}
        complaints = {key: self.unknown(key) or self.mistyped(key, typed[key]) for key in typed}
        for key, default in self.defaults.items():
            if default is inspect.Parameter.empty and key not in typed:
                complaints[key] = "this key is required."
        for key, complaint in complaints.items():
            if complaint:
                raise InputError(f"{'.'.join(filter(None, [path, key]))}: {complaint}")
        return typed

    def unknown(self, key: str) -> str | None:
        """The complaint about a key that a spec can't give."""
        if key in self._passed:
            return "Sweeper passes this itself."
        if key in self.defaults or self.takes_any:
            return None
        return f"unknown key. {suggest(key, self.defaults)}"

    def typed(self, key: str, value: Any) -> Any:
        """The value as it was meant, still as JSON. To Python, the word `off` would be true."""
        annotated = self._annotated.get(key, [])
        kinds = self._kinds(key)
        if isinstance(value, str):
            word = value.lower()
            if word in annotated or (str in kinds and not (word == "none" and _NoneType in kinds)):
                return word if word in annotated else value
            if word in ("none", "off"):
                order = (_NoneType, bool) if word == "none" else (bool, _NoneType)
                for kind in (*order, int, float):
                    if kind in kinds:
                        return kind()
            if word in ("true", "false") and bool in kinds:
                return word == "true"
            return _SWITCHES.get(word, value)
        if type(value) is int and float in kinds and int not in kinds:
            return float(value)
        if type(value) is float and value.is_integer() and int in kinds and float not in kinds:
            # Beside a mere default of 1, the value 2.0 asks for fractions, whereas 1e3 does not.
            return int(value) if annotated or value >= 100 else value
        return value

    def mistyped(self, key: str, value: Any) -> str | None:
        """The complaint about a `typed` value that the keyword's annotation rules out."""
        annotated = self._annotated.get(key, [])
        kinds = [each for each in annotated if isinstance(each, type) and each is not _NoneType]
        literals = [each for each in annotated if not isinstance(each, type)]
        if not (kinds or literals) or any(kind not in _NAMES for kind in kinds):
            return None
        if type(value) in annotated or value in literals or value == self.defaults.get(key, ...):
            return None
        if bool in kinds and value in (0, 1):
            return None
        allowed = [*(_NAMES[kind] for kind in kinds), *map(repr, literals)]
        return f"should be {' or '.join(allowed)}; got {value!r:.80}."

    def arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Fresh copies for one call, with the tuples and enumerations that JSON can't hold."""
        return {key: self._argument(key, copy.deepcopy(value)) for key, value in values.items()}

    def _argument(self, key: str, value: Any) -> Any:
        kinds = self._kinds(key)
        if isinstance(value, list) and tuple in kinds and list not in kinds:
            return tuple(value)
        for kind in kinds:
            if isinstance(kind, enum.EnumType) and isinstance(value, str) and str not in kinds:
                members: dict[str, Any] = dict(kind.__members__)
                return members.get(value, members.get(value.upper(), value))
        return value

    def _kinds(self, key: str) -> list[Any]:
        """The types that the annotation admits or, without one, the default's."""
        default = self.defaults.get(key, inspect.Parameter.empty)
        kinds = self._annotated.get(key) or [type(default)]
        return [*kinds, _NoneType] if default is None else kinds


def _parameters(target: Callable[..., Any]) -> list[inspect.Parameter]:
    torch = sys.modules.get("torch")
    if torch and getattr(target, "__init__", None) is torch.nn.Module.__init__:
        return []  # Its signature shows **kwargs, but it refuses them.
    try:
        return list(inspect.signature(target).parameters.values())
    except ValueError:  # Written in C.
        return [inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)]


def _admitted(annotation: Any, scope: dict[str, Any]) -> Iterator[Any]:
    """The types and literal values at the top level of an annotation."""
    if isinstance(annotation, str):
        try:
            holder = types.SimpleNamespace(__annotations__={"value": annotation})
            annotation = typing.get_type_hints(holder, vars(typing) | scope)["value"]
        except Exception:  # It names something that is imported only for type checkers.
            return
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        yield from members
    elif origin in (typing.Union, types.UnionType):
        for member in members:
            yield from _admitted(member, scope)
    elif origin is typing.Annotated:
        yield from _admitted(members[0], scope)
    elif annotation not in (inspect.Parameter.empty, Any):
        kind = origin or annotation
        yield kind if isinstance(kind, type) else object
