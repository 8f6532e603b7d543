"""Numbers and option values as people read them. Accuracies are in %, their gaps in points."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from sweeper.analysis.evidence import is_accuracy
from sweeper.analysis.intervals import Interval

MISSING = "–"


def score(value: float, metric: str, sign: str = "") -> str:
    """Without its unit."""
    if math.isnan(value):
        return MISSING
    text = f"{100 * value:{sign}.2f}" if is_accuracy(metric) else f"{value:{sign}.4g}"
    return text.replace("-", "−")


def level(value: float, metric: str) -> str:
    return score(value, metric) + ("%" if is_accuracy(metric) else "")


def gap(value: float, metric: str) -> str:
    return score(abs(value), metric) + (" points" if is_accuracy(metric) else "")


def span(interval: Interval, metric: str, sign: str = "") -> str:
    if not interval.is_known:
        return MISSING
    return f"{score(interval.low, metric, sign)} to {score(interval.high, metric, sign)}"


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
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:.0f} min"


def option_value(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, float):
        return f"{value:.3g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def settings(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={option_value(value)}" for key, value in point.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def seeds(complete: int, diverged: int) -> str:
    return f"{complete} (+{diverged} diverged)" if diverged else str(complete)


def listed(words: Iterable[str], last: str = "and") -> str:
    *rest, final = words
    return f"{', '.join(rest)} {last} {final}" if rest else final
