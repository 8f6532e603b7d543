"""The user's own model, named as `package.module:Name`: a family made from its signature."""

import copy
import functools
import importlib
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import ConfigDict, Field, create_model, model_validator
from pydantic_core import PydanticCustomError
from torch import Tensor, nn

from sweeper.errors import InputError, UnbuildableError, suggest
from sweeper.layers.losses import LossName, loss_of_logits
from sweeper.models.model import Family, Model
from sweeper.options import Options
from sweeper.task import Batch, Task

_FROM_TASK = {
    "channels": "channels",
    "in_channels": "channels",
    "classes": "classes",
    "num_classes": "classes",
    "image_size": "image_size",
}
_RESERVED_IN_AN_ARM = {"model", "training", "options", "loss"}
_OPAQUE_DEFAULT = "<default>"
"""Stands for a default that JSON can't hold, such as a class."""
_REQUIRED = "<required>"
_SWITCHES: dict[str | None, bool] = {"on": True, "yes": True, "off": False, "no": False}


class _Keywords(Options):
    """Options that also hold keys without a field, as far as the constructor takes them."""

    model_config = ConfigDict(extra="allow")
    _defaults: ClassVar[Mapping[str, Any]]
    _kinds: ClassVar[Mapping[str, Any]]
    _takes_any_keyword: ClassVar[bool]

    @model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return {} if values is None else values
        known = {*cls.model_fields, *cls._defaults}
        for key in values:
            if key not in known and not cls._takes_any_keyword:
                raise _complaint(key, f"unknown key. {suggest(key, known)}")
        return {
            key: value if key in ("loss", "options") and cls._is_arm() else cls._typed(key, value)
            for key, value in values.items()
        }

    @classmethod
    def _is_arm(cls) -> bool:
        return "options" in cls.model_fields

    @classmethod
    def _typed(cls, key: str, value: Any) -> Any:
        """To a constructor, the word `off` would be true."""
        kind = cls._kinds.get(key)
        word = value.lower() if isinstance(value, str) and kind is not str else None
        if word in ("none", "off") and kind in (bool, int, float, type(None)):
            return kind()
        return float(value) if kind is float and type(value) is int else _SWITCHES.get(word, value)


class CustomOptions(_Keywords):
    """Each constructor gets a subclass, with a field for each keyword that can be one."""

    loss: LossName = Field("cross_entropy", description="The loss, which reads scores as logits.")
    options: _Keywords

    def canonical(self) -> Self:
        given = sorted(self._given().items())
        fields = {key: value for key, value in given if self._is_field(key)}
        others = {key: value for key, value in given if key not in fields}
        return self.model_validate({"loss": self.loss, "options": others, **fields})

    def _is_field(self, key: str) -> bool:
        return key in self._defaults and _can_be_field(key)

    def _spellings(self) -> list[dict[str, Any]]:
        """The keywords given at the top and under `options`, less those at their defaults."""
        top = {key: getattr(self, key) for key in self._defaults if self._is_field(key)}
        return [
            {
                key: value
                for key, value in group.items()
                if key in _FROM_TASK or value != self._defaults.get(key, _REQUIRED)
            }
            for group in (top | (self.model_extra or {}), self.options.model_extra or {})
        ]

    def _given(self) -> dict[str, Any]:
        top, nested = self._spellings()
        return top | nested

    @model_validator(mode="after")
    def _each_keyword_once(self) -> Self:
        top, nested = self._spellings()
        for key, value in top.items():
            if key in _FROM_TASK and key in self._defaults:
                raise _complaint(key, f"comes from the data; `options.{key}` overrides it.")
            if nested.get(key, value) != value:
                raise _complaint(key, "is also given under `options`, with another value.")
        for key, default in self._defaults.items():
            if default == _REQUIRED and key not in {*_FROM_TASK, *top, *nested}:
                where = key if self._is_field(key) else f"options.{key}"
                raise _complaint(where, "this key is required.")
        return self


class CustomModel(Model):
    def __init__(self, module: nn.Module, loss: LossName) -> None:
        super().__init__()
        self.module = module
        self.loss_name = loss

    def forward(self, images: Tensor) -> Tensor:
        # People flatten with `view`, which refuses a channels-last tensor.
        return self.module(images.contiguous())

    def loss(self, batch: Batch, progress: Tensor) -> Tensor:
        return self.score_loss(self(batch.images), batch.targets)

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return loss_of_logits(self.loss_name, scores, labels)


def custom_family(name: str) -> Family:
    return _family(name, _import_constructor(name))


def _import_constructor(name: str) -> Callable[..., Any]:
    module_name, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), attribute)):
        raise InputError(f"{name!r} should read package.module:Name, without a folder or '.py'.")
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise InputError(
                f"{name}: no module {error.name!r} on sys.path or in {folder}."
            ) from None
        raise InputError(f"{name}: importing {module_name} raised {_describe(error)}") from error
    if not hasattr(module, attribute):
        known = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise InputError(f"{name}: {module_name} has no {attribute!r}. {suggest(attribute, known)}")
    found = getattr(module, attribute)
    if isinstance(found, type):
        usable = issubclass(found, nn.Module)
    else:
        usable = inspect.isfunction(found) or isinstance(found, functools.partial)
    if not usable:
        raise InputError(f"{name} should be a subclass of nn.Module, or a function that makes one.")
    return found


@functools.cache
def _family(name: str, constructor: Callable[..., Any]) -> Family:
    parameters = list(inspect.signature(constructor).parameters.values())
    if getattr(constructor, "__init__", None) is nn.Module.__init__:
        parameters = []  # Its signature shows **kwargs, but it refuses them.
    defaults = {
        parameter.name: _as_json(parameter.default)
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    group = create_model("Keywords", __base__=_Keywords)
    fields: dict[str, Any] = {key: (Any, defaults[key]) for key in defaults if _can_be_field(key)}
    fields["options"] = (
        group,
        Field(default_factory=group, description="Any keyword, a reserved name included."),
    )
    options = create_model("CustomOptions", __base__=CustomOptions, **fields)
    for kind in (group, options):
        kind._defaults = defaults
        kind._kinds = {parameter.name: _kind(parameter) for parameter in parameters}
        kind._takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return Family(name, options, functools.partial(_build, name, constructor))


def _build(name: str, constructor: Callable[..., Any], options: CustomOptions, task: Task) -> Model:
    filled = {key: getattr(task, _FROM_TASK[key]) for key in options._defaults if key in _FROM_TASK}
    try:
        # Defaults are left to the constructor, which has them in their own types.
        module = constructor(**filled | copy.deepcopy(options._given()))
    except Exception as error:
        raise UnbuildableError(f"{name}: building it raised {_describe(error)}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} returned {type(module).__name__}, not an nn.Module.")
    _check_scores(name, module, task)
    return CustomModel(module, options.loss)


def _check_scores(name: str, module: nn.Module, task: Task) -> None:
    """One pass on blank images, which also gives lazy layers their shapes."""
    images = torch.zeros(2, task.channels, task.image_size, task.image_size)
    modes = [(part, part.training) for part in module.modules()]
    try:
        with torch.no_grad():
            scores = module.eval()(images)
    except Exception as error:
        message = f"{name}: on images {list(images.shape)} it raised {_describe(error)}"
        raise UnbuildableError(message) from error
    for part, training in modes:
        part.training = training
    got = list(scores.shape) if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
    if got != [2, task.classes]:
        raise InputError(
            f"{name} should map images {list(images.shape)} to scores {[2, task.classes]}, "
            f"but returned {got}."
        )


def _can_be_field(name: str) -> bool:
    taken = name in _RESERVED_IN_AN_ARM or name in _FROM_TASK or name in dir(_Keywords)
    return not taken and not name.startswith("_") and name != "Config"


def _kind(parameter: inspect.Parameter) -> type:
    """The type that a keyword is annotated with, if that is a simple one, or else its default's."""
    simple = (bool, int, float, str)
    annotated = (kind for kind in simple if parameter.annotation in (kind, kind.__name__))
    return next(annotated, type(parameter.default))


def _as_json(default: Any) -> Any:
    if default is inspect.Parameter.empty:
        return _REQUIRED
    try:
        return json.loads(json.dumps(default, allow_nan=False))
    except (TypeError, ValueError):
        return _OPAQUE_DEFAULT


def _complaint(key: object, hint: str) -> PydanticCustomError:
    return PydanticCustomError("keyword", "{hint}", {"key": str(key), "hint": hint})


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
