"""Score kept models on a set that the sweep did not name."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sweeper import data as datasets
from sweeper.errors import InputError, SweeperError
from sweeper.record.trials import WEIGHTS, predictions_file
from sweeper.record.workspace import Workspace
from sweeper.trial.process import place
from sweeper.trial.scoring import Diverged, accuracies, pack_predictions, score
from sweeper.trial.weights import load_model


def score_kept_models(
    workspace: Workspace,
    entry: Any,
    data_folder: Path | None,
    trust_code: bool,
    notify: Callable[[str], None],
) -> list[str]:
    """Returns the new metrics' names. Test is scored only where the sweep itself scored it."""
    header, sweep = workspace.header, workspace.header.sweep
    own = datasets.DataOptions.parse(sweep.data)
    options = datasets.DataOptions.parse(sweep.data | {"score": [entry]}, "data")
    described = options.model_dump(mode="json")["score"][0]
    name = described["name"]
    taken = {known["name"]: known for known in sweep.data["score"]} | header.extra_sets
    if any(other.lower() == name.lower() and taken[other] != described for other in taken):
        raise InputError(f"{sweep.name!r} has another set called {name!r}. Give this its own name.")
    metrics = [metric for metric in options.metrics() if metric.partition("/")[2] == name]
    if set(metrics) <= set(sweep.metrics):
        return metrics
    kept = [trial for trial in workspace.trials.values() if trial.has_weights]
    if not kept:
        raise InputError(f"{sweep.name!r} has no kept models to score.")
    for trial in kept:
        sweep.arms[trial.arm].check_trusted(trust_code)
    if datasets.load(own, data_folder).fingerprint != header.fingerprint:
        raise InputError(f"data: the files differ from those that {sweep.name!r} was trained on.")

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loaded = datasets.load(options, data_folder).scored
    sets = {metric: loaded[metric].to(device) for metric in metrics}
    zero_shot = sorted({*header.extra_zero_shot, *options.zero_shot()})
    workspace.update_header(
        extra_sets=header.extra_sets | {name: described}, extra_zero_shot=zero_shot
    )
    for trial in kept:
        due = {m: s for m, s in sets.items() if trial.is_tested or m.startswith("val/")}
        if not due or predictions_file(name) in trial.files:
            continue
        if (weights := workspace.read(trial, WEIGHTS)) is None:
            raise SweeperError(f"{workspace.path(trial, WEIGHTS)} is damaged or missing.")
        model = place(load_model(sweep, trial, weights), device)
        try:
            results = score(model, due, "val") | score(model, due, "test")
        except Diverged as error:
            notify(f"{trial.key} is left unscored: {error}.")
            continue
        scored = replace(trial, metrics=trial.metrics | accuracies(results))
        workspace.save(scored, {predictions_file(name): pack_predictions(results)})
        notify(f"Scored {trial.key}.")
    return metrics
