"""The options of an arm with the user's own model, made from its constructor's signature."""

import inspect
import json
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, create_model, model_validator

from sweeper.errors import suggest
from sweeper.spec.options import Options, complaint
from sweeper.user_code import Keywords
from sweeper.vision.layers.losses import LossName

FROM_TASK = {
    "channels": "channels",
    "in_channels": "channels",
    "classes": "classes",
    "num_classes": "classes",
    "image_size": "image_size",
}
_SWEEPERS_OWN = ("loss", "scores_are", "options")
_RESERVED_IN_AN_ARM = {"model", "training", *_SWEEPERS_OWN}
_OPAQUE_DEFAULT = "<default>"
"""Stands for a default that JSON can't hold, such as a class."""
_REQUIRED = "<required>"


class _Keywords(Options):
    """Options that also hold keys without a field, as far as the constructor takes them."""

    model_config = ConfigDict(extra="allow")
    _defaults: ClassVar[Mapping[str, Any]]
    _signature: ClassVar[Keywords]

    @model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return {} if values is None else values
        known = {*cls.model_fields, *cls._defaults}
        for key in values:
            if key not in known and not cls._signature.takes_any:
                raise complaint(key, f"unknown key. {suggest(key, known)}")
        ours = _SWEEPERS_OWN if "options" in cls.model_fields else ()
        return {
            key: value if key in ours else cls._signature.typed(key, value)
            for key, value in values.items()
        }


class CustomOptions(_Keywords):
    """Each constructor gets a subclass, with a field for each keyword that can be one."""

    loss: LossName = Field("cross_entropy", description="The classification loss.")
    scores_are: Literal["auto", "logits", "probabilities", "lengths"] = Field(
        "auto", description="What the model returns. `auto` tells probabilities from logits."
    )
    options: _Keywords

    def canonical(self) -> Self:
        given = sorted(self._given().items())
        fields = {key: value for key, value in given if self._is_field(key)}
        others = {key: value for key, value in given if key not in fields}
        ours = {"loss": self.loss, "scores_are": self.scores_are, "options": others}
        return self.model_validate(ours | fields)

    def _is_field(self, key: str) -> bool:
        return key in self._defaults and _can_be_field(key)

    def _spellings(self) -> list[dict[str, Any]]:
        """The keywords given at the top and under `options`, less those at their defaults."""
        top = {key: getattr(self, key) for key in self._defaults if self._is_field(key)}
        return [
            {
                key: value
                for key, value in group.items()
                if key in FROM_TASK or value != self._defaults.get(key, _REQUIRED)
            }
            for group in (top | (self.model_extra or {}), self.options.model_extra or {})
        ]

    def _given(self) -> dict[str, Any]:
        """The constructor's keywords. Defaults are left to it, which has their own types."""
        top, nested = self._spellings()
        return top | nested

    @model_validator(mode="after")
    def _each_keyword_once(self) -> Self:
        top, nested = self._spellings()
        for key, value in top.items():
            if key in FROM_TASK and key in self._defaults:
                raise complaint(key, f"comes from the data; `options.{key}` overrides it.")
            if nested.get(key, value) != value:
                raise complaint(key, "is also given under `options`, with another value.")
        for key, default in self._defaults.items():
            if default == _REQUIRED and key not in {*FROM_TASK, *top, *nested}:
                where = key if self._is_field(key) else f"options.{key}"
                raise complaint(where, "this key is required.")
        return self


def options_of(signature: Keywords) -> type[CustomOptions]:
    defaults = {key: _as_json(default) for key, default in signature.defaults.items()}
    group = create_model("Keywords", __base__=_Keywords)
    fields: dict[str, Any] = {key: (Any, defaults[key]) for key in defaults if _can_be_field(key)}
    fields["options"] = (
        group,
        Field(default_factory=group, description="Any keyword, a reserved name included."),
    )
    options = create_model("CustomOptions", __base__=CustomOptions, **fields)
    for kind in (group, options):
        kind._defaults, kind._signature = defaults, signature
    return options


def _can_be_field(name: str) -> bool:
    taken = name in _RESERVED_IN_AN_ARM or name in FROM_TASK or name in dir(_Keywords)
    return not taken and not name.startswith("_") and name != "Config"


def _as_json(default: Any) -> Any:
    if default is inspect.Parameter.empty:
        return _REQUIRED
    try:
        return json.loads(json.dumps(default, allow_nan=False))
    except (TypeError, ValueError):
        return _OPAQUE_DEFAULT
