"""What is known of each contestant's score, and the intervals for comparisons between them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from sweeper.stats.spread import NO_SPREAD, Spread, shared, total


class Effort(NamedTuple):
    """What each contestant gets."""

    searches: int
    seeds: int
    """For the winner of each search."""

    def __str__(self) -> str:
        if self.searches == 1:
            return f"{self.seeds:,} seeds of its winner"
        return f"{self.searches:,} searches with {self.seeds:,} seeds of each winner"


@dataclass(frozen=True)
class Measurement:
    """The mean score of a contestant's winners, and why it is uncertain."""

    mean: float
    searches: int
    seeds: float
    """For each search."""
    noise: Spread
    """Between the seeds of one config."""
    luck: Spread = NO_SPREAD
    """Between the winners of independent searches."""
    first_noise: Spread | None = None
    """That of the first seeds, where it decided how many there are in all."""
    bias: int = 0
    """1 if the mean is too high by an unknown amount, and -1 if it is too low."""
    by_fold: tuple[float, ...] = ()
    """Its mean in each fold, if it is the average over several."""
    overlap: float = 0
    """The examples that a fold tests on, as a share of those that it learns from."""

    def under(self, plan: Effort) -> "Measurement":
        """As it would be after that many trials, if they showed the same spreads."""
        more_seeds = plan.searches * (plan.seeds - 1) - self.searches * (self.seeds - 1)
        more_searches = plan.searches - self.searches
        return replace(
            self,
            searches=plan.searches,
            seeds=plan.seeds,
            noise=Spread(self.noise.variance, self.noise.freedom + max(0, more_seeds)),
            luck=Spread(self.luck.variance, self.luck.freedom + max(0, more_searches)),
        )


def averaged(parts: Sequence[Measurement]) -> Measurement:
    """The plain mean of measurements that are independent of each other."""
    searches, seeds = min(each.searches for each in parts), min(each.seeds for each in parts)

    def of_seeds(spreads: Iterable[Spread]) -> Spread:
        shares = (searches * seeds / (each.searches * each.seeds) for each in parts)
        return _of_mean(spreads, shares)

    has_first = any(each.first_noise for each in parts)
    return Measurement(
        fmean(each.mean for each in parts),
        searches,
        seeds,
        of_seeds(each.noise for each in parts),
        _of_mean((each.luck for each in parts), (searches / each.searches for each in parts)),
        of_seeds(each.first_noise or each.noise for each in parts) if has_first else None,
        next((each.bias for each in parts if each.bias), 0),
    )


def _of_mean(spreads: Iterable[Spread], shares: Iterable[float]) -> Spread:
    parts = [spread.times(share) for spread, share in zip(spreads, shares, strict=True)]
    return total(parts).times(1 / len(parts) ** 2)


def _between_folds(terms: Sequence[tuple[float, Measurement]]) -> Spread:
    """Of the mean over folds, whose training sets overlap (Nadeau and Bengio 2003)."""
    weighted = ([weight * score for score in each.by_fold] for weight, each in terms)
    if not (by_fold := list(map(sum, zip(*weighted, strict=True)))) or math.isnan(sum(by_fold)):
        return Spread()
    return Spread.within([by_fold]).times(1 / len(by_fold) + terms[0][1].overlap)


def sharing_variance(alone: Mapping[str, Measurement]) -> dict[str, Measurement]:
    noise = shared([each.noise for each in alone.values()])
    luck = shared([each.luck for each in alone.values()])
    first = shared([each.first_noise or Spread() for each in alone.values()])
    return {
        name: replace(
            each, noise=noise[at], luck=luck[at], first_noise=each.first_noise and first[at]
        )
        for at, (name, each) in enumerate(alone.items())
    }


class Contrast:
    """A weighted sum of contestants' means."""

    def __init__(self, weights: Mapping[str, float], measured: Mapping[str, Measurement]) -> None:
        terms = [(weight, measured[name]) for name, weight in weights.items()]
        self.estimate = sum(weight * each.mean for weight, each in terms)
        noise, first, luck = [], [], []
        for weight, each in terms:
            share = weight**2 / each.searches
            noise.append(each.noise.times(share / each.seeds))
            first.append((each.first_noise or each.noise).times(share / each.seeds))
            luck.append(each.luck.times(share))
        self.noise, at_first, of_luck = total(noise), total(first), total(luck)
        self.spread = total([self.noise, of_luck])
        # The widest of these gives the interval. Luck brings degrees of freedom, but must never
        # narrow it. Stein's, from the first seeds, keeps its level although they decided how many
        # there are; the plain one is wider where a later seed strayed.
        widest_of = {self.spread, self.noise, total([at_first, of_luck]), at_first}
        self._spreads = [each for each in widest_of if each.variance > 0 and self.spread.is_known]
        # The folds' scores hold the seeds' and the searches' luck too, so one seed each will do.
        if (between_folds := _between_folds(terms)).variance > 0:
            self._spreads.append(between_folds)
        # A biased mean gives only a bound, and only on a gap that the bias can't have made.
        leans = [weight * each.bias for weight, each in terms if each.bias]
        self.is_understated = bool(leans)
        if leans and not (len(terms) > 1 and all(lean * self.estimate < 0 for lean in leans)):
            self._spreads = []

    def reach(self, comparisons: int = 1) -> float:
        """Half the interval's width; NaN where the data give none."""
        return max((each.reach(comparisons) for each in self._spreads), default=math.nan)

    @property
    def p_value(self) -> float:
        return max((each.p_value(self.estimate) for each in self._spreads), default=1)


def reaches_together(contrasts: Sequence[Contrast], comparisons: int) -> list[float]:
    """Holm's steps: each difference that is found leaves one comparison fewer to correct for."""
    reaches = [math.nan] * len(contrasts)
    is_stepping = True
    for at in sorted(range(len(contrasts)), key=lambda at: contrasts[at].p_value):
        reaches[at] = contrasts[at].reach(max(1, comparisons))
        is_stepping = is_stepping and reaches[at] < abs(contrasts[at].estimate)
        comparisons -= is_stepping
    return reaches
