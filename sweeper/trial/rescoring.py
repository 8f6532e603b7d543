"""Score kept models on a set that the sweep did not name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sweeper import data as datasets
from sweeper.data.digests import image_digests
from sweeper.data.score_list import read_added
from sweeper.errors import InputError, SweeperError
from sweeper.metrics import set_of, split_of
from sweeper.record.trials import WEIGHTS, Trial, predictions_file
from sweeper.record.workspace import Workspace
from sweeper.spec.sweep import Sweep
from sweeper.spec.user_code import check_trusted, references_in
from sweeper.suite import Entry, Suite
from sweeper.trial.gradient_checks import check_attacks, check_transfer
from sweeper.trial.process import place
from sweeper.trial.scoring import CLEAN, Diverged, figures, pack_predictions, score
from sweeper.trial.transfer import transfers
from sweeper.trial.weights import load_model


def score_kept_models(
    workspace: Workspace,
    entry: Any,
    data_folder: Path | None,
    trust_code: bool,
    notify: Callable[[str], None],
) -> list[str]:
    """Returns the new accuracies' names. Test is scored only where the sweep itself scored it."""
    header, sweep = workspace.header, workspace.snapshot({}).sweep
    added = read_added(entry).model_dump(mode="json")
    name = added["name"]
    _check_name_is_free(sweep, added)
    if added in sweep.data["score"]:
        return [metric for metric in sweep.metrics if set_of(metric) == name]
    kept = [trial for trial in workspace.trials.values() if trial.has_weights]
    if not kept:
        raise InputError(f"{sweep.name!r} has no kept models to score.")
    needed = _with_members(sweep.suite, added)
    stored = references_in([sweep.data, *(each for each in needed if each != added)])
    check_trusted(stored | {sweep.arms[trial.arm].model for trial in kept}, trust_code)
    options = datasets.DataOptions.parse(sweep.data | {"score": needed, "curves": []}, "data")
    own = datasets.DataOptions.parse(sweep.data)
    if datasets.load(own, data_folder).fingerprint != header.fingerprint:
        raise InputError(f"data: the files differ from those that {sweep.name!r} was trained on.")

    later = [e for e in options.model_dump(mode="json")["score"] if e not in sweep.data["score"]]
    for each in later:
        _check_name_is_free(sweep, each)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loaded = datasets.load(options, data_folder)
    digests, sets = image_digests(loaded), loaded.to(device).scored
    for metric, digest in digests.items():
        if header.image_digests.get(metric, digest) != digest:
            raise InputError(
                f"The images of {metric} have changed since models were scored on them. "
                "Give the set a new name."
            )
    workspace.update_header(
        image_digests=header.image_digests | digests,
        extra_sets=header.extra_sets | {each["name"]: each for each in later},
        extra_zero_shot=sorted({*header.extra_zero_shot, *options.zero_shot()}),
    )
    suite = options.suite()
    for trial in kept:
        try:
            if _score_one(workspace, trial, suite, sets):
                notify(f"Scored {trial.key}.")
        except Diverged as error:
            notify(f"{trial.key} is left unscored: {error}.")
    for job in transfers(workspace, [metric for metric in sets if suite.is_attack(metric)]):
        leads = check_transfer(*job.models(device), {name: sets[name] for name in job.attacks})
        workspace.save(replace(job.trial, metrics=job.trial.metrics | leads))
    return [metric for metric in options.metrics() if set_of(metric) == name]


def _score_one(
    workspace: Workspace, trial: Trial, suite: Suite, sets: Mapping[str, datasets.ScoredSet]
) -> bool:
    """Whether the trial lacked anything."""
    due = {
        metric: scored_set
        for metric, scored_set in sets.items()
        if metric not in trial.metrics and (trial.is_tested or split_of(metric) == "val")
    }
    metrics, files = figures({}, suite, trial.metrics), {}
    if due:
        if (weights := workspace.read(trial, WEIGHTS)) is None:
            raise SweeperError(f"{workspace.path(trial, WEIGHTS)} is damaged or missing.")
        model = place(load_model(workspace.header.sweep, trial, weights), sets[CLEAN].images.device)
        results = score(model, {CLEAN: sets[CLEAN], **due}, "val")
        results = {m: s for m, s in score(model, due, "test", results).items() if m in due}
        metrics = figures(results, suite, trial.metrics) | check_attacks(model, results)
        listed_as = {metric: suite.listed_as[set_of(metric)] for metric in results}
        for name in set(listed_as.values()):
            own = {metric: each for metric, each in results.items() if listed_as[metric] == name}
            files[predictions_file(name)] = pack_predictions(own)
    if metrics:
        workspace.save(replace(trial, metrics=trial.metrics | metrics), files)
    return bool(metrics)


def _check_name_is_free(sweep: Sweep, entry: Entry) -> None:
    suite = sweep.suite
    if entry in (*sweep.data["score"], *sweep.later_sets):
        return
    for name in Suite([*sweep.data["score"], *sweep.later_sets, entry]).repeated:
        is_flawed = name in map(str.lower, suite.flawed_sets())
        why = " It holds scores from the flawed attack of release 1." if is_flawed else ""
        raise InputError(
            f"{sweep.name!r} has another set called {name!r}.{why} Give this its own name, as in "
            f"'{{set: {entry['set']}, name: NEW}}'."
        )


def _with_members(suite: Suite, entry: Entry) -> list[Entry]:
    """The entry, after those of the sweep that it groups."""
    needed: list[Entry] = []
    for name in Suite([entry]).parts[entry["name"]] if entry["set"] == "group" else ():
        if name in suite.entries and name != "clean":
            members = _with_members(suite, suite.entries[suite.listed_as[name]])
            needed += [each for each in members if each not in needed]
    return [*needed, entry]
