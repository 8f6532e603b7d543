"""The command that would probably decide what a verdict leaves open, and what it would cost."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from sweeper.analysis.judge import Judge
from sweeper.metrics import is_accuracy
from sweeper.own_code.importing import SESSION
from sweeper.record.precision import SEARCHES_TO_SEE_LUCK
from sweeper.spec import wording
from sweeper.spec.contrasts import Weights
from sweeper.spec.search_options import MOST_REPEATED, Search
from sweeper.spec.sweep import Sweep
from sweeper.stats.measurement import Contrast, Effort
from sweeper.stats.planning import Goal, plan_for, reach_that_decides

_AFFORDABLE = 10
"""Times the trials so far. Beyond that it is better to ask whether the gap matters at all."""
_MARGINS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_USUAL_SEEDS = Search().confirm


class NextStep(NamedTuple):
    sentence: str
    command: str


def next_step(judge: Judge, flags: str) -> NextStep | None:
    """`flags` tell a command where the sweep is. None where further trials would not help."""
    undecided = list(filter(lambda weights: _can_be_decided(judge, weights), judge.asked))
    if not undecided or judge.snapshot.header.state != "finished":
        return None
    now = Effort(
        max(each.searches for each in judge.measured.values()),
        max(len(search.seeds) for each in judge.evidence.values() for search in each.searches),
    )
    least, margin = _to_have_intervals(judge, now), None
    if least != now and not any(judge.interval(weights).is_known for weights in undecided):
        plan, outlook = least, "would give an interval"
    else:
        plan, margin, is_enough = _plan(judge, undecided, least, _trials(judge, now))
        if plan == now and not margin:
            return None
        outlook = "would probably decide" if is_enough else "may still not decide"
        outlook += " this" if len(judge.asked) == 1 else " what is still open"
    if margin:
        outlook += f", if gaps below {wording.gap(margin, judge.metric)} count as equal"
    sweeps = {sweep.name: sweep for sweep in map(judge.snapshot.rules, judge.evidence)}
    commands = (_command(sweep, plan, margin, flags) for sweep in sweeps.values())
    sentence = f"Giving each contestant {plan} {outlook}. {_cost(judge, plan)}:"
    return NextStep(sentence, " && ".join(commands))


def _can_be_decided(judge: Judge, weights: Weights) -> bool:
    interval = judge.interval(weights)
    if interval.excludes_zero or interval.is_within(judge.margin):
        return False
    is_fixed = any(judge.evidence[name].is_checkpoint for name in weights)
    return not is_fixed and not weights.keys() <= judge.guessing.keys()


def _to_have_intervals(judge: Judge, now: Effort) -> Effort:
    """With fresh seeds that show their spread, and searches that show their luck."""
    has_seeds = all(each.noise.is_known for each in judge.measured.values())
    is_fresh = all(each.picked_from == 1 for each in judge.evidence.values())
    has_luck = all(each.luck.is_known for each in judge.measured.values())
    return Effort(
        now.searches if has_luck else max(now.searches, SEARCHES_TO_SEE_LUCK),
        now.seeds if has_seeds and is_fresh else max(now.seeds + 1, _USUAL_SEEDS),
    )


def _plan(
    judge: Judge, undecided: list[Weights], least: Effort, spent: float
) -> tuple[Effort, float | None, bool]:
    """The plan, the margin that it needs where the sweep has none, and whether it will do."""
    known = [weights for weights in undecided if judge.interval(weights).is_known]
    # Once `search.confirm` is raised, all the seeds are first ones.
    measured = {name: replace(each, first_noise=None) for name, each in judge.measured.items()}

    def reaching(goals: list[Goal], least: Effort) -> tuple[Effort, bool]:
        most = Effort(MOST_REPEATED, MOST_REPEATED)
        return plan_for(goals, measured, len(judge.asked), least, most, lambda p: _trials(judge, p))

    def offers() -> Iterator[tuple[Effort, float | None, bool]]:
        yield plan, None, is_enough
        for margin in _MARGINS if known and is_accuracy(judge.metric) and not judge.margin else ():
            goals = [Goal(weights, margin / 2) for weights in judge.asked if weights in known]
            with_margin = reaching(goals, least._replace(seeds=max(least.seeds, _USUAL_SEEDS)))
            yield with_margin[0], margin, with_margin[1]

    margin = judge.margin or 0
    goals = [Goal(w, reach_that_decides(Contrast(w, measured), margin)) for w in known]
    plan, is_enough = reaching(goals, least)
    affordable = (o for o in offers() if o[2] and _trials(judge, o[0]) <= _AFFORDABLE * spent)
    return next(affordable, (plan, None, is_enough))


def _trials(judge: Judge, plan: Effort) -> float:
    """Of all contestants together."""
    return plan.searches * sum(
        each.tried * judge.snapshot.rules(name).search.repeats + plan.seeds
        for name, each in judge.evidence.items()
    )


def _cost(judge: Judge, plan: Effort) -> str:
    trials, seconds = 0, 0.0
    for name, each in judge.evidence.items():
        own = [trial for trial in judge.snapshot.trials if trial.arm == name]
        searching = [trial for trial in own if trial.stage == "search"]
        confirmed = sum(trial.stage == "confirm" for trial in each.seeds)
        further = (
            (searching, (plan.searches - len(each.searches)) * len(searching) / len(each.searches)),
            (each.complete(), plan.searches * plan.seeds - confirmed),
        ) if each.searches else ()  # fmt: skip
        for like, count in further:
            trials += math.ceil(count)
            seconds += count * fmean([t.metrics.get("cost/seconds", 0) for t in like] or [0])
    if not trials:
        return "That takes no further trial"
    training = f", which would train for about {wording.duration(seconds)} in all"
    return f"That takes {wording.counted(trials, 'more trial')}{training if seconds else ''}"


def _command(sweep: Sweep, plan: Effort, margin: float | None, flags: str) -> str:
    search = sweep.search
    wanted = {"searches": plan.searches, "confirm": plan.seeds}
    if margin or search.margin:
        wanted["max_confirm"] = plan.seeds
    changes = [f"search.{key}={n}" for key, n in wanted.items() if n > getattr(search, key)]
    changes += [f"search.margin={margin}"] if margin else []
    if any(name.startswith(f"{SESSION}:") for name in sweep.user_code):
        return f"sweeper.run({sweep.name!r}, overrides={changes}, trust_code=True)"
    settings = "".join(f" --set {change}" for change in changes)
    return f"sweeper run {sweep.name}{settings}{' --trust-code' * bool(sweep.user_code)}{flags}"
