"""The luck of a search: how much the score of its winner would vary if it were run again."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from sweeper.stats.spread import Spread, pooled

# The method page says how these were chosen, and `benchmarks.verdicts` checks them.
_TO_FULL_LENGTH = 0.7
_MOST_OVER_PLAIN = 1.25
_LONG = 20
_FREEDOM = 2
_UNLIKELY = 0.01
_LEAST_ERROR = 0.001
_RANKINGS = 400


def luck_of_one_search(scores: Sequence[float], tried: int, length: float) -> Spread:
    """`scores` are those of the configs that could have won, in the order in which they placed.

    The rest of the `tried` configs count as the last of these. `length` is how many independent
    draws the search is worth.

    The plain bootstrap rests on the gap between the first two places, which is often small by
    chance. So this is Gini's mean difference in a search half as long, which takes in more places.
    Where those reach down to hopeless configs, the plain bootstrap bounds it.
    """
    if len(scores) < 2:
        return Spread()
    # The longer the search, the more of its leaders are ranked by noise, which their gaps hide.
    length *= min(1, _LONG / length) ** 0.25
    order, ahead = np.argsort(scores), np.arange(len(scores)) / tried
    values = np.take(scores, order) - scores[0]

    def wins(draws: float) -> np.ndarray:
        return -np.diff((1 - ahead) ** draws, append=0)[order]

    below, plain = np.cumsum(wins(length / 2))[:-1], wins(length)
    smooth = math.sqrt(math.pi) * (np.diff(values) @ (below * (1 - below))) * length / (length - 1)
    bound = _MOST_OVER_PLAIN**2 * (plain @ (values - plain @ values) ** 2)
    variance = float(min((_TO_FULL_LENGTH * smooth) ** 2, bound))
    return Spread(variance, min(_FREEDOM, len(scores) - 1))


def luck_of_searches(between: Spread, of_seeds: float, alone: Sequence[Spread]) -> Spread:
    """From the spread `between` the winners' means, of which seeds explain a variance `of_seeds`.

    Two or three searches say little, so what each one shows `alone` counts too, unless the winners
    lie too close together for that to be believed.
    """
    seen = Spread(max(0, between.variance - of_seeds), between.freedom)
    if not (prior := pooled(alone)).is_known:
        return seen
    chi_square = float(scipy.special.chdtri(between.freedom, 1 - _UNLIKELY))
    believable = max(between.variance, of_seeds) * between.freedom / chi_square
    return seen.leaning_on(Spread(min(prior.variance, believable), _FREEDOM))


def luck_of_noisy_choice(losses: Sequence[float], sd: float, scores: Sequence[float]) -> Spread:
    """Of the winner's score, if these same configs were ranked again by losses with that noise."""
    again = np.random.default_rng(0).normal(losses, sd, (_RANKINGS, len(losses)))
    return Spread(float(np.take(scores, again.argmin(axis=1)).var()), _FREEDOM)


def luck_carried_over(luck: Spread, known: float, other: float, noise: Spread) -> Spread:
    """From a share that the search saw, at the level `known`, to one at the level `other`.

    Shares spread more towards 50%, and two configs differ at least as two seeds do.
    """
    known = min(max(known, _LEAST_ERROR), 1 - _LEAST_ERROR)
    growth = max(1, other * (1 - other) / (known * (1 - known)))
    return Spread(luck.variance * growth + noise.variance, luck.freedom)
