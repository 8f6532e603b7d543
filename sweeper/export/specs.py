"""Specs made from a winner: one that retrains it, and an ablation around it."""

from contextlib import suppress
from typing import Any

from sweeper.errors import InputError, UnbuildableError
from sweeper.record.trials import Trial
from sweeper.spec.space import Choice, Range, Varied, arm_of, distinct
from sweeper.spec.sweep import Sweep
from sweeper.verdict.audit import keys_for

MIN_REPEATS = 3
_MAX_LISTED = 8
_RATES_TRIED, _RATE_FACTOR = 8, 5


def retrain_spec(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    search = {"sampler": "grid", "repeats": _seeds(sweep)}
    return _spec(
        sweep, trial, "retrain", search, sweep.contestants[trial.contestant].body(trial.point)
    )


def ablation_spec(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    """The trial's config as the base, and each change from it with a learning rate of its own."""
    space = sweep.contestants[trial.contestant]
    offered = {
        key: distinct([trial.point[key], *_alternatives(axis)])
        for key, axis in space.searched.items()
    }
    # A user's model is trusted only where it is exported too.
    if trial.has_weights or not space.is_users_own:
        with suppress(InputError):  # Its file may be gone, or broken by an edit.
            offered = _real_changes(sweep, trial, offered)
    axes: dict[str, Choice | Range] = {
        key: Varied(values=values) for key, values in offered.items() if values[1:]
    }
    search: dict[str, Any] = {"confirm": _seeds(sweep)}
    values = space.values(trial.point)
    rate = next((key for key in keys_for(space, "learning rate") if type(values[key]) is float), "")
    if studied := axes.keys() - {rate}:
        search |= {"design": "one_at_a_time"} if len(studied) > 1 else {}
        axes.pop(rate, None)
        trains = values.get("training.epochs") != 0 or "training.epochs" in studied
        if rate and values[rate] > 0 and trains:
            low, high = (float(f"{values[rate] * _RATE_FACTOR**way:.2g}") for way in (-1, 1))
            axes[rate], search["trials"] = Range(min=low, max=high, log=True), _RATES_TRIED
    fixed = {key: value for key, value in (trial.point | space.fixed).items() if key not in axes}
    body = space.model_copy(update={"fixed": fixed, "searched": axes}).body()
    return _spec(sweep, trial, "ablation", search, body)


def _alternatives(axis: Choice | Range) -> list[Any]:
    if isinstance(axis, Range) and axis.count > _MAX_LISTED:
        return [axis.min, axis.max]
    return [axis.at(position) for position in range(int(axis.count))]


def _real_changes(
    sweep: Sweep, trial: Trial, offered: dict[str, list[Any]]
) -> dict[str, list[Any]]:
    """Without values that can't be built beside the winner's others, or that change nothing."""
    from sweeper.spec.configs import Configs

    unlimited = sweep.search.model_copy(update={"max_params": None})
    configs = Configs(sweep.model_copy(update={"search": unlimited}), trial.contestant)
    configs.costs(trial.point)
    kept: dict[str, dict[str, Any]] = {key: {} for key in offered}
    for key, values in offered.items():
        for value in values:
            with suppress(UnbuildableError):
                configs.costs(point := trial.point | {key: value})
                kept[key].setdefault(configs.identify(point), value)
    return {key: list(values.values()) for key, values in kept.items()}


def _seeds(sweep: Sweep) -> int:
    return max(MIN_REPEATS, sweep.search.repeats, sweep.search.confirm)


def _spec(
    sweep: Sweep, trial: Trial, suffix: str, search: dict[str, Any], body: dict[str, Any]
) -> dict[str, Any]:
    # Another seed, so that no trial repeats one that took part in choosing the winner.
    search = search | {"seed": sweep.search.seed + 1}
    name = f"{sweep.name[: 63 - len(suffix)]}-{suffix}"
    return sweep.as_spec() | {
        "name": name,
        "search": search,
        "arms": {arm_of(trial.contestant): body},
    }
