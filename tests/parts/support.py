from dataclasses import replace
from functools import cache

import torch

from sweeper.record.trials import WEIGHTS, Trial
from sweeper.runtime.running import run_assignment
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment, Host
from sweeper.vision import data
from tests.support import tiny_spec

OWN = "tests.parts.own_parts"
DATA = {"train": "mnist-sample", "train_size": 48, "score_size": 24, "score": []}
DATA |= {"canvas": 28, "shift": 0}
CNN = {"model": "cnn", "depth": 2, "width": 4}
CAPSULES = CNN | {"model": "capsnet", "primary_types": 2}
CPU = torch.device("cpu")


@cache
def digits():
    return data.load(data.DataOptions.parse(DATA))


def sweep_of(training=None, **arms):
    return resolve(tiny_spec(data=DATA, training=training, arms=arms or {"a": CNN}))


def job(arm=CNN, seed=7, **training):
    sweep = sweep_of({"epochs": 2, "batch_size": 16} | training, a=arm)
    return Assignment(sweep, Trial("a", 0, "search", "id", {}, 0, seed))


def reports(training_job):
    return list(run_assignment(training_job, Host(1, 0, digits())))


def resumed_exactly(first):
    """The last report, which must be the same after a resumption from the first checkpoint."""
    found = reports(first)
    assert found[-1].state == "complete", found[-1].reason
    saved = next(report for report in found if report.checkpoint)
    trial = replace(first.trial, metrics=saved.evaluation.metrics)
    resumed = reports(replace(first, trial=trial, checkpoint=saved.checkpoint))[-1]
    assert resumed.state == "complete", resumed.reason
    is_same = resumed.files[WEIGHTS] == found[-1].files[WEIGHTS]
    assert is_same
    return resumed
