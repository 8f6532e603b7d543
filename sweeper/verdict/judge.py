"""The intervals of one verdict, which share their variances and are corrected together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from sweeper.record.evidence import gather
from sweeper.record.precision import luck_of_the_pick, measure_all
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import Weights, asked
from sweeper.stats.measurement import Contrast, sharing_variance
from sweeper.stats.spread import NO_SPREAD, Spread
from sweeper.verdict.intervals import Interval, interval_of, intervals_together, own_intervals
from sweeper.vision.analysis.guessing import Guessing, best_guess
from sweeper.vision.metrics import is_accuracy


class Judge:
    def __init__(self, snapshot: Snapshot, metric: str, whole: Snapshot | None = None) -> None:
        """`whole` is the snapshot before a query narrowed it to some of its configs."""
        self.snapshot, self.sweep, self.metric = snapshot, snapshot.sweep, metric
        self.evidence = {each.contestant: each for each in gather(snapshot)}
        for each in gather(whole) if whole else ():
            if own := self.evidence.get(each.contestant):
                self.evidence[each.contestant] = replace(own, is_exhausted=each.is_exhausted)
        self.scores = {name: each.scores(metric) for name, each in self.evidence.items()}
        self.margin = self.sweep.search.margin if is_accuracy(metric) else None
        alone = measure_all(self.evidence.values(), metric)
        self.measured, self.levels = sharing_variance(alone), own_intervals(alone, metric)
        self._of_configs = {name: replace(each, luck=NO_SPREAD) for name, each in alone.items()}
        self.asked = [weights for weights in asked(self.sweep) if self.can_measure(weights)]
        self.comparisons = self.count(self.asked)
        self._intervals = dict(zip(map(_key, self.asked), self.together(self.asked), strict=True))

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
        return self._intervals.get(_key(weights), Interval())

    def of_configs(self, weights: Weights) -> Interval:
        """Over seeds alone, for exactly these winners: Student's, or Welch's with Bonferroni."""
        if not self.can_measure(weights):
            return Interval()
        comparisons = self.comparisons if len(weights) > 1 else 1
        contrast = Contrast(weights, self._of_configs)
        return interval_of(contrast, contrast.reach(comparisons), self.metric, weights)

    def rests_on_the_pick(self, weights: Weights) -> bool:
        """Whether noise in choosing among configs that were all tried could explain a gap."""
        picks = {name: self._picks[name] for name in weights if self._picks[name].variance}
        with_picks = {name: replace(self.measured[name], luck=luck) for name, luck in picks.items()}
        contrast = Contrast(weights, self.measured | with_picks)
        return bool(picks) and contrast.reach() >= abs(contrast.estimate)

    @cached_property
    def _picks(self) -> dict[str, Spread]:
        return {name: luck_of_the_pick(each, self.metric) for name, each in self.evidence.items()}

    def is_equal(self, weights: Weights) -> bool:
        """Contestants that have learned nothing are alike for a reason that settles nothing."""
        return self.interval(weights).is_within(self.margin) and not self.guessing.keys() & weights

    @cached_property
    def guessing(self) -> dict[str, Guessing]:
        """The contestants that do no better than an answer given without a look at the image."""
        seeds = {name: each.complete(self.metric) for name, each in self.evidence.items()}
        scored = [trial for own in seeds.values() for trial in own]
        if not scored or not is_accuracy(self.metric):
            return {}
        guess = best_guess(self.snapshot, scored, self.metric)
        means = {n: fmean(t.metrics[self.metric] for t in own) for n, own in seeds.items() if own}
        return {name: guess for name, mean in means.items() if mean <= guess.with_luck}


def _key(weights: Weights) -> frozenset[tuple[str, float]]:
    return frozenset(weights.items())
