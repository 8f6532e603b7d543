"""The queries of `Results` that concern images and models. Only the last two import torch."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from sweeper.errors import InputError, SweeperError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import WEIGHTS, Trial
from sweeper.spec.metrics import Metric, split_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.query import choose_metric
from sweeper.vision.analysis.by_image import prediction_frame
from sweeper.vision.analysis.confusion import count_confusions
from sweeper.vision.analysis.predictions import read_predictions
from sweeper.vision.audit.images import flawed_attacks
from sweeper.vision.metrics import is_worst
from sweeper.vision.problem import problem_of

if TYPE_CHECKING:
    from torch import Tensor

    from sweeper.vision.models.model import Model


def warnings(sweep: Sweep) -> list[str]:
    """Frames and dictionaries keep their metrics' names, so they can't carry a label themselves."""
    return [warning for _, warning in flawed_attacks(sweep)] if sweep.data else []


def predictions(snapshot: Snapshot, name: str | None, probabilities: bool) -> pd.DataFrame:
    metric = _accuracy(snapshot, name)
    runs = read_predictions(snapshot, snapshot.trials, metric, probabilities)
    if not runs:
        raise SweeperError(
            f"No run of {snapshot.sweep.name!r} has kept predictions for {metric} yet."
        )
    if probabilities and not (runs := [run for run in runs if run.log_odds is not None]):
        raise SweeperError(
            f"No run has kept every class's probability for {metric}. Attacks and pairs have "
            "none. For a large set or for levels, start a sweep with `data.probabilities: all`."
        )
    frame = prediction_frame(snapshot, runs, split_of(metric))
    if unsure := frame["run_id"][frame["confidence"].isna()].nunique(dropna=False):
        without = wording.counted(unsure, "run")
        print(f"Warning: `confidence` is empty for {without} that kept none.", file=sys.stderr)
    return frame


def confusion(snapshot: Snapshot, name: str | None, names: bool) -> pd.DataFrame:
    """Empty while no winner's seed has kept its answers."""
    suite = problem_of(snapshot.sweep).suite
    metric = _accuracy(snapshot, name and suite.accuracy_of(choose_metric(snapshot, name)))
    if is_worst(metric):
        raise InputError(
            f"metric: each seed has its own worst part, so {metric} has no confusions. Name the "
            f"whole, {metric.rpartition('/')[0]}, or one part of it."
        )
    return count_confusions(snapshot, metric, names)


def images(
    snapshot: Snapshot,
    name: str | None,
    attacked: Trial | None,
    folder: Path | None,
    trust_code: bool,
) -> tuple[Tensor, Tensor]:
    metric, suite = _accuracy(snapshot, name), problem_of(snapshot.sweep).suite
    single, *others = [f"{split_of(metric)}/{each}" for each in suite.behind(metric)]
    if others:
        raise InputError(
            f"metric: {metric} sums up {len(others) + 1} sets. Name one, such as {single}."
        )
    if suite.is_attack(single) != (attacked is not None):
        raise InputError(
            f"run_id: every run was shown the same images for {metric}, so leave it out."
            if attacked
            else f"run_id: {metric} attacks each model with other images, so name the run."
        )

    from sweeper.vision.training.sweep_data import scored_images

    model = load_model(snapshot, attacked, trust_code) if attacked else None
    return scored_images(snapshot, single, folder, trust_code, model)


def load_model(snapshot: Snapshot, trial: Trial, trust_code: bool) -> Model:
    sweep = snapshot.sweep
    if (kind := sweep.contestants[trial.contestant].kind) != "model":
        raise InputError(
            f"{trial.key} ran a {kind}, so Sweeper can't build its model. Have it save the model "
            "in the trial's folder."
        )
    if not trial.has_weights:
        is_dropped = trial.key in snapshot.header.dropped_weights
        dropped = "dropped by `sweeper prune` or `sweeper pack`"
        why = dropped if is_dropped else f"search.keep is {sweep.search.keep}"
        raise SweeperError(
            f"The weights of config {trial.config_id} were not kept ({why}). To retrain it, run "
            "a sweep whose arm is its `config`: "
            f"sweeper.run({{'name': 'retrain', 'data': {sweep.data}, "
            "'arms': {best.arm: best.config}})"
        )

    from sweeper.record.trained_code import as_it_trained
    from sweeper.vision.training.weights import load_apart

    trained = as_it_trained(snapshot, [trial], trust_code)
    return load_apart(trained, trial, snapshot.read(trial, WEIGHTS))


def _accuracy(snapshot: Snapshot, name: str | None) -> Metric:
    problem = problem_of(snapshot.sweep)
    metric = choose_metric(snapshot, name or problem.tested_accuracy)
    if not problem.suite.is_accuracy(metric):
        raise InputError(f"metric: {metric} is no accuracy. Name one such as test/clean.")
    return metric
