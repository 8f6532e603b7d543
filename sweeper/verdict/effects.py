"""What each varied option is worth, once every contestant has been tuned."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from sweeper.spec.contrasts import Effect, Weights, effects_asked, mean_difference
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict import sentences
from sweeper.verdict.judge import Judge

COLUMNS = [
    *("arm", "option", "value", "base", "difference", "low", "high", "significant"),
    *("equal", "depends_on", "sentence", "configs_low", "configs_high"),
]


class _Split(NamedTuple):
    """An effect, apart at each value of another varied option."""

    option: str
    parts: dict[str, Weights]
    """By that value, as it is shown."""

    def differences(self) -> Iterator[Weights]:
        first, *others = self.parts.values()
        for part in others:
            yield part | {name: -weight for name, weight in first.items()}


def effects(judge: Judge) -> pd.DataFrame:
    asked = [(effect, _splits(judge.sweep, effect)) for effect in effects_asked(judge.sweep)]
    checks = [weights for _, splits in asked for split in splits for weights in split.differences()]
    # Each dependence is met twice, once from each of its two options.
    distinct = {frozenset(each.items()): each for each in checks if judge.can_measure(each)}
    intervals = judge.together(list(distinct.values()))
    found = {key for key, each in zip(distinct, intervals, strict=True) if each.excludes_zero}
    rows = []
    for effect, splits in asked:
        decisive = [
            s for s in splits if any(frozenset(d.items()) in found for d in s.differences())
        ]
        rows.append(_row(judge, effect, splits, decisive))
    frame = pd.DataFrame(rows, columns=COLUMNS, dtype=object)
    kinds = dict.fromkeys(("difference", "low", "high", "configs_low", "configs_high"), float)
    return frame.astype(kinds | {"significant": bool, "equal": bool})


def _row(judge: Judge, effect: Effect, splits: list[_Split], decisive: list[_Split]) -> list[Any]:
    change = judge.interval(effect.weights)
    # Effects that cancel on average are not equal to nothing.
    is_equal = judge.is_equal(effect.weights) and not decisive
    others = [split.option for split in splits]
    sentence = sentences.of_effect(judge, effect, change, is_equal, others)
    for split in decisive:
        apart = (
            f"{wording.gap(judge.of_configs(part).estimate, judge.metric, '+')} at {value}"
            for value, part in split.parts.items()
        )
        sentence += (
            f" The effect depends on {split.option}, so that average misleads: it is "
            f"{wording.listed(apart)}."
        )
    return [
        *(effect.arm, effect.option, effect.value, effect.base, *change, change.excludes_zero),
        is_equal,
        [split.option for split in decisive],
        sentence,
        *judge.of_configs(effect.weights)[1:],
    ]


def _splits(sweep: Sweep, effect: Effect) -> list[_Split]:
    splits = []
    for option in sweep.varied[effect.arm]:
        groups = defaultdict(list)
        for match in effect.matches:
            groups[wording.option_value(sweep.contestants[match[0]].fixed[option])].append(match)
        if len(groups) > 1:
            splits.append(_Split(option, {v: mean_difference(g) for v, g in groups.items()}))
    return splits
