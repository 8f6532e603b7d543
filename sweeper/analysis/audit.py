"""The fairness audit: what, besides the architecture, could explain a difference between arms."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from sweeper.analysis.evidence import Evidence, gather
from sweeper.record.snapshot import Snapshot
from sweeper.spec import wording
from sweeper.spec.space import Arm, Choice, Range
from sweeper.spec.sweep import Sweep

MAX_SIZE_RATIO = 2
MANY_LOST = 0.25
"""The share of an arm's trials that may not diverge or fail unremarked."""
EDGE = 0.05
"""The share of a continuous range, at each end, that counts as its edge."""

_LOST = ("diverged", "failed")
_REACHED_STOP = "train/reached_stop_at"
_AUGMENT = "training.augment."
_BUDGETS = {"training.epochs", "training.stop_at"}
_WITHOUT_EFFECT = {"training.compile", "training.eval_every"}
# Each family has its own loss and output, so these are compared within a family only.
_PART_OF_THE_FAMILY = {"loss", "class_dim"}


def audit_spec(sweep: Sweep) -> list[str]:
    """The warnings that need no results."""
    planned = {name: sweep.budget(name) for name in sweep.arms}
    return [*_design(sweep), *_unequal_tuning(planned, "will try up to")]


def audit_results(snapshot: Snapshot) -> list[str]:
    """The spec's warnings, with the budgets as they were spent, and those about the winners."""
    sweep, arms = snapshot.sweep, gather(snapshot)
    tried = dict.fromkeys(sweep.arms, 0)
    for config in snapshot.candidates:
        tried[config.first.arm] += any(trial.is_over for trial in config.search)
    warnings = [*_design(sweep), *_unequal_tuning(tried, "tried"), *_unequal_sizes(arms)]
    for evidence in arms:
        warnings += _edges(sweep.arms[evidence.arm], evidence)
        warnings += _lost_trials(snapshot, evidence)
        warnings += _unmatched(snapshot, evidence)
    return warnings


def _design(sweep: Sweep) -> Iterator[str]:
    arms = sweep.arms
    keys = dict.fromkeys(key for arm in arms.values() for key in (*arm.searched, *arm.fixed))
    for key in keys:
        if key in _WITHOUT_EFFECT or key.startswith(_AUGMENT):
            continue
        axes = {name: axis for name, arm in arms.items() if (axis := _axis(arm, key))}
        rivals = defaultdict(set)
        for name, axis in axes.items():
            rivals[arms[name].family if key in _PART_OF_THE_FAMILY else ""].add(_values(axis))
        if any(len(values) > 1 for values in rivals.values()):
            lead = f"Unequal budgets: {key} is" if key in _BUDGETS else f"{key} differs:"
            offered = {name: wording.axis_values(axis) for name, axis in axes.items()}
            yield f"{lead} {_by_arm(offered)}."
    augmentations = {name: _augmentation(arm) for name, arm in arms.items()}
    if len(set(augmentations.values())) > 1:
        yield f"Unequal augmentation: {_by_arm(augmentations)}."
    for name, arm in arms.items():
        if arm.family == "transforming_autoencoder":
            yield (
                f"{name} is a transforming auto-encoder: it sees transformed images in training, "
                "which acts as augmentation, so a shifted set is less new to it."
            )


def _axis(arm: Arm, key: str) -> Choice | Range | None:
    return Choice(values=[arm.fixed[key]]) if key in arm.fixed else arm.searched.get(key)


def _values(axis: Choice | Range) -> frozenset[str] | Range:
    """Equal for axes that offer the same values, however they were written."""
    if isinstance(axis, Range) and axis.count > 1000:
        return axis
    return frozenset(repr(axis.at(position)) for position in range(int(axis.count)))


def _by_arm(descriptions: Mapping[str, str]) -> str:
    arms = defaultdict(list)
    for name, description in descriptions.items():
        arms[description].append(name)
    return "; ".join(f"{what} in {wording.listed(names)}" for what, names in arms.items())


def _augmentation(arm: Arm) -> str:
    switches = [key for key, on in arm.fixed.items() if key.startswith(_AUGMENT) and on]
    switches += [f"{key} (searched)" for key in arm.searched if key.startswith(_AUGMENT)]
    return ", ".join(sorted(key.removeprefix(_AUGMENT) for key in switches)) or "none"


def _unequal_tuning(configs: Mapping[str, int], verb: str) -> Iterator[str]:
    if len(set(configs.values())) > 1:
        counts = {name: wording.counted(count, "config") for name, count in configs.items()}
        yield (
            f"Unequal budgets: the search {verb} {_by_arm(counts)}. "
            "The arm that is tuned more has an advantage."
        )


def _unequal_sizes(arms: list[Evidence]) -> Iterator[str]:
    costs = {each.arm: each.winner.first.metrics for each in arms if each.winner}
    for metric, what in (("cost/params", ""), ("cost/inference_params", " at inference")):
        sizes = sorted((cost[metric], arm) for arm, cost in costs.items() if cost.get(metric))
        if sizes and sizes[-1][0] > MAX_SIZE_RATIO * sizes[0][0]:
            (fewest, smallest), (most, largest) = sizes[0], sizes[-1]
            yield (
                f"The winners differ {most / fewest:.1f}× in size{what}: {wording.size(most)} "
                f"parameters in {largest}, {wording.size(fewest)} in {smallest}. "
                "search.max_params caps every arm alike."
            )
            return


def _edges(arm: Arm, evidence: Evidence) -> Iterator[str]:
    if evidence.winner is None:
        return
    for key, axis in arm.searched.items():
        value = evidence.winner.first.point[key]
        if end := _edge(axis, value):
            yield (
                f"The winner of {evidence.arm} has {key}={wording.option_value(value)}, at the "
                f"{end} edge of its range ({wording.axis_values(axis)}). "
                "If the option goes further, a better value may lie beyond."
            )


def _edge(axis: Choice | Range, value: Any) -> str | None:
    if axis.count < 4:
        return None
    if isinstance(axis, Choice):
        numbers = [each for each in axis.values if type(each) in (int, float)]
        ends = {min(numbers): "lower", max(numbers): "upper"} if len(numbers) >= 4 else {}
        return ends.get(value) if value in numbers else None
    if axis.count < math.inf:
        return {axis.min: "lower", axis.at(int(axis.count) - 1): "upper"}.get(value)
    scale = math.log if axis.log else float
    place = (scale(value) - scale(axis.min)) / (scale(axis.max) - scale(axis.min))
    return "lower" if place <= EDGE else "upper" if place >= 1 - EDGE else None


def _lost_trials(snapshot: Snapshot, evidence: Evidence) -> Iterator[str]:
    arm = evidence.arm
    states = [
        t.state for t in snapshot.trials if t.arm == arm and t.stage == "search" and t.is_over
    ]
    losses = [state for state in states if state in _LOST]
    if losses and len(losses) >= MANY_LOST * len(states):
        yield (
            f"{len(losses)} of {len(states)} search trials of {arm} "
            f"{' or '.join(sorted(set(losses)))}, so it was tuned less than its budget says."
        )
    for state in _LOST:
        if lost := evidence.count(state):
            yield (
                f"{lost} of {len(evidence.seeds)} seeds of the winner of {arm} {state}. "
                "Its figures are of the others only, which flatters it."
            )


def _unmatched(snapshot: Snapshot, evidence: Evidence) -> Iterator[str]:
    arm, reached = evidence.arm, evidence.scores(_REACHED_STOP)
    if not all(reached):
        yield (
            f"{reached.count(0)} of {len(reached)} seeds of the winner of {arm} never reached "
            "stop_at, so the arms are not matched in clean accuracy."
        )
    if not snapshot.sweep.search.runs_in_full:
        return
    # Here the losers are results too: each is shown as a change from the base.
    short = [
        wording.settings(config.first.point)
        for config in snapshot.candidates
        if config.first.arm == arm
        and config is not evidence.winner
        and any(trial.metrics.get(_REACHED_STOP) == 0 for trial in config.search)
    ]
    if short:
        yield (
            f"Seeds of {wording.counted(len(short), 'losing config')} of {arm} never reached "
            f"stop_at, so its configs are not matched in clean accuracy. The first is {short[0]}."
        )
