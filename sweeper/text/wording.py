"""Numbers and option values as people read them. Shares are in %, their gaps in points."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeper.spec.metrics import Metric
    from sweeper.spec.space import Choice, Range

MISSING = "–"
TIE_RULE = "Of configs that tie, the smallest wins, and then the earliest."
_MOST_DIGITS = 10


def score(value: float, metric: Metric, sign: str = "", spread: float = math.nan) -> str:
    """Without its unit, and with enough digits to tell it from a value that is `spread` away."""
    # Scores that are close differ in their later digits, and a difference has lost those.
    digits = 4 if metric.unit == "number" and not sign else 3
    return _number(value, metric, sign, digits, spread)


def _number(value: float, metric: Metric, sign: str, digits: int, spread: float = math.nan) -> str:
    if math.isnan(value):
        return MISSING
    if 0 < spread < abs(value) < math.inf:
        finer = math.floor(math.log10(abs(value))) - math.floor(math.log10(spread))
        digits = min(max(digits, finer + 2), _MOST_DIGITS)
    if metric.is_share:
        text = f"{100 * value:{sign}.2f}"
    elif 10 ** (digits - 1) <= abs(value) < 1e15:
        text = f"{value:{sign},.0f}"
    else:
        text = f"{value:{sign},.{digits}g}"
    return text.replace("-", "−")


def level(value: float, metric: Metric, spread: float = math.nan) -> str:
    return score(value, metric, spread=spread) + "%" * metric.is_share


def gap(value: float, metric: Metric, sign: str = "") -> str:
    return _number(value if sign else abs(value), metric, sign, 3) + " points" * metric.is_share


def span(low: float, high: float, metric: Metric, sign: str = "") -> str:
    if math.isnan(low):
        return MISSING
    return " to ".join(score(end, metric, sign, high - low) for end in (low, high))


def mean_and_sd(mean: float, sd: float, metric: Metric) -> str:
    if math.isnan(sd):
        return score(mean, metric)
    return f"{score(mean, metric, spread=sd)} ± {_number(sd, metric, '', 3)}"


def heading(metric: Metric) -> str:
    return f"{metric.label} (%)" if metric.is_share else metric.label


def trained_on(training_set: str) -> str:
    """To follow the subject of a caption. A sweep without `data` has no training set."""
    return f", trained on {training_set}" if training_set else ""


def size(count: float) -> str:
    """13475648 as 13.5M."""
    if math.isnan(count):
        return MISSING
    rounded = float(f"{count:.3g}")
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rounded >= unit:
            return f"{rounded / unit:g}{suffix}"
    return f"{rounded:g}"


def byte_size(count: int) -> str:
    """13475648 as 12.9 MiB."""
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{count / 2**power:,.1f} {unit}"
    return f"{count} B"


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return MISSING
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def total_duration(seconds: float) -> str:
    """Fine enough that parts add up to their sum."""
    return f"{seconds / 60:.1f} min" if 120 <= seconds < 7200 else duration(seconds)


def exact_duration(seconds: float) -> str:
    """For one that was typed: 5400 as `1 h 30 min`."""
    minutes, rest = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), rest), ("h", "min", "s"), strict=True)
    return " ".join(f"{amount:g} {unit}" for amount, unit in parts if amount)


def option_value(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        # A sampled value is cut short; a typed one, such as 0.9999, is not.
        return f"{value:g}" if float(f"{value:g}") == value else f"{value:.3g}"
    if isinstance(value, dict) and "use" in value:
        keywords = (f"{key}={_written(each)}" for key, each in value.items() if key != "use")
        return f"{value['use']}({', '.join(keywords)})"
    return value if isinstance(value, str) else json.dumps(_whole(value), ensure_ascii=False)


def _whole(value: Any) -> Any:
    """3.0 as 3, also in a list."""
    if isinstance(value, list | tuple):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def axis_values(axis: Choice | Range) -> str:
    return _written(axis.as_spec())


def _written(axis: Any) -> str:
    """An option's values, as a spec writes them."""
    match axis:
        case {"vary": [*values]} | [*values]:
            return listed(map(option_value, values), "or")
        case {"min": low, "max": high}:
            steps = f" in steps of {axis['step']}" if axis.get("step") else ""
            return f"{_whole(low)} to {_whole(high)}{' (log)' if axis.get('log') else steps}"
        case {"value": value}:
            return option_value(value)
    return option_value(axis)


def settings(point: Mapping[str, Any]) -> str:
    return " ".join(f"{k.removeprefix('training.')}={option_value(v)}" for k, v in point.items())


def described(contestant: str, point: Mapping[str, Any]) -> str:
    """A config by its varied values and its searched ones."""
    _, bracket, varied = contestant.partition("[")
    return f"{bracket}{varied} {settings(point)}".strip()


def in_setting(subject: str, setting: str) -> str:
    return f"{subject} with {setting}" if setting else subject


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def seeds(complete: int, diverged: int) -> str:
    return f"{complete} (+{diverged} diverged)" if diverged else str(complete)


def listed(words: Iterable[str], last: str = "and") -> str:
    *rest, final = words
    return f"{', '.join(rest)} {last} {final}" if rest else final
