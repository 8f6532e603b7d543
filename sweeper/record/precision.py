"""How precisely seeds measure a comparison, and how many of them a margin calls for.

Seeds are added by Stein's two stages. The first `search.confirm` seeds of each contestant give the
spread, and the spread alone decides how many seeds there are in all. A mean is independent of the
spread, so an interval from that first spread and the mean of all seeds keeps its level.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import variance
from typing import NamedTuple

import scipy

from sweeper.record.selection import Candidate
from sweeper.spec.contrasts import asked
from sweeper.spec.sweep import Sweep

ALPHA = 0.05


class Term(NamedTuple):
    """One contestant's part in a weighted sum of means."""

    weight: float
    spread_from: Sequence[float]
    """The scores that its variance is taken from."""
    seeds: int
    """How many scores its mean is of."""


def half_width(terms: Sequence[Term], comparisons: int = 1) -> float:
    """Of Welch's interval, widened so that `comparisons` such intervals hold together.

    NaN where a term has one score, or where no term's scores differ.
    """
    if any(len(term.spread_from) < 2 for term in terms):
        return math.nan
    parts = [term.weight**2 * variance(term.spread_from) / term.seeds for term in terms]
    if not (total := sum(parts)):
        return math.nan
    freedom = 1 / sum(
        (part / total) ** 2 / (len(term.spread_from) - 1)
        for part, term in zip(parts, terms, strict=True)
    )
    return -float(scipy.special.stdtrit(freedom, ALPHA / comparisons / 2)) * math.sqrt(total)


def seeds_needed(sweep: Sweep, winners: Mapping[str, Candidate]) -> int:
    """The confirmations for every contestant alike, whatever `search.max_confirm` allows.

    An interval that reaches half the margin each way either excludes zero or lies within the
    margin, so every comparison ends in a verdict.
    """
    search, metric = sweep.search, sweep.tested_accuracy
    assert search.margin
    first = {
        name: [
            trial.metrics[metric]
            for trial in winner.confirmations
            if trial.state == "complete" and trial.repeat < search.confirm
        ]
        for name, winner in winners.items()
    }
    comparisons, needed = asked(sweep), search.confirm
    for weights in comparisons:
        terms = [Term(weight, first.get(name, ()), 1) for name, weight in weights.items()]
        if not math.isnan(of_one_seed := half_width(terms, len(comparisons))):
            needed = max(needed, math.ceil((2 * of_one_seed / search.margin) ** 2))
    return needed
