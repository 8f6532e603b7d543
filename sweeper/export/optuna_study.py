"""An arm's search as an Optuna study, for Optuna's own plots and tools."""

import warnings
from datetime import datetime
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from sweeper.record.selection import Candidate
from sweeper.record.snapshot import Snapshot
from sweeper.search.encoding import distribution
from sweeper.spec.space import Choice, Range, arm_of
from sweeper.text import wording
from sweeper.tracking.environment import silenced
from sweeper.verdict.searches import state_of

_DIRECTIONS = {True: StudyDirection.MINIMIZE, False: StudyDirection.MAXIMIZE}
_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
}


def to_study(snapshot: Snapshot, arm: str, configs: list[Candidate]) -> optuna.Study:
    """With a trial for each config that has ended."""
    sweep = snapshot.sweep
    directions = [_DIRECTIONS[sweep.metric(each).is_minimised] for each in sweep.objectives]
    with silenced("optuna"), warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        study = optuna.create_study(study_name=f"{sweep.name}.{arm}", directions=directions)
        study.set_metric_names(list(sweep.objectives))
    ended = (config for config in configs if state_of(config, sweep.search.repeats) in _STATES)
    study.add_trials(_trial(snapshot, config) for config in ended)
    return study


def _trial(snapshot: Snapshot, config: Candidate) -> FrozenTrial:
    sweep, first = snapshot.sweep, config.first
    contestant, state = sweep.contestants[first.contestant], state_of(config, sweep.search.repeats)
    axes = {**sweep.varied.get(arm_of(first.contestant), {}), **contestant.searched}
    values = contestant.values(first.point)
    is_scored = state == "complete" and all(map(config.has, sweep.objectives))
    trial = optuna.trial.create_trial(
        state=_STATES["failed" if state == "complete" and not is_scored else state],
        params={key: _plain(values[key]) for key in axes},
        distributions={key: _distribution(axis) for key, axis in axes.items()},
        values=list(map(config.mean, sweep.objectives)) if is_scored else None,
        intermediate_values=_curve(config, sweep.objective) if len(sweep.objectives) == 1 else {},
        user_attrs={
            "contestant": first.contestant,
            "config_id": first.config_id,
            "state": state,
            "run_ids": [snapshot.run_ids.get(each.key) for each in config.search],
        },
    )
    trial.datetime_start = datetime.fromtimestamp(first.started)
    trial.datetime_complete = datetime.fromtimestamp(
        max(each.ended or each.started for each in config.search)
    )
    return trial


def _curve(config: Candidate, metric: str) -> dict[int, float]:
    """By step, wherever every seed was scored."""
    first, *others = curves = [
        {point.step: point.metrics[metric] for point in trial.curve if metric in point.metrics}
        for trial in config.search
    ]
    shared = (step for step in first if all(step in curve for curve in others))
    return {step: fmean(curve[step] for curve in curves) for step in shared}


def _distribution(axis: Choice | Range) -> BaseDistribution:
    if isinstance(axis, Choice):
        return CategoricalDistribution(list(map(_plain, axis.values)))
    return distribution(axis)


def _plain(value: Any) -> Any:
    """Optuna stores no list or mapping as a choice."""
    return wording.option_value(value) if isinstance(value, list | tuple | dict) else value
