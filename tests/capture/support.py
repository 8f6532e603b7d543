"""Short trials on real digits. Nothing here needs Ray, Optuna or MLflow."""

import io
from functools import cache
from unittest.mock import patch

import numpy as np
import torch

from sweeper.record.trials import PREDICTIONS, WEIGHTS, Trial
from sweeper.runtime.running import run_assignment
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment, Host
from sweeper.vision import data
from sweeper.vision.training.capture.cuda_graph import GRAPHS

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# An epoch is seven batches of four and one of three.
DATA = {"train": "mnist-sample", "canvas": 29, "train_size": 31, "score_size": 8, "score": []}
CNN = {"model": "cnn", "depth": 2, "width": 4, "dense": 8, "dropout": 0.3}
OWN = "tests.capture.own_code"


@cache
def _loaded(options):
    return data.load(options).to(DEVICE)


def job(arm=CNN, data=DATA, **training):
    training = {"epochs": 2, "batch_size": 4, "lr": 0.01, "capture": True} | training
    sweep = resolve({"name": "c", "data": data, "arms": {"a": arm}, "training": training})
    return Assignment(sweep, Trial("a", 0, "search", "id", {}, 0, seed=7))


def reports(training, is_debugged=False):
    found = list(
        run_assignment(
            training,
            Host(
                1,
                DEVICE.type == "cuda",
                _loaded(data.DataOptions.parse(training.sweep.data)),
                is_debugged,
            ),
        )
    )
    assert found[-1].state == "complete", found[-1].reason
    return found


def eager_reports(training):
    if DEVICE.type == "cpu":
        return reports(training, is_debugged=True)
    # A GPU may round a rate in a tensor differently, so take the path of a failed capture.
    with patch.dict(GRAPHS, cuda=None):
        return reports(training)


def outcome(found):
    """The losses, and hashes of the weights and predictions, which pytest can print."""
    losses = [report.evaluation.metrics.get("train/loss") for report in found]
    return losses, hash(found[-1].files[WEIGHTS]), _predicted(found[-1].files[PREDICTIONS])


def _predicted(packed):
    return {name: hash(array.tobytes()) for name, array in np.load(io.BytesIO(packed)).items()}


def checked_path(training, part="training"):
    """The path that the trial takes, once its results are known to be the eager ones."""
    found = reports(training)
    assert outcome(found) == outcome(eager_reports(training))
    return found[-1].environment[f"capture.{part}"]
