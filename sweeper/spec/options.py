"""The base of every group of options: checked on construction, and read as people type them."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, PydanticCustomError

from sweeper.errors import InputError, suggest

_WORDS_FOR_NOTHING = {"none", "null", "off", "no", "false"}
_NOTHING_BY_TYPE: dict[Any, Any] = {"none": "none", bool: False, type(None): None, tuple: ()}


class Frozen(BaseModel, frozen=True):
    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """pydantic's own takes any key, so a change to a renamed field would be lost in silence."""
        for key in (update or {}).keys() - type(self).model_fields.keys():
            raise AttributeError(f"{type(self).__name__} has no field {key!r}")
        return super().model_copy(update=update, deep=deep)


class Options(Frozen):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=()
    )

    @classmethod
    def parse(cls, values: Any, path: str = "") -> Self:
        """Validate `values`, or raise an InputError that names the key's path below `path`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(explain(error, values, path)) from None

    def canonical(self) -> Self:
        """The one spelling shared by all options that behave as these do."""
        return self

    def reset(self, *names: str) -> Self:
        """A copy with the named options at their defaults."""
        fields = type(self).model_fields
        defaults = {name: fields[name].get_default(call_default_factory=True) for name in names}
        return self.model_copy(update=defaults)

    @model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, values: Any) -> Any:
        if means_nothing(values):
            return {}
        if not isinstance(values, Mapping):
            return values
        fields = cls.model_fields
        for key in values:
            if key not in fields and cls.model_config["extra"] == "forbid":
                raise complaint(key, f"unknown key. {suggest(key, fields)}")
        known = {key: _as_meant(key, values[key], fields[key]) for key in values if key in fields}
        return {**values, **known}


class OpenOptions(Options):
    """Options that also hold keys without a field, such as the keywords of the user's code."""

    model_config = ConfigDict(extra="allow")

    @property
    def keywords(self) -> dict[str, Any]:
        return self.model_extra or {}


def complaint(key: object, hint: str) -> PydanticCustomError:
    """For a validator to raise, about one key of the options that it reads."""
    return PydanticCustomError("complaint", "{hint}", {"key": str(key), "hint": hint})


def one_is_a_list(*kinds: type) -> BeforeValidator:
    """For a field that is a list, and takes a bare value of these types as a list of one."""
    return BeforeValidator(lambda value: [value] if isinstance(value, kinds) else value)


def means_nothing(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() in _WORDS_FOR_NOTHING
    return value is None or value is False


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The types and literal values that an annotation admits at its top level."""
    origin = get_origin(annotation)
    if origin is Literal:
        yield from get_args(annotation)
    elif origin in (None, tuple, list, dict):
        yield origin or annotation
    else:
        for member in get_args(annotation):
            yield from _alternatives(member)


def _as_meant(key: str, value: Any, field: FieldInfo) -> Any:
    admits = list(_alternatives(field.annotation))
    if Any in admits:
        return value
    if means_nothing(value):
        for kind, nothing in _NOTHING_BY_TYPE.items():
            if kind in admits and not (value is None and kind is bool and type(None) in admits):
                return nothing
        starts_at_zero = any(getattr(rule, "ge", None) == 0 for rule in (*field.metadata, *admits))
        if starts_at_zero and isinstance(value, str):
            return 0
    if isinstance(value, bool) and bool not in admits and (int in admits or float in admits):
        raise complaint(key, f"{value} is not a number.")
    words = [word for word in admits if isinstance(word, str)]
    if isinstance(value, str) and words and str not in admits:
        if value.lower() in words:
            return value.lower()
        if len(words) == len(admits):
            raise complaint(key, f"unknown value {value!r}. {suggest(value, words)}")
    return value


def explain(failure: ValidationError, values: Any, path: str) -> str:
    """The first faulty key's path and complaint; a union reports once for each of its members."""
    located = [(_key_path(error, values), error) for error in failure.errors()]
    keys, first = located[0]
    complaints = dict.fromkeys(error["msg"] for where, error in located if where == keys)
    message = " or ".join(complaints).removeprefix("Value error, ")
    message = message.replace("Input should", "should", 1).replace("Input should ", "")
    if first["type"] == "missing":
        message = "this key is required."
    elif not message.endswith((".", "?")):
        scalar = not isinstance(first["input"], Mapping)
        message += f"; got {first['input']!r:.80}." if scalar else "."
    where = ".".join(filter(None, [path, *keys]))
    return f"{where}: {message}" if where else message


def _key_path(error: ErrorDetails, values: Any) -> list[str]:
    """pydantic's location without the names of union members, which are not keys of the input."""
    keys = []
    for step in error["loc"]:
        in_mapping = isinstance(values, Mapping) and step in values
        if in_mapping or (isinstance(values, list | tuple) and isinstance(step, int)):
            values = values[step]
            keys.append(str(step))
    if error["type"] == "missing":
        keys.append(str(error["loc"][-1]))
    elif "key" in error.get("ctx", {}):
        keys.append(error["ctx"]["key"])
    return keys
