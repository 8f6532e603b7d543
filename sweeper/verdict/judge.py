"""The intervals of one verdict, which share their variances and are corrected together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from sweeper.record.precision import luck_of_the_pick, measure_all
from sweeper.record.selection import direction
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import Weights, asked
from sweeper.spec.metrics import Metric, in_split, is_scored
from sweeper.stats.measurement import Contrast, sharing_variance
from sweeper.stats.spread import NO_SPREAD, Spread
from sweeper.trainer import Guessing
from sweeper.verdict.intervals import Interval, interval_of, intervals_together


class Judge:
    def __init__(self, snapshot: Snapshot, metric: Metric, whole: Snapshot | None = None) -> None:
        """`whole` is the snapshot before a query narrowed it to some of its configs."""
        self.snapshot, self.sweep, self.metric = snapshot, snapshot.sweep, metric
        self.direction = direction(metric)
        self.evidence = {
            name: replace(each, is_exhausted=(whole or snapshot).evidence[name].is_exhausted)
            for name, each in snapshot.evidence.items()
        }
        self.scores = {name: each.scores(metric) for name, each in self.evidence.items()}
        self.margin = self.sweep.search.margin if self.takes_margin else None
        alone = measure_all(self.evidence.values(), metric)
        self.measured = sharing_variance(alone)
        self.levels = {name: interval_of({name: 1}, self.measured, metric) for name in alone}
        self._of_configs = {name: replace(each, luck=NO_SPREAD) for name, each in alone.items()}
        self.asked = [weights for weights in asked(self.sweep) if self.can_measure(weights)]
        self.comparisons = self.count(self.asked)
        self._intervals = dict(zip(map(key_of, self.asked), self.together(self.asked), strict=True))

    @property
    def takes_margin(self) -> bool:
        """Whether `search.margin` is in this metric's unit. All shares have the same."""
        ours, its = self.metric, self.snapshot.margin_metric
        are_twins = is_scored(ours) and is_scored(its) and in_split(ours, "") == in_split(its, "")
        return ours == its or are_twins or (ours.is_share and its.is_share)

    @property
    def examples(self) -> str:
        """What the interval for the sampling error is over, such as `images`."""
        return next(
            (
                trainer.sampled_examples
                for trainer in self.sweep.trainers
                if trainer.sampled_examples
            ),
            "",
        )

    def count(self, comparisons: Iterable[Weights]) -> int:
        """How many intervals must hold together.

        Where the same seeds pick a winner and measure it, any config might have been the one
        reported. Intervals that hold for them all hold for the lucky one too.
        """
        return sum(math.prod(self.evidence[n].picked_from for n in each) for each in comparisons)

    def can_measure(self, contestants: Iterable[str]) -> bool:
        return all(name in self.measured for name in contestants)

    def together(self, comparisons: Sequence[Weights]) -> list[Interval]:
        """Of comparisons that can be measured, corrected for each other."""
        return intervals_together(comparisons, self.measured, self.metric, self.count(comparisons))

    def interval(self, weights: Weights) -> Interval:
        """Of one of the comparisons that the sweep asks for."""
        return self._intervals.get(key_of(weights), Interval())

    def of_configs(self, weights: Weights) -> Interval:
        """Over seeds alone, for exactly these winners: Student's, or Welch's with Bonferroni."""
        if not self.can_measure(weights):
            return Interval()
        comparisons = self.comparisons if len(weights) > 1 else 1
        return interval_of(weights, self._of_configs, self.metric, comparisons)

    def rests_on_the_pick(self, weights: Weights) -> bool:
        """Whether noise in choosing among configs that were all tried could explain a gap."""
        picks = {name: self._picks[name] for name in weights if self._picks[name].variance}
        with_picks = {name: replace(self.measured[name], luck=luck) for name, luck in picks.items()}
        contrast = Contrast(weights, self.measured | with_picks)
        return bool(picks) and contrast.reach() >= abs(contrast.estimate)

    @cached_property
    def _picks(self) -> dict[str, Spread]:
        return {name: luck_of_the_pick(each, self.metric) for name, each in self.evidence.items()}

    def flattered(self, contestants: Iterable[str]) -> list[str]:
        """Those whose means leave out a seed that diverged."""
        return [name for name in contestants if name in self.measured and self.measured[name].bias]

    def is_equal(self, weights: Weights) -> bool:
        """Contestants that have learned nothing are alike for a reason that settles nothing."""
        is_doubtful = self.guessing.keys() & weights or self.flattered(weights)
        return self.interval(weights).is_within(self.margin) and not is_doubtful

    @cached_property
    def guessing(self) -> dict[str, Guessing]:
        """The contestants that do no better than an answer given without a look at the input."""
        metric = self.metric
        seeds = {name: each.complete(metric) for name, each in self.evidence.items()}
        scored = [trial for own in seeds.values() for trial in own]
        guesses = (
            trainer.guessing(self.snapshot, scored, metric) for trainer in self.sweep.trainers
        )
        if not scored or not (guess := next(filter(None, guesses), None)):
            return {}
        means = {name: fmean(t.metrics[metric] for t in own) for name, own in seeds.items() if own}
        return {
            n: guess for n, mean in means.items() if self.direction * (mean - guess.with_luck) <= 0
        }


def key_of(weights: Weights) -> frozenset[tuple[str, float]]:
    return frozenset(weights.items())
