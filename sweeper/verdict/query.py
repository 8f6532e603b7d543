"""What a query means: which metric, which arms, and the configs with which values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sweeper.errors import InputError, suggest
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.metrics import Metric
from sweeper.spec.options import means_nothing
from sweeper.spec.settings import values_by_column
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording

Where = Mapping[str, Any]


def choose_metric(snapshot: Snapshot, name: str | None) -> Metric:
    """The named metric if the sweep has it; by default, the objective's test counterpart."""
    sweep = snapshot.sweep
    if name is None:
        return snapshot.verdict_metric
    known = {*sweep.metrics, *(each for trial in snapshot.trials for each in trial.metrics)}
    if name not in known:
        hint = suggest(name if "/" in name else f"test/{name}", known)
        raise InputError(f"metric: {sweep.name!r} has no metric {name!r:.80}. {hint}")
    return sweep.metric(name)


def option_names(sweep: Sweep) -> list[str]:
    """Varied options first, and then searched ones."""
    spaces = sweep.contestants.values()
    searched = [key for options in sweep.varied.values() for key in options]
    searched += [key for space in spaces for key in space.searched]
    return list(dict.fromkeys([*searched, *(key for space in spaces for key in space.fixed)]))


def check_options(sweep: Sweep, where: Where) -> None:
    known = [*{space.kind for space in sweep.contestants.values()}, *option_names(sweep)]
    known += values_by_column(sweep.settings)
    for key in where.keys() - known:
        raise InputError(f"where: no option {key!r}. {suggest(key, known)}")


def meets(sweep: Sweep, trial: Trial, where: Where) -> bool:
    """Whether the trial has each of these options, at its value."""
    values = _values(sweep, trial)
    return all(key in values and _matches(values[key], wanted) for key, wanted in where.items())


def narrow(snapshot: Snapshot, where: Where) -> Snapshot:
    """Without the trials that have another value. An arm that lacks an option stays a rival."""
    sweep = snapshot.sweep
    check_options(sweep, where)
    kept = [
        trial
        for trial in snapshot.trials
        if meets(sweep, trial, {key: where[key] for key in where.keys() & _values(sweep, trial)})
    ]
    if where.keys() - {key for trial in kept for key in _values(sweep, trial)}:
        raise InputError(
            f"where: {sweep.name!r} has no config with {wording.settings(where)}. "
            f"`sweeper trials {sweep.name}` shows what it has."
        )
    rivals = [
        name
        for name, space in sweep.contestants.items()
        if all(
            _matches(space.fixed[key], where[key])
            for key in where.keys() & sweep.varied.get(arm_of(name), {})
        )
    ]
    return _with_contestants(replace(snapshot, trials=kept), rivals)


def only_settings(snapshot: Snapshot, where: Where) -> tuple[Snapshot, Where]:
    """Without the settings that have another value, and the conditions that are on options."""
    sweep = snapshot.header.sweep
    keys = where.keys() & values_by_column(sweep.settings)
    if not keys:
        return snapshot, where
    kept = {
        name: setting
        for name, setting in sweep.settings.items()
        if all(_matches(setting.values[key], where[key]) for key in keys)
    }
    if not kept:
        raise InputError(f"where: no such setting. Choose from: {' '.join(sweep.settings)}")
    header = snapshot.header.model_copy(
        update={"sweep": sweep.model_copy(update={"settings": kept})}
    )
    snapshot = replace(
        snapshot, header=header, trials=[t for t in snapshot.trials if t.setting in kept]
    )
    others = {key: value for key, value in where.items() if key not in keys}
    return snapshot.within(*kept) if len(kept) == 1 else snapshot, others


def by_criterion(snapshot: Snapshot, name: str) -> Snapshot:
    """With the winners that another of the sweep's objectives picks."""
    for sweep in (origin.sweep for origin, _ in snapshot.by_origin()):
        if name not in sweep.criteria:
            sweep.selectable(name, "chosen_by", snapshot.metrics)
            raise InputError(
                f"chosen_by: {sweep.name!r} chose winners by {wording.listed(sweep.criteria)} "
                "alone. To have winners by several validation scores, list them all under "
                "`objective` in a new sweep."
            )
    sweep = snapshot.header.sweep.model_copy(update={"chosen_by": name})
    origins = {key: by_criterion(origin, name) for key, origin in snapshot.origins.items()}
    header = snapshot.header.model_copy(update={"sweep": sweep})
    return replace(snapshot, header=header, origins=origins)


def only_arms(snapshot: Snapshot, names: Iterable[str]) -> Snapshot:
    """Each name is an arm's or a contestant's."""
    contestants = [each for name in names for each in snapshot.sweep.contestants_of(name)]
    return _with_contestants(snapshot, contestants)


def _with_contestants(snapshot: Snapshot, names: list[str]) -> Snapshot:
    header = snapshot.header
    spaces = {name: space for name, space in header.sweep.contestants.items() if name in names}
    varied = {arm: axes for arm, axes in header.sweep.varied.items() if arm in map(arm_of, spaces)}
    sweep = header.sweep.model_copy(update={"contestants": spaces, "varied": varied})
    trials = [trial for trial in snapshot.trials if trial.contestant in spaces]
    return replace(snapshot, header=header.model_copy(update={"sweep": sweep}), trials=trials)


def _values(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    space = sweep.contestants[trial.contestant]
    return {space.kind: space.target} | space.values(trial.point)


def _matches(value: Any, wanted: Any) -> bool:
    """As in a spec, a list is a choice, and `off` or `none` mean what a person means."""
    if isinstance(wanted, list | tuple | set):
        return value == list(wanted) or any(_matches(value, one) for one in wanted)
    if means_nothing(wanted):
        return means_nothing(value)
    return value == wanted or (value is True and str(wanted).lower() in ("on", "yes", "true"))
