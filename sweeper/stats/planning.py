"""The further seeds or searches that would make intervals as narrow as is wanted."""

from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import scipy

from sweeper.stats.measurement import Contrast, Effort, Measurement

_HARDEST = 25
"""The goals that a plan is made for. Among thousands, the others are met on the way."""
_WORTH_NARROWING = 0.1
"""The least share of an interval's variance that seeds or searches are added for."""
_STAYS_UNDECIDED = 0.2


class Goal(NamedTuple):
    weights: Mapping[str, float]
    reach: float
    """Half the width that its interval should have."""


def plan_for(
    goals: Sequence[Goal],
    measured: Mapping[str, Measurement],
    comparisons: int,
    least: Effort,
    most: Effort,
    cost: Callable[[Effort], float],
) -> tuple[Effort, bool]:
    """Add seeds or searches, whichever narrows more for its cost. Also says if that sufficed."""
    goals = sorted(goals, key=lambda g: g.reach / Contrast(g.weights, measured).reach(comparisons))
    goals = goals[:_HARDEST]
    names = {name for goal in goals for name in goal.weights}

    def shortfall(plan: Effort) -> tuple[float, float]:
        """How many times too wide the worst interval is, and the seeds' share of its variance."""
        then = {name: measured[name].under(plan) for name in names}
        contrasts = ((Contrast(goal.weights, then), goal.reach) for goal in goals)
        return max(
            (each.reach(comparisons) / reach, each.noise.variance / each.spread.variance)
            for each, reach in contrasts
        )

    def gain(step: Effort) -> float:
        return (max(1, shortfall(step)[0]) ** -2 - too_wide**-2) / (cost(step) - cost(plan))

    plan = least
    while goals:
        too_wide, of_seeds = shortfall(plan)
        if too_wide <= 1:
            break
        steps = []
        if plan.seeds < most.seeds and of_seeds >= _WORTH_NARROWING:
            steps.append(plan._replace(seeds=_next(plan.seeds, most.seeds)))
        if plan.searches < most.searches and 1 - of_seeds >= _WORTH_NARROWING:
            steps.append(plan._replace(searches=_next(plan.searches, most.searches)))
        if not steps:
            return plan, False
        plan = max(steps, key=gain)
    return plan, True


def _next(count: int, most: int) -> int:
    return min(most, count + max(1, count // 20))


def reach_that_decides(contrast: Contrast, margin: float) -> float:
    """The reach at which it would probably exclude zero or lie within the margin, which may be 0.

    The true gap is as uncertain as today's data leave it, so it may be smaller than it looks.
    """
    gap = NormalDist(abs(contrast.estimate), contrast.spread.sd)

    def undecided(reach: float) -> float:
        least = max(0, margin - reach)
        return gap.cdf(reach) - gap.cdf(least) + gap.cdf(-least) - gap.cdf(-reach)

    far = margin + gap.mean + 3 * gap.stdev
    # As a share of `far`, since the solver's tolerance may be larger than a small loss.
    share = scipy.optimize.brentq(
        lambda share: undecided(share * far) - _STAYS_UNDECIDED, margin / 2 / far, 1
    )
    return float(share * far)
