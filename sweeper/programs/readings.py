"""What a trial's program has reported: its curves, and the last value of each metric."""

import math
import re
import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass

from sweeper.errors import Diverged, SweeperError, suggest
from sweeper.programs.output import Line, numbers_in
from sweeper.record.trials import RESTARTS, Evaluation
from sweeper.spec.metrics import PARAMS, SECONDS, in_split, is_scored, split_of
from sweeper.text import wording
from sweeper.trainer import Assignment

MOST_METRICS = 100
POINTS_PER_DOUBLING = 100
"""A curve keeps twice this many points, and then this many more each time its length doubles."""
_NAME = re.compile(r"[\w-][\w. -]*(/[\w-][\w. -]*)*")
_LONGEST_NAME = 200
_SPLIT_WORDS = [{"train", "training"}, {"val", "valid", "validation", "dev"}, {"test", "testing"}]


class Misread(SweeperError):
    """The spec's metrics don't fit what the program reports, so other trials would fail too."""


def misnamed(metric: str) -> str | None:
    if _NAME.fullmatch(metric) and len(metric) <= _LONGEST_NAME:
        return None
    return f"{metric!r:.80} can't be a metric's name in MLflow. Use letters, digits and '_-./'."


@dataclass
class _Series:
    points: int = 0
    last_kept: int = -1
    """The step."""
    value_kept: float = math.nan
    left_out: int | None = None
    """The step of the latest value, if the curve lacks that value."""


class Readings:
    def __init__(self, job: Assignment) -> None:
        self._sweep, self._scores_test = job.sweep, job.scores_test
        self.latest: dict[str, float] = {}
        """A trial's score is its last report. Its best would reward noise, and long curves."""
        self.unsent: deque[Evaluation] = deque()
        self.warnings: dict[str, str] = {}
        """By metric."""
        self._patterns = {
            name: re.compile(declared.pattern)
            for name, declared in job.sweep.declared.items()
            if declared.pattern
        }
        self.printed: dict[str, frozenset[str]] = {}
        """For each metric that a pattern found, the words that came before its first match."""
        self._logged: set[str] = set()
        self._scored: dict[str, float] = {}
        self._series: dict[str, _Series] = {}
        for point in job.trial.curve:
            for name in point.metrics:
                series = self._series.setdefault(name, _Series())
                series.points += 1
                series.last_kept, series.value_kept = point.step, point.metrics[name]
        self._earlier = {name: series.last_kept for name, series in self._series.items()}
        self._counts: Counter[tuple[str, bool]] = Counter()
        """Of each metric's reports, logged and printed apart, since a program may do both."""
        self._known = job.trial.metrics if job.checkpoint else {}
        self._restarts = job.trial.metrics.get(RESTARTS, 0) + 1

    def log(self, metrics: Mapping[str, float], step: int | None, is_result: bool = False) -> None:
        """A function's result may repeat its last report, and a log what `trial.score` returned."""
        known = self.latest if is_result else self._scored
        own = {name: value for name, value in metrics.items() if known.get(name) != value}
        for name in own:
            self._check_name(name)
        if len(self._logged | own.keys()) > MOST_METRICS:
            raise Misread(f"A trial may report at most {MOST_METRICS} different metrics.")
        self._logged |= own.keys()
        for name, value in own.items():
            self._add(name, value, step)

    def scored(self, metrics: Mapping[str, float], step: int | None) -> None:
        """From `trial.score`."""
        self._scored = dict(metrics)
        for name, value in metrics.items():
            if is_scored(name):
                self._add(name, value, step)
            else:
                self.latest[name] = value

    def read(self, line: Line) -> None:
        for name, pattern in self._patterns.items():
            for found in () if name in self._logged else numbers_in(line.text, pattern):
                self._check_same_kind_of_line(name, found.words)
                is_share = found.is_percentage and self._sweep.metric(name).is_share
                value = round(found.value / 100, 15) if is_share else found.value
                self._add(name, value, None, is_point=not line.is_redrawn)

    def check_finite(self, is_over: bool) -> None:
        """An infinite loss may yet come down, whereas NaN stays."""
        for name in (*self._sweep.objectives, self._test_twin):
            value = self.latest.get(name, 0)
            if math.isnan(value) or (is_over and math.isinf(value)):
                raise Diverged(f"it reported {name} as {value}")

    def lacks_objective(self) -> bool:
        return any(name not in self.latest for name in self._sweep.objectives if name != SECONDS)

    def check_complete(self) -> None:
        """Once the program has ended well. Other arms may report metrics that this one doesn't."""
        sweep = self._sweep
        for name in dict.fromkeys([*sweep.objectives, *self._patterns]):
            if name in self.latest or name == SECONDS or self._is_withheld(name):
                continue
            if name in (*sweep.objectives, self._test_twin):
                raise Misread(self._absence(name))
            if name not in self._known:
                if len(sweep.arm_names) == 1:
                    raise Misread(self._absence(name))
                self.warnings[name] = self._absence(name)
        if (size := self.latest.get(PARAMS, 0)) > (limit := sweep.search.max_params or size):
            raise SweeperError(f"{size:,.0f} parameters are over search.max_params ({limit:,}).")

    def close_curves(self) -> None:
        """Each ends in its metric's last value."""
        for name, series in self._series.items():
            if series.left_out is not None and math.isfinite(self.latest[name]):
                self._keep(name, max(series.left_out, series.last_kept + 1))

    @property
    def _test_twin(self) -> str:
        return in_split(self._sweep.objective, "test")

    def _is_withheld(self, name: str) -> bool:
        """A search never sees test scores, whatever its program prints."""
        return split_of(name) == "test" and not self._scores_test

    def _add(self, name: str, value: float, step: int | None, is_point: bool = True) -> None:
        if self._sweep.metric(name).is_share and math.isfinite(value) and not 0 <= value <= 1:
            raise Misread(
                f"{name} is a share, from 0 to 1, but the program reported {value:g}. Report a "
                "share, print a % after the number, or remove `unit: share`."
            )
        if self._is_withheld(name):
            return
        self.latest[name] = value
        if split_of(name) == "test":
            return
        if step is None:
            count = name, name in self._logged
            self._counts[count] += is_point
            step = self._earlier.get(name, 0) + self._counts[count]
            if name in self._earlier and name == self._sweep.objective:
                self.latest[RESTARTS] = self._restarts
        series = self._series.setdefault(name, _Series())
        series.left_out = None if (step, value) == (series.last_kept, series.value_kept) else step
        if is_point and step > series.last_kept and math.isfinite(value):
            series.points += 1
            stride = 2 ** ((series.points - 1) // (2 * POINTS_PER_DOUBLING)).bit_length()
            if series.points % stride == 0:
                self._keep(name, step)

    def _keep(self, name: str, step: int) -> None:
        if not (self.unsent and self.unsent[-1].step == step):
            self.unsent.append(Evaluation(step, None, time.time(), {}))
        self.unsent[-1].metrics[name] = self.latest[name]
        if name == self._sweep.objective and RESTARTS in self.latest:
            self.unsent[-1].metrics[RESTARTS] = self._restarts
        series = self._series[name]
        series.last_kept, series.value_kept, series.left_out = step, self.latest[name], None

    def _check_name(self, name: str) -> None:
        if complaint := misnamed(name):
            raise Misread(complaint)
        sweep = self._sweep
        is_declared = name in sweep.declared or in_split(name, "val") in sweep.declared
        if name == SECONDS or (is_scored(name) and name in sweep.metrics and not is_declared):
            raise Misread(
                f"Sweeper measures {name} itself, in the same way for every arm. Give yours "
                "another name" + ", or call trial.score(model)." * (name != SECONDS)
            )

    def _check_same_kind_of_line(self, name: str, words: frozenset[str]) -> None:
        first = self.printed.setdefault(name, words)
        if words == first:
            return
        differing = wording.listed(map(repr, sorted(words ^ first)), "or")
        complaint = (
            f"The pattern of {name} matches in different kinds of line, with and without the word "
            f"{differing}"
        )
        if any(bool(words & split) != bool(first & split) for split in _SPLIT_WORDS):
            raise Misread(
                f"{complaint}. Lengthen it, so that it matches only the one that you mean."
            )
        self.warnings.setdefault(name, f"{complaint}. The last match is the trial's score.")

    def _absence(self, name: str) -> str:
        if pattern := self._patterns.get(name):
            return f"The pattern of {name}, '{pattern.pattern}', matched no line that it printed."
        if name not in self._sweep.declared:
            return f"It gave Sweeper no module to score on {name}. Return one, or call trial.score."
        hint = f" Of those that it reported: {suggest(name, self.latest)}" * bool(self.latest)
        return (
            f"It never reported {name}. Give metrics.{name} a `pattern`, call trial.log, or return "
            f"it from a function in a dict.{hint}"
        )
