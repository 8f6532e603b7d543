"""One option's values as a spec writes them: a value, a list, a range or `vary`."""

from collections.abc import Callable
from typing import Any

from sweeper.errors import InputError, suggest
from sweeper.spec.space import Choice, Range, Varied, distinct

Axes = dict[str, Choice | Range]
"""A fixed value is a choice of one."""


def read_axis(written: Any, path: str) -> Choice | Range:
    if isinstance(written, list):
        if not written:
            raise InputError(f"{path}: a choice needs a value. An empty list is `{{value: []}}`.")
        return Choice(values=_unwrapped(written, path))
    if _is_fixed(written):
        return Choice(values=[written["value"]])
    if isinstance(written, dict) and "vary" in written:
        if len(written) > 1 or not isinstance(written["vary"], list):
            raise InputError(
                f"{path}.vary: give a list and nothing else, as in `{{vary: [1, 3]}}`."
            )
        return Varied(values=_unwrapped(written["vary"], path))
    if isinstance(written, dict):
        for key in written.keys() - Range.model_fields.keys():
            if key.startswith("test/") or str(written[key]).startswith("test/"):
                raise InputError(f"{path}: test scores can't steer training. Give a number.")
            hint = (
                "It goes alone." if key == "value" else suggest(key, [*Range.model_fields, "vary"])
            )
            raise InputError(f"{path}.{key}: a range has no such key. {hint}")
        return Range.parse(written, path)
    return Choice(values=[written])


def _unwrapped(items: list[Any], path: str) -> list[Any]:
    if not items or any(isinstance(item, dict) and "vary" in item for item in items):
        raise InputError(f"{path}: `vary` takes a list of values, and can't stand in a list.")
    return [item["value"] if _is_fixed(item) else item for item in items]


def _is_fixed(written: Any) -> bool:
    return isinstance(written, dict) and written.keys() == {"value"}


def settle_axis(axis: Choice | Range, read: Callable[[Any], Any], path: str) -> Choice | Range:
    """`read` checks one value, and gives it in its one spelling."""
    if isinstance(axis, Range):
        return _settle_range(axis, read(axis.min), read(axis.max), path)
    settled = type(axis)(values=distinct([read(value) for value in axis.values]))
    if isinstance(settled, Varied) and settled.count < 2:
        raise InputError(f"{path}: `vary` needs two different values, or more.")
    return settled


def _settle_range(axis: Range, low: Any, high: Any, path: str) -> Choice | Range:
    """The option's type decides whether a range is of whole numbers, however it was typed."""
    if type(low) not in (int, float) or type(high) not in (int, float):
        raise InputError(f"{path}: this option is not a number. List its values.")
    if low == high:
        return Choice(values=[low])
    kind = int if isinstance(low, int) and isinstance(high, int) else float
    if kind is int and axis.step is not None and axis.step != int(axis.step):
        raise InputError(f"{path}.step: this option takes whole numbers; got {axis.step}.")
    step = None if axis.step is None else kind(axis.step)
    return Range(min=kind(low), max=kind(high), log=axis.log, step=step)
