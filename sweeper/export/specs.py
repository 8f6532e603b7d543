"""Specs made from a winner: one that retrains it, and an ablation around it."""

from typing import Any

from sweeper.record.trials import Trial
from sweeper.spec.space import Choice, Range, arm_of, distinct
from sweeper.spec.sweep import Sweep

MIN_REPEATS = 3
_MAX_LISTED = 8


def retrain_spec(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    return _spec(
        sweep, "retrain", "grid", {arm_of(trial.arm): sweep.arms[trial.arm].body(trial.point)}
    )


def ablation_spec(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    """The trial's config as the base, with each searched option changed in turn."""
    arm = sweep.arms[trial.arm]
    around = {
        key: Choice(values=distinct([trial.point[key], *_alternatives(axis)]))
        for key, axis in arm.searched.items()
    }
    body = arm.model_copy(update={"searched": around}).body()
    return _spec(sweep, "ablation", "ablation", {arm_of(trial.arm): body})


def _alternatives(axis: Choice | Range) -> list[Any]:
    if isinstance(axis, Range) and axis.count > _MAX_LISTED:
        return [axis.min, axis.max]
    return [axis.at(position) for position in range(int(axis.count))]


def _spec(sweep: Sweep, suffix: str, sampler: str, arms: dict[str, Any]) -> dict[str, Any]:
    repeats = max(MIN_REPEATS, sweep.search.repeats, sweep.search.confirm)
    # Another seed, so that no trial repeats one that took part in choosing the winner.
    search = {"sampler": sampler, "repeats": repeats, "seed": sweep.search.seed + 1}
    name = f"{sweep.name[: 63 - len(suffix)]}-{suffix}"
    return sweep.as_spec() | {"name": name, "search": search, "arms": arms}
