"""Variances that are themselves estimates, and the intervals that they give."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, variance
from typing import NamedTuple

import scipy

ALPHA = 0.05
_FEWEST_TO_SHARE = 3
_MOST_BORROWED = 12
"""Degrees of freedom. A few variances that look alike are no proof that they are."""


class Spread(NamedTuple):
    """An estimated variance, and the degrees of freedom that say how sure it is."""

    variance: float = math.nan
    freedom: float = 0
    in_common: float = math.inf
    """Where it was shared, the degrees of freedom of all the sharers. No sum of theirs has more."""

    @classmethod
    def within(cls, groups: Iterable[Sequence[float]]) -> "Spread":
        """Of scores around the means of their own groups."""
        return pooled(cls(variance(each), len(each) - 1) for each in groups if len(each) > 1)

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.variance)

    def times(self, factor: float) -> "Spread":
        return Spread(self.variance * factor, self.freedom, self.in_common)

    def reach(self, comparisons: int = 1) -> float:
        """Half the width of Student's interval, widened so that `comparisons` hold together.

        NaN for a variance of zero, since scores that all tie say nothing of their spread.
        """
        if not self.variance > 0:
            return math.nan
        return -float(scipy.special.stdtrit(self.freedom, ALPHA / comparisons / 2)) * self.sd

    def p_value(self, estimate: float) -> float:
        return 2 * float(scipy.special.stdtr(self.freedom, -abs(estimate) / self.sd))

    @property
    def sd(self) -> float:
        return math.sqrt(self.variance)

    def leaning_on(self, prior: "Spread") -> "Spread":
        """Surer for the prior, but never smaller: luck that has shown itself is not argued away."""
        both = pooled([self, prior])
        return Spread(max(self.variance, both.variance), both.freedom)


NO_SPREAD = Spread(0, math.inf)


def pooled(spreads: Iterable[Spread]) -> Spread:
    """From several estimates of one variance."""
    known = [each for each in spreads if each.is_known]
    if not (freedom := sum(each.freedom for each in known)):
        return Spread()
    return Spread(sum(each.variance * each.freedom for each in known) / freedom, freedom)


def total(spreads: Sequence[Spread]) -> Spread:
    """Of a sum of independent parts, with Satterthwaite's degrees of freedom."""
    whole = sum(each.variance for each in spreads)
    if not whole > 0:
        return Spread() if math.isnan(whole) else NO_SPREAD
    freedom = 1 / sum((each.variance / whole) ** 2 / each.freedom for each in spreads)
    return Spread(whole, min(freedom, *(each.in_common for each in spreads)))


def shared(spreads: Sequence[Spread]) -> list[Spread]:
    """Each leans on the others, as far as they look alike (Smyth 2004)."""
    varying = [each for each in spreads if each.variance > 0]
    if len(varying) < _FEWEST_TO_SHARE:
        return list(spreads)
    freedom = sum(each.freedom for each in varying)
    others = freedom - max(each.freedom for each in varying)
    prior = _prior(varying, min(others / 2, _MOST_BORROWED))
    return [
        each.leaning_on(prior)._replace(in_common=freedom) if each.variance > 0 else each
        for each in spreads
    ]


def _prior(spreads: Sequence[Spread], most: float) -> Spread:
    """The typical variance, and how alike the true ones are, from their logarithms."""

    def bias(freedom: float) -> float:
        return float(scipy.special.digamma(freedom / 2)) - math.log(freedom / 2)

    def scatter(freedom: float) -> float:
        return float(scipy.special.zeta(2, freedom / 2))

    logs = [math.log(each.variance) - bias(each.freedom) for each in spreads]
    unexplained = variance(logs) - fmean(scatter(each.freedom) for each in spreads)
    freedom = most
    if unexplained > scatter(most):
        freedom = scipy.optimize.brentq(lambda guess: scatter(guess) - unexplained, 1e-3, most)
    # Variances that are closer than chance would have them make the logarithms' mean too high.
    return Spread(min(math.exp(fmean(logs)), pooled(spreads).variance), freedom)
