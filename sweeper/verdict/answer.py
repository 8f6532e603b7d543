"""A whole verdict in one line."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from sweeper.text import wording
from sweeper.vision.metrics import is_accuracy, is_minimised

if TYPE_CHECKING:
    from sweeper.verdict.comparison import Comparison


def answer(comparison: Comparison) -> str:
    arms, on = comparison.arms.dropna(subset="mean"), comparison.label
    pairs, effects = comparison.pairs, comparison.effects.dropna(subset="difference")
    if arms.empty:
        return "No verdict: no winner has been measured"
    if arms["at_chance"].all():
        return f"No winner does better than guessing on {on}"
    if pairs.empty and effects.empty:
        best = arms.loc[arms["mean"].idxmax()]
        return (
            f"{best['contestant']} scores {wording.level(best['mean'], comparison.metric)} on {on}"
        )
    if pairs["low"].isna().all() and effects["low"].isna().all():
        return "No verdict: these trials can't tell a gap from luck"
    reach = pd.concat([each[["low", "high"]] for each in (pairs, effects)]).abs().max(axis=1)
    is_found = pairs["significant"].any() or effects["significant"].any()
    if is_accuracy(comparison.metric) and not is_found and (reach.dropna() >= 1).all():
        return "No verdict: there are too few trials to tell"
    if effects.empty:
        return _of_pairs(comparison)
    if pairs.empty:
        return f"{_of_effects(effects)} on {on}"
    return f"{_of_pairs(comparison)}; {_of_effects(effects)}"


def _of_pairs(comparison: Comparison) -> str:
    pairs, on = comparison.pairs, comparison.label
    if pairs["equal"].all():
        return f"Equal within the margin on {on}"
    if not pairs["significant"].any():
        return f"No difference detected between the arms on {on}"
    arm_of = dict(zip(comparison.arms["contestant"], comparison.arms["arm"], strict=True))
    is_lower_better = is_minimised(comparison.metric)
    for arm in (arms := dict.fromkeys(arm_of[name] for name in (*pairs["a"], *pairs["b"]))):
        leads = [
            pair.significant
            and ((pair.difference < 0) == is_lower_better) == (arm_of[pair.a] == arm)
            for pair in pairs.itertuples()
            if arm in (arm_of[pair.a], arm_of[pair.b])
        ]
        if all(leads):
            return f"{arm} beats {wording.listed(rival for rival in arms if rival != arm)} on {on}"
    scores = comparison.arms.set_index("contestant")["mean"].round(12)
    rivals = scores[list(dict.fromkeys([*pairs["a"], *pairs["b"]]))]
    first = rivals.index[rivals == (rivals.min() if is_lower_better else rivals.max())]
    if len(first) > 1:
        return f"No single winner on {on}: {wording.listed(first)} tie for first place"
    found = pairs["significant"].sum()
    return f"No single winner on {on}: a difference in {found} of {len(pairs)} pairs"


def _of_effects(effects: pd.DataFrame) -> str:
    matters = (effects["significant"] & ~effects["equal"]) | effects["depends_on"].map(bool)
    if options := list(dict.fromkeys(effects["option"][matters])):
        return f"{wording.listed(options)} {'make' if options[1:] else 'makes'} a difference"
    if effects["equal"].all():
        return "every varied option stays within the margin"
    return "no effect of the varied options detected"
