"""The command that would probably decide what a verdict leaves open, and what it would cost."""

import math
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from sweeper.record.precision import SEARCHES_TO_SEE_LUCK
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import Weights
from sweeper.spec.search import MOST_REPEATED, Search
from sweeper.stats.measurement import Contrast, Effort
from sweeper.stats.planning import Goal, plan_for, reach_that_decides
from sweeper.text import wording
from sweeper.user_code.importing import SESSION
from sweeper.verdict.judge import Judge

_AFFORDABLE = 10
"""Times the trials so far. Beyond that it is better to ask whether the gap matters at all."""
_MARGINS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
"""Of a share, or of the order of magnitude of any other metric."""
_USUAL_SEEDS = Search().confirm


class NextStep(NamedTuple):
    sentence: str
    command: str


def next_step(judge: Judge, whole: Snapshot, flags: str) -> NextStep | None:
    """None where further trials would not help.

    `whole` also has the contestants that a query left out. `flags` say where the sweep is.
    """
    undecided = [weights for weights in judge.asked if _can_be_decided(judge, weights)]
    state = whole.header.state
    if not undecided or state == "running" or whole.sweep.setting:
        return None
    sweeps = {sweep.name: sweep for sweep in map(whole.rules, judge.evidence)}.values()
    if state != "finished":
        command = _command({sweep.name: [] for sweep in sweeps}, whole, flags)
        return NextStep("To finish the sweep first:", command)
    if judge.has_folds and any(judge.interval(weights).is_known for weights in undecided):
        return None  # It would take more data, and not more trials.
    now = Effort(
        max(each.searches for each in judge.measured.values()),
        max(len(search.seeds) for each in judge.evidence.values() for search in each.searches),
    )
    least, margin = _to_have_intervals(judge, now), None
    if not any(judge.interval(weights).is_known for weights in undecided):
        plan, outlook = least, "would give an interval"
    else:
        plan, margin, is_enough = _plan(judge, undecided, least, _trials(judge, now))
        outlook = "would probably decide" if is_enough else "may still not decide"
        outlook += " this" if len(judge.asked) == 1 else " what is still open"
    if margin:
        outlook += f", if gaps below {wording.gap(margin, judge.metric)} count as equal"
    changes = {s.name: own for s in sweeps if (own := _changes(s.search, plan, margin))}
    costs = [_cost(within, changes.keys(), plan) for within in whole.by_setting.values()]
    trials, seconds = sum(count for count, _ in costs), sum(time for _, time in costs)
    if not (changes and (trials or margin)):
        return None
    cost = wording.counted(trials, "more trial") if trials else "no further trial"
    cost = "about " * bool(trials and any(s.search.training_time for s in sweeps)) + cost
    cost += f", which would train for about {wording.duration(seconds)} in all" if seconds else ""
    in_each = " in each setting" * bool(whole.sweep.settings)
    sentence = f"Giving each contestant {plan}{in_each} {outlook}. That takes {cost}:"
    return NextStep(sentence, _command(changes, whole, flags))


def _can_be_decided(judge: Judge, weights: Weights) -> bool:
    interval = judge.interval(weights)
    if interval.excludes_zero or interval.is_within(judge.margin):
        return False
    return all(_gains_from_seeds(judge, name) for name in weights) and not (
        weights.keys() <= judge.guessing.keys()
    )


def _gains_from_seeds(judge: Judge, name: str) -> bool:
    evidence = judge.evidence[name]
    return not (evidence.is_checkpoint or evidence.ignores_seed or judge.flattered([name]))


def _to_have_intervals(judge: Judge, now: Effort) -> Effort:
    """With fresh seeds that show their spread, and searches that show their luck."""
    measured = [each for name, each in judge.measured.items() if _gains_from_seeds(judge, name)]
    has_seeds = all(each.noise.is_known for each in measured)
    is_fresh = all(each.picked_from == 1 for each in judge.evidence.values())
    has_luck = all(each.luck.is_known for each in measured)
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
        for margin in _margins_to_offer(judge):
            goals = [
                Goal(weights, margin / 2)
                for weights in judge.asked
                if judge.interval(weights).is_known
            ]
            with_margin = reaching(goals, least._replace(seeds=max(least.seeds, _USUAL_SEEDS)))
            yield with_margin[0], margin, with_margin[1]

    margin = judge.margin or 0
    goals = [Goal(w, reach_that_decides(Contrast(w, measured), margin)) for w in known]
    plan, is_enough = reaching(goals, least)
    affordable = (o for o in offers() if o[2] and _trials(judge, o[0]) <= _AFFORDABLE * spent)
    return next(affordable, (plan, None, is_enough))


def _margins_to_offer(judge: Judge) -> list[float]:
    level = max(abs(each.mean) for each in judge.measured.values())
    if judge.margin or not (judge.takes_margin and level):
        return []
    scale = 1 if judge.metric.is_share else 10.0 ** math.floor(math.log10(level))
    return [float(f"{margin * scale:.1g}") for margin in _MARGINS]


def _trials(judge: Judge, plan: Effort) -> float:
    """Of all contestants together."""
    return plan.searches * sum(
        each.tried * rules.search.repeats + plan.seeds * len(rules.criteria)
        for name, each in judge.evidence.items()
        for rules in [judge.snapshot.rules(name)]
    )


def _cost(whole: Snapshot, sweeps: Collection[str], plan: Effort) -> tuple[int, float]:
    """The further trials, and the seconds that they would train for."""
    trials, seconds = 0, 0.0
    for each in whole.evidence.values():
        if not each.searches or whole.rules(each.contestant).name not in sweeps:
            continue
        searching = [
            t for t in whole.trials if t.contestant == each.contestant and t.stage == "search"
        ]
        winners, growth = whole.all_winners(each.contestant), plan.searches / len(each.searches)
        confirmed = sum(len(winner.confirmations) for winner in winners)
        for like, count in (
            (searching, (growth - 1) * len(searching)),
            (each.complete(), growth * len(winners) * plan.seeds - confirmed),
        ):
            trials += max(0, round(count))
            seconds += max(0, count) * fmean(
                [t.metrics.get("cost/seconds", 0) for t in like] or [0]
            )
    return trials, seconds


def _changes(search: Search, plan: Effort, margin: float | None) -> list[str]:
    wanted = {"searches": plan.searches, "confirm": plan.seeds}
    if margin or search.margin:
        wanted["max_confirm"] = plan.seeds
    changes = [f"search.{key}={n}" for key, n in wanted.items() if n > getattr(search, key)]
    return changes + ([f"search.margin={margin}"] if margin else [])


def _command(changes: Mapping[str, list[str]], whole: Snapshot, flags: str) -> str:
    """For the shell or, where a notebook holds the code, for Python."""
    code = {
        sweep.name: sweep.user_code
        | {space.target for space in sweep.contestants.values() if space.kind == "command"}
        for sweep in map(whole.rules, whole.sweep.contestants)
    }
    if any(name.startswith(f"{SESSION}:") for sweep in changes for name in code[sweep]):
        words = shlex.split(flags)
        places = zip(words[::2], words[1::2], strict=True)
        keywords = "".join(f", {flag[2:].replace('-', '_')}={value!r}" for flag, value in places)
        return "; ".join(
            f"sweeper.run({name!r}, overrides={own}, trust_code=True{keywords})"
            for name, own in changes.items()
        )
    return " && ".join(
        f"sweeper run {name}{''.join(f' --set {change}' for change in own)}"
        f"{' --trust-code' * bool(code[name])}{flags}"
        for name, own in changes.items()
    )
