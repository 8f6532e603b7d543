"""The comparisons that a sweep's design asks for. Intervals are corrected for these and no more."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

from sweeper.spec.space import Choice, Range, arm_of
from sweeper.spec.sweep import Sweep

Weights = dict[str, float]
"""A comparison as a weighted sum of contestants' means."""


@dataclass(frozen=True)
class Effect:
    """One value of an option against the option's base."""

    arm: str
    option: str
    value: Any
    base: Any
    matches: list[tuple[str, str]]
    """The sides with the value and with the base, alike in the other options."""

    @property
    def weights(self) -> Weights:
        return mean_difference(self.matches)


def mean_difference(matches: list[tuple[str, str]]) -> Weights:
    share = 1 / len(matches)
    return {a: share for a, _ in matches} | {b: -share for _, b in matches}


def asked(sweep: Sweep) -> list[Weights]:
    pairs = [mean_difference([pair]) for pair in rival_pairs(sweep)]
    return pairs + [effect.weights for effect in effects_asked(sweep)]


def effects_asked(sweep: Sweep) -> list[Effect]:
    return [
        effect
        for arm, axes in sweep.varied.items()
        for effect in effects_among(arm, axes, _contestants(sweep, arm))
    ]


def effects_among(
    arm: str, axes: Mapping[str, Choice | Range], sides: Mapping[str, Mapping[str, Any]]
) -> list[Effect]:
    """`sides` are contestants or configs, each with its values of those options."""
    effects = []
    for option, axis in axes.items():
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        for name, own in sides.items():
            others = repr([own.get(key) for key in axes if key != option])
            groups[others][repr(own.get(option))] = name
        # A query may have left some sides out, and some may have no score.
        present = {value for group in groups.values() for value in group}
        values = [v for v in map(axis.at, range(int(axis.count))) if repr(v) in present]
        for value in values[1:]:
            matches = [
                (group[repr(value)], group[repr(values[0])])
                for group in groups.values()
                if group.keys() >= {repr(value), repr(values[0])}
            ]
            if matches:
                effects.append(Effect(arm, option, value, values[0], matches))
    return effects


def rival_pairs(sweep: Sweep) -> list[tuple[str, str]]:
    """Contestants of different arms: at each value of a varied option that both arms have, and
    otherwise at the base. An arm's best contestant would have had more tuning than its rival."""
    if len(sweep.arm_names) == 1 and not effects_asked(sweep):
        return list(
            combinations(sweep.contestants, 2)
        )  # a query picked contestants that share no effect
    return [pair for arms in combinations(sweep.arm_names, 2) for pair in _meetings(sweep, *arms)]


def _meetings(sweep: Sweep, one: str, other: str) -> list[tuple[str, str]]:
    left, right = _contestants(sweep, one), _contestants(sweep, other)
    pairs = list(product(left, right))
    for key in dict.fromkeys([*sweep.varied.get(one, ()), *sweep.varied.get(other, ())]):
        values = {
            (a, b): (repr(left[a].get(key, ...)), repr(right[b].get(key, ...))) for a, b in pairs
        }
        equal = [pair for pair in pairs if values[pair][0] == values[pair][1]]
        pairs = equal or [pair for pair in pairs if values[pair] == values[pairs[0]]]
    return pairs


def _contestants(sweep: Sweep, arm: str) -> dict[str, Mapping[str, Any]]:
    return {name: each.fixed for name, each in sweep.contestants.items() if arm_of(name) == arm}
