"""Settings: the versions of a sweep's data, in each of which every contestant is tuned apart.

Folds, held-out domains and `{vary: [...]}` anywhere in `data` all come to the same thing: several
plain `data` blocks, one for each combination of values.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import product
from typing import Any, TypeVar

from pydantic import BaseModel

from sweeper.errors import InputError
from sweeper.spec.axes import read_axis
from sweeper.spec.contestants import spelled
from sweeper.spec.space import Choice
from sweeper.text import wording

FOLD, HOLD_OUT = "fold", "hold_out"
ALL = "all"
"""In a column of settings, the average over them."""
MAX_SETTINGS = 100

_T = TypeVar("_T")
_Path = tuple[str | int, ...]
Domains = Callable[[dict[str, Any]], Sequence[str]]
"""Those of a `data` block."""


class Setting(BaseModel, frozen=True):
    values: dict[str, Any]
    """By column: `fold`, `hold_out`, or a varied option such as `data.train_size`."""
    data: dict[str, Any]
    facts: dict[str, Any] = {}
    """Those that differ from the sweep's."""


def setting_name(values: Mapping[str, Any]) -> str:
    """Stored trials name their setting, and seeds derive from it, so this never changes."""
    return ",".join(f"{key.removeprefix('data.')}={_plain(values[key])}" for key in sorted(values))


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else spelled(value)


def expand_data(data: Any, domains: Domains) -> dict[str, Setting]:
    """By name, each with its block as a spec would write it. Plain data has none."""
    if not isinstance(data, dict):
        return {}
    axes = dict(_varied(data, ()))
    if ("folds",) in axes:
        raise InputError("data.folds: this can't be varied. Give one number.")
    if isinstance(folds := data.get("folds"), int) and folds > 1 and data.get(FOLD) is None:
        axes[FOLD,] = range(folds)
    if isinstance(held := data.get(HOLD_OUT), list):
        axes[HOLD_OUT,] = list(map(str, held))
    elif held == "each":
        blocks = [each.data for each in _combinations(data, axes).values()]
        axes[HOLD_OUT,] = list(dict.fromkeys(name for block in blocks for name in domains(block)))
    if not all(axes.values()):
        raise InputError(
            "data.hold_out: there is no domain to hold out. Give `data.train` its domains, with "
            "`domains: true` for folders or `domain: COLUMN` for a table."
        )
    return _combinations(data, axes) if axes else {}


def _varied(written: Any, path: _Path) -> Iterator[tuple[_Path, Sequence[Any]]]:
    if isinstance(written, dict) and "vary" in written:
        axis = read_axis(written, where := ".".join(map(str, ("data", *path))))
        assert isinstance(axis, Choice)
        if not path or any(_varied(axis.values, path)):
            raise InputError(f"{where}: vary one option, as in `train_size: {{vary: [500, 900]}}`.")
        if axis.count < 2:
            raise InputError(f"{where}: `vary` needs two different values, or more.")
        yield path, axis.values
    elif isinstance(written, dict | list):
        for step, inner in written.items() if isinstance(written, dict) else enumerate(written):
            yield from _varied(inner, (*path, step))


def _combinations(data: dict[str, Any], axes: Mapping[_Path, Sequence[Any]]) -> dict[str, Setting]:
    if (count := math.prod(map(len, axes.values()))) > MAX_SETTINGS:
        raise InputError(
            f"data: its folds, held-out domains and varied values make {count:,} settings, and the "
            f"limit is {MAX_SETTINGS}."
        )
    settings = {}
    for chosen in product(*axes.values()):
        block: Any = copy.deepcopy(data)
        for (*above, last), value in zip(axes, chosen, strict=True):
            reduce(lambda place, step: place[step], above, block)[last] = value
        values = dict(zip(map(_column, axes), chosen, strict=True))
        if (name := setting_name(values)) in settings:
            raise InputError(f"data: the setting {name} is listed twice. Keep one.")
        settings[name] = Setting(values=values, data=block)
    return settings


def _column(path: _Path) -> str:
    key = ".".join(map(str, path))
    return key if key in (FOLD, HOLD_OUT) else f"data.{key}"


def as_one_block(written: dict[str, Any], settings: Iterable[Setting]) -> dict[str, Any]:
    """With the defaults that all settings share written out, and the rest as the spec has it."""
    first, *others = blocks = [each.data for each in settings]
    block = written | {k: v for k, v in first.items() if all(v == each[k] for each in others)}
    if written.get(HOLD_OUT) == "each" or isinstance(written.get(HOLD_OUT), list):
        block[HOLD_OUT] = list(dict.fromkeys(each[HOLD_OUT] for each in blocks))
    return copy.deepcopy(block)


def describe_settings(settings: Mapping[str, Setting]) -> str:
    """As in `5 folds and 2 values of data.train_size`."""
    counts = {key: len(values) for key, values in values_by_column(settings).items()}
    nouns = {FOLD: "fold", HOLD_OUT: "held-out domain"}
    several = {key: count for key, count in counts.items() if count > 1} or counts
    return wording.listed(
        wording.counted(count, nouns.get(key, "value")) + f" of {key}" * (key not in nouns)
        for key, count in several.items()
    )


def values_by_column(settings: Mapping[str, Setting]) -> dict[str, list[Any]]:
    found: dict[str, dict[str, Any]] = {}
    for setting in settings.values():
        for key, value in setting.values.items():
            found.setdefault(key, {})[repr(value)] = value
    return {key: list(values.values()) for key, values in found.items()}


@contextmanager
def naming(setting: str) -> Iterator[None]:
    """An InputError from inside says which setting it is about."""
    try:
        yield
    except InputError as error:
        if setting:
            error.args = (f"{error} (This is with {setting}.)",)
        raise


def said_once(by_setting: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Each message, and how it reads: with its settings in front, unless it holds in all."""
    where: dict[str, dict[str, None]] = {}
    for name, messages in by_setting.items():
        for message in messages:
            where.setdefault(message, {})[name] = None
    return {
        message: f"With {wording.listed(names)}: " * (len(names) < len(by_setting)) + message
        for message, names in where.items()
    }


def for_setting(setting: str, entries: Mapping[str, _T]) -> dict[str, _T]:
    """Under keys that can stand beside those of other settings."""
    return {f"{setting}|{key}" if setting else key: value for key, value in entries.items()}


def of_setting(setting: str, entries: Mapping[str, _T]) -> dict[str, _T]:
    """The reverse of `for_setting`."""
    prefix = f"{setting}|"
    return {key.removeprefix(prefix): entries[key] for key in entries if key.startswith(prefix)}
