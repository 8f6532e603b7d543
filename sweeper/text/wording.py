"""Numbers and option values as people read them. Accuracies are in %, their gaps in points."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from sweeper.spec.space import Choice, Range, arm_of, split_part
from sweeper.vision.metrics import is_accuracy

MISSING = "–"
TIE_RULE = "Of configs that tie, the smallest wins, and then the earliest."


def score(value: float, metric: str, sign: str = "") -> str:
    """Without its unit."""
    if math.isnan(value):
        return MISSING
    if is_accuracy(metric):
        text = f"{100 * value:{sign}.2f}"
    else:
        text = f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"
    return text.replace("-", "−")


def level(value: float, metric: str) -> str:
    return score(value, metric) + ("%" if is_accuracy(metric) else "")


def gap(value: float, metric: str, sign: str = "") -> str:
    return score(value if sign else abs(value), metric, sign) + (
        " points" if is_accuracy(metric) else ""
    )


def span(low: float, high: float, metric: str, sign: str = "") -> str:
    if math.isnan(low):
        return MISSING
    return f"{score(low, metric, sign)} to {score(high, metric, sign)}"


def mean_and_sd(mean: float, sd: float, metric: str) -> str:
    return score(mean, metric) + ("" if math.isnan(sd) else f" ± {score(sd, metric)}")


def heading(label: str, metric: str) -> str:
    return f"{label} (%)" if is_accuracy(metric) else label


def size(count: float) -> str:
    """13475648 as 13.5M."""
    if math.isnan(count):
        return MISSING
    rounded = float(f"{count:.3g}")
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rounded >= unit:
            return f"{rounded / unit:g}{suffix}"
    return f"{rounded:g}"


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return MISSING
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def option_value(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        # A sampled value is cut short; a typed one, such as 0.9999, is not.
        return f"{value:g}" if float(f"{value:g}") == value else f"{value:.3g}"
    if isinstance(value, dict) and "use" in value:
        name, keywords = split_part(value)
        return f"{name}({', '.join(f'{k}={_keyword(v)}' for k, v in keywords.items())})"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _keyword(written: Any) -> str:
    if isinstance(written, list):
        return axis_values(Choice(values=written))
    if isinstance(written, dict):
        is_fixed = "value" in written
        return option_value(written["value"]) if is_fixed else axis_values(Range(**written))
    return option_value(written)


def axis_values(axis: Choice | Range) -> str:
    if isinstance(axis, Choice):
        return listed(map(option_value, axis.values), "or")
    manner = " (log)" if axis.log else f" in steps of {axis.step}" if axis.step else ""
    return f"{axis.min} to {axis.max}{manner}"


def settings(point: Mapping[str, Any]) -> str:
    return " ".join(f"{k.removeprefix('training.')}={option_value(v)}" for k, v in point.items())


def described(contestant: str, point: Mapping[str, Any]) -> str:
    """A config by its varied values and its searched ones."""
    return f"{contestant.removeprefix(arm_of(contestant))} {settings(point)}".strip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def seeds(complete: int, diverged: int) -> str:
    return f"{complete} (+{diverged} diverged)" if diverged else str(complete)


def listed(words: Iterable[str], last: str = "and") -> str:
    *rest, final = words
    return f"{', '.join(rest)} {last} {final}" if rest else final
