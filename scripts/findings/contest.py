"""The contestants of one table, and what a cell can show of them:

    METRIC           The mean ± sd over the winner's fresh seeds. A cost has no sd.
    interval METRIC  The 95% interval of that mean.
    change METRIC    The difference from the table's first row.
    OPTION           The winner's value, as of `training.lr`. Several searches give a tally.
    seeds, device    How many seeds there were, and what they ran on.
    search_seconds   Or any other column of `compare`'s compute: what all its trials took.

A difference is in bold if its interval excludes zero. For each metric, intervals are corrected for
the comparisons that `sweeper compare` makes, and for any others that the table shows.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

from sweeper.errors import InputError, suggest
from sweeper.record.compute import compute_of
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import Weights, mean_difference
from sweeper.spec.metrics import Metric
from sweeper.text import wording
from sweeper.verdict.across_sweeps import combine
from sweeper.verdict.intervals import Interval, average, standard_deviation
from sweeper.verdict.judge import Judge
from sweeper.verdict.query import choose_metric, option_names

MINUS = " minus "


class Contestant(NamedTuple):
    sweep: str
    name: str


class Contest:
    def __init__(self, snapshots: list[Snapshot]) -> None:
        self._snapshots = {snapshot.sweep.name: snapshot for snapshot in snapshots}
        self._pairs: dict[str, list[tuple[Contestant, Contestant]]] = defaultdict(list)

    def find(self, subject: str) -> Contestant:
        path, *settings = subject.split() or [""]
        name, _, arm = path.rpartition("/")
        name = name or next(iter(self._snapshots))
        if name not in self._snapshots:
            raise InputError(f"rows: {name!r} is not among the table's sweeps.")
        sweep = self._snapshots[name].sweep
        found = sweep.contestants_of(arm)
        for key, _, value in (setting.partition("=") for setting in settings):
            if key not in sweep.varied.get(arm, {}):
                raise InputError(f"rows: {path} doesn't vary {key!r}.")
            found = [
                c for c in found if wording.option_value(sweep.contestants[c].fixed[key]) == value
            ]
        if not found:
            raise InputError(f"rows: {name!r} has no contestant {subject!r}.")
        return Contestant(name, found[0])

    def ask(self, what: str, sides: list[Contestant], first: Contestant) -> Callable[[], str]:
        """A cell, to be read once all are asked for, since each difference widens the others."""
        form, _, metric = what.rpartition(" ")
        if form not in ("", "interval", "change"):
            raise InputError(f"columns: {what!r} should start with `interval` or `change`.")
        if len(sides) == 1 and form != "change":
            return partial(self._of_one, sides[0], form, metric) if what else str
        a, b = (*sides, first)[:2]
        is_difference = "/" in metric and form == ("change" if len(sides) == 1 else "")
        if a == b or not is_difference:
            return str
        self._pairs[metric].append((a, b))
        return partial(self._difference, a, b, metric)

    def _of_one(self, contestant: Contestant, form: str, what: str) -> str:
        snapshot = self._snapshots[contestant.sweep]
        evidence = snapshot.evidence[contestant.name]
        seeds = evidence.complete()
        if what == "seeds":
            return wording.seeds(len(seeds), evidence.count("diverged"))
        if what == "device":
            return ", ".join(sorted({trial.environment["device"] for trial in seeds}))
        if what in (spent := asdict(compute_of(snapshot)[contestant.name])):
            is_time = what.endswith("seconds")
            return wording.total_duration(spent[what]) if is_time else f"{spent[what]:,}"
        # A table of several sweeps may show what only some of them have.
        if "/" not in what:
            known = [key for each in self._snapshots.values() for key in option_names(each.sweep)]
            if what not in known:
                raise InputError(f"columns: no option {what!r}. {suggest(what, known)}")
            space = snapshot.sweep.contestants[contestant.name]
            winners = (space.values(winner.first.point) for winner in evidence.winners)
            return _tally([wording.option_value(each[what]) for each in winners if what in each])
        if not any(what in t.metrics for each in self._snapshots.values() for t in each.trials):
            choose_metric(snapshot, what)
        metric = snapshot.sweep.metric(what)
        scores = evidence.scores(metric)
        if form:
            level = Judge(snapshot, metric).levels.get(contestant.name, Interval())
            return wording.span(level.low, level.high, metric)
        mean = average(scores)
        if what.startswith("cost/"):
            return wording.size(mean) if what == "cost/flops" else wording.score(mean, metric)
        return _with_losses(
            _level(mean, standard_deviation(scores), metric), evidence.count("diverged")
        )

    def _difference(self, a: Contestant, b: Contestant, metric: str) -> str:
        pairs = self._pairs[metric]
        sweeps = {contestant.sweep for pair in pairs for contestant in pair}
        involved = [snapshot for name, snapshot in self._snapshots.items() if name in sweeps]
        judge = Judge(*combine(involved, metric))

        def named(contestant: Contestant) -> str:
            return "/".join(contestant) if len(sweeps) > 1 else contestant.name

        shown = [mean_difference([(named(one), named(other))]) for one, other in pairs]
        # A difference and its reverse are one comparison.
        distinct = {_sides(each): each for each in (*judge.asked, *shown)}
        own = shown[pairs.index((a, b))]
        distinct[_sides(own)] = own
        measurable = {key: each for key, each in distinct.items() if judge.can_measure(each)}
        intervals = dict(zip(measurable, judge.together(list(measurable.values())), strict=True))
        return difference_text(intervals.get(_sides(own), Interval()), judge.metric)


def _tally(values: list[str]) -> str:
    if len(values) < 2:
        return next(iter(values), wording.MISSING)
    return ", ".join(f"{value} ({count})" for value, count in Counter(values).most_common())


def _sides(weights: Weights) -> frozenset[frozenset[str]]:
    return frozenset(frozenset(n for n in weights if weights[n] * sign > 0) for sign in (1, -1))


def difference_text(interval: Interval, metric: Metric) -> str:
    estimate = re.sub(r"^[+−](?=[0.]+$)", "", wording.score(interval.estimate, metric, "+"))
    if not interval.is_known:
        return estimate
    span = wording.span(interval.low, interval.high, metric, "+")
    return f"**{estimate}** ({span})" if interval.excludes_zero else f"{estimate} ({span})"


def _level(mean: float, sd: float, metric: Metric) -> str:
    if metric.is_share or math.isnan(sd):
        return wording.mean_and_sd(mean, sd, metric)
    return f"{mean:.3f} ± {sd:.3f}".replace("-", "−")


def _with_losses(text: str, diverged: int) -> str:
    return f"{text} ({diverged} diverged)" if diverged else text
