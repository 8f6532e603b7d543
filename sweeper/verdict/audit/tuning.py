"""Warnings about contestants that were tuned unequally, too narrowly or not at all."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from sweeper.record.evidence import gather
from sweeper.record.snapshot import Snapshot
from sweeper.spec.space import Choice, Range, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.audit.spaces import by_arm, differing

EDGE = 0.05
"""The share of a continuous range, at each end, that counts as its edge."""
_MIN_VALUES = 3
_RATE = "training.lr"
_TUNE_IT = "as in `lr: {min: 1e-3, max: 1e-1, log: true}`"


def fixed_learning_rate(sweep: Sweep) -> Iterator[str]:
    untuned = {
        name: wording.option_value(space.fixed[_RATE])
        for name, space in sweep.contestants.items()
        if _RATE in space.fixed and _RATE not in sweep.varied.get(arm_of(name), {})
        if space.fixed.get("training.epochs") != 0
    }
    compares_configs = sweep.search.runs_in_full and any(
        sweep.contestants[n].searched for n in untuned
    )
    if untuned and (len(sweep.contestants) > 1 or compares_configs):
        study = " Write the options to compare as `{vary: [...]}`." if compares_configs else ""
        yield (
            f"The learning rate is fixed ({by_arm(untuned)}), so a gap may only show which side "
            f"that rate suits. Search it, {_TUNE_IT}.{study}"
        )
    elif sweep.search.sampler == "ablation" and any(
        _RATE in space.searched and len(space.searched) > 1 for space in sweep.contestants.values()
    ):
        yield (
            "The ablation sampler tries each change at the base's learning rate, so a gap may only "
            "show which side that rate suits. Write the options to compare as `{vary: [...]}`, "
            "with `search.design: one_at_a_time`."
        )


def unequal_first_configs(sweep: Sweep) -> Iterator[str]:
    if unequal := differing(sweep, lambda arm: "some" if arm.first_points else "none"):
        yield (
            f"Only some arms begin with configs that you chose: {by_arm(unequal)}. Those hold "
            "tuning that their rivals lack, so give each arm an entry in `search.start_from`."
        )


def unequal_budgets_planned(sweep: Sweep) -> Iterator[str]:
    return _unequal_budgets(
        {name: sweep.budget(name) for name in sweep.contestants}, "will try up to"
    )


def unequal_budgets_spent(snapshot: Snapshot) -> Iterator[str]:
    ended = (each for each in snapshot.candidates if any(trial.is_over for trial in each.search))
    by_search = Counter((config.first.contestant, config.first.search) for config in ended)
    tried = Counter[str]()
    for (arm, _), count in by_search.items():
        tried[arm] = max(tried[arm], count)
    return _unequal_budgets({name: tried[name] for name in snapshot.sweep.contestants}, "tried")


def _unequal_budgets(configs: Mapping[str, int], verb: str) -> Iterator[str]:
    if len(set(configs.values())) > 1:
        counts = {name: wording.counted(count, "config") for name, count in configs.items()}
        yield (
            f"Unequal budgets: the search {verb} {by_arm(counts)}. The arm that is tuned more has "
            "an advantage, so give each at least `search.trials` configs to try, and run them all."
        )


def winners_on_edges(snapshot: Snapshot) -> Iterator[str]:
    found: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for each in gather(snapshot):
        own = [
            config.first.point
            for config in snapshot.candidates
            if config.first.contestant == each.contestant
        ]
        for key, axis in (
            snapshot.sweep.contestants[each.contestant].searched.items() if each.winner else ()
        ):
            assert each.winner
            value = each.winner.first.point[key]
            if edge := _edge(axis, value, [point[key] for point in own]):
                found[key, wording.option_value(value), edge].append(each.contestant)
    for (key, value, edge), names in found.items():
        winners = (
            f"winners of {wording.listed(names)} have" if names[1:] else f"winner of {names[0]} has"
        )
        yield (
            f"The {winners} {key}={value}, at the {edge}. If the option goes further, a better "
            "value may lie beyond: widen its range, raise `search.trials` and run the sweep again."
        )


def _edge(axis: Choice | Range, value: Any, tried: list[Any]) -> str | None:
    if end := _end_of_axis(axis, value):
        return f"{end} edge of its range ({wording.axis_values(axis)})"
    # A few draws from a range seldom reach its ends, and the best may still be the outermost.
    if axis.count == math.inf and (end := _end_of(tried, value)):
        ends = " to ".join(wording.option_value(pick(tried)) for pick in (min, max))
        return f"{end} edge of the values tried ({ends})"
    return None


def _end_of_axis(axis: Choice | Range, value: Any) -> str | None:
    if isinstance(axis, Choice):
        return _end_of(axis.values, value)
    if axis.count < math.inf:
        last = int(axis.count) - 1
        return _end_of([axis.at(position) for position in (0, last // 2, last)], value)
    scale = math.log if axis.log else float
    place = (scale(value) - scale(axis.min)) / (scale(axis.max) - scale(axis.min))
    return "lower" if place <= EDGE else "upper" if place >= 1 - EDGE else None


def _end_of(values: list[Any], value: Any) -> str | None:
    numbers = {each for each in values if type(each) in (int, float)}
    if len(numbers) < _MIN_VALUES or type(value) not in (int, float):
        return None
    return {min(numbers): "lower", max(numbers): "upper"}.get(value)
