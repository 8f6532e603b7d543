"""The manual names all that MLflow holds, and nothing else."""

import re
from fnmatch import fnmatch

import pytest
from mlflow import MlflowClient

from sweeper.record import trials
from sweeper.tracking import mlflow_client
from tests.support import ROOT, trial_runs

# What only other kinds of sweep have than the one that is looked at.
ELSEWHERE = {
    "Tags": {
        "setting",
        "gpu",
        "switches",
        "flawed_attacks",
        "pattern.*",
        "zero_shot",
        trials.PRINTED,
        mlflow_client.MISSING,
    },
    "Artifacts": {trials.FOLDER, trials.OUTPUT, "predictions-*.npz", "report*.html", "trial.json"},
}


def listed(heading, kind):
    section = (ROOT / "docs/mlflow.md").read_text().split(f"## {heading}\n")[1]
    table = section.split(f"| {kind} |")[1].split("\n\n")[0]
    return {
        name for row in table.splitlines()[2:] for name in re.findall("`(.+?)`", row.split("|")[1])
    }


@pytest.mark.parametrize("kind", ELSEWHERE)
def test_the_manual_lists_what_runs_hold(trained_home, kind):
    client = MlflowClient(uri := f"sqlite:///{trained_home}/mlflow.db")
    of_trials, summary = trial_runs(uri, "tiny")
    for heading, runs in (("A trial's run", of_trials), ("The summary run", [summary])):
        if kind == "Tags":
            held = {key for run in runs for key in run.data.tags if not key.startswith("mlflow.")}
        else:
            held = {file.path for run in runs for file in client.list_artifacts(run.info.run_id)}
        names = listed(heading, kind)
        assert {each for each in held if not any(fnmatch(each, name) for name in names)} == set()
        unseen = {name for name in names if not any(fnmatch(each, name) for each in held)}
        assert unseen <= ELSEWHERE[kind]


def test_numbers_are_metrics_as_well_as_params(trained_home):
    client = MlflowClient(uri := f"sqlite:///{trained_home}/mlflow.db")
    experiment = trial_runs(uri, "tiny")[1].info.experiment_id
    found = client.search_runs(
        [experiment], "tags.arm = 'cnn'", order_by=["metrics.`option/width`"]
    )
    assert list(dict.fromkeys(run.data.params["width"] for run in found)) == ["2", "16"]
    assert {key for key in found[0].data.metrics if key.startswith("option/")} == {"option/width"}
