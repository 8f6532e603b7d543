"""The intervals of one verdict, which share their variances and are corrected together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from sweeper.record.evidence import Evidence, over_settings
from sweeper.record.precision import luck_of_the_pick, measure_average
from sweeper.record.selection import direction
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import Weights, asked
from sweeper.spec.metrics import Metric, in_split, is_scored
from sweeper.stats.measurement import Contrast, sharing_variance
from sweeper.stats.spread import NO_SPREAD, Spread, total
from sweeper.trainer import Guessing
from sweeper.verdict.intervals import Interval, interval_of, intervals_together


class Judge:
    """Of a sweep with settings, it judges the average over them."""

    def __init__(
        self, snapshot: Snapshot, metric: Metric, whole: Snapshot | None = None, among: int = 1
    ) -> None:
        """`whole` is the snapshot before a query narrowed it to some of its configs.

        `among` is how many settings or metrics are judged alike, and so are corrected for.
        """
        self.snapshot, self.sweep, self.metric = snapshot, snapshot.sweep, metric
        self.direction = direction(metric)
        self._among, before = among, (whole or snapshot).by_setting
        self.by_setting = {
            name: Judge(within, metric, before[name], among * len(self.sweep.settings))
            for name, within in snapshot.by_setting.items()
            if self.sweep.settings
        }
        evidence = {name: judge.evidence for name, judge in self.by_setting.items()} or {
            "": {
                name: replace(each, is_exhausted=before[""].evidence[name].is_exhausted)
                for name, each in snapshot.evidence.items()
            }
        }
        self.evidence: dict[str, Evidence] = {
            name: over_settings([own[name] for own in evidence.values()])
            for name in self.sweep.contestants
        }
        self.margin = self.sweep.search.margin if self.takes_margin else None
        alone = measure_average(evidence, self.sweep, metric)
        self.scores = {n: e.scores(metric) if n in alone else [] for n, e in self.evidence.items()}
        self.measured = sharing_variance(alone)
        self.levels = {name: interval_of({name: 1}, self.measured, metric) for name in alone}
        self._of_configs = {
            name: replace(each, luck=NO_SPREAD, by_fold=()) for name, each in alone.items()
        }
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
        picks = (math.prod(self.evidence[n].picked_from for n in each) for each in comparisons)
        return self._among * sum(picks)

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
        if judges := self.by_setting.values():
            share = 1 / len(judges) ** 2
            return {n: total([j._picks[n] for j in judges]).times(share) for n in self.evidence}
        return {name: luck_of_the_pick(each, self.metric) for name, each in self.evidence.items()}

    def flattered(self, contestants: Iterable[str]) -> list[str]:
        """Those whose means leave out a seed that diverged."""
        return [name for name in contestants if name in self.measured and self.measured[name].bias]

    def is_equal(self, weights: Weights) -> bool:
        """Contestants that have learned nothing are alike for a reason that settles nothing."""
        is_doubtful = bool(self.guessing.keys() & weights or self.flattered(weights))
        # Gaps that cancel on average are not equal to nothing.
        is_doubtful = is_doubtful or any(
            not gap.is_within(self.margin) for gap in self.found_in_settings(weights).values()
        )
        return self.interval(weights).is_within(self.margin) and not is_doubtful

    @property
    def has_folds(self) -> bool:
        return any(each.by_fold for each in self.measured.values())

    def found_in_settings(self, weights: Weights) -> dict[str, Interval]:
        """Where the gap is significant. What one fold shows is luck, so folds don't count."""
        gaps = {name: judge.interval(weights) for name, judge in self.by_setting.items()}
        return {name: gap for name, gap in gaps.items() if gap.excludes_zero and not self.has_folds}

    def is_reversed_in_a_setting(self, weights: Weights) -> bool:
        """Whether a significant gap in one setting runs against the average, or another's."""
        gaps = [self.interval(weights), *self.found_in_settings(weights).values()]
        return len({gap.estimate > 0 for gap in gaps}) > 1

    @cached_property
    def guessing(self) -> dict[str, Guessing]:
        """The contestants that do no better than an answer given without a look at the input."""
        if self.by_setting:
            found = [judge.guessing for judge in self.by_setting.values()]
            return {
                name: replace(guess, score=fmean(each[name].score for each in found))
                for name, guess in found[0].items()
                if all(name in each for each in found)
            }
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
