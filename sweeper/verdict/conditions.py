"""`where`: narrowing a query to the configs whose options have given values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sweeper.errors import InputError, suggest
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.options import means_nothing
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording

Where = Mapping[str, Any]


def option_names(sweep: Sweep) -> list[str]:
    """Varied options first, and then searched ones."""
    arms = sweep.contestants.values()
    searched = [key for options in sweep.varied.values() for key in options]
    searched += [key for space in arms for key in space.searched]
    return list(dict.fromkeys([*searched, *(key for space in arms for key in space.fixed)]))


def check_options(sweep: Sweep, where: Where) -> None:
    known = [*{space.kind for space in sweep.contestants.values()}, *option_names(sweep)]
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


def only_arms(snapshot: Snapshot, names: Iterable[str]) -> Snapshot:
    """Each name is an arm's or a contestant's."""
    contestants = [each for name in names for each in snapshot.sweep.contestants_of(name)]
    return _with_contestants(snapshot, contestants)


def _with_contestants(snapshot: Snapshot, names: list[str]) -> Snapshot:
    header = snapshot.header
    arms = {name: space for name, space in header.sweep.contestants.items() if name in names}
    varied = {
        space: axes for space, axes in header.sweep.varied.items() if space in map(arm_of, arms)
    }
    sweep = header.sweep.model_copy(update={"contestants": arms, "varied": varied})
    trials = [trial for trial in snapshot.trials if trial.contestant in arms]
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
