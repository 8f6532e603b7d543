"""What 75 levels cost a worker, against one: its peak memory, and an epoch with its evaluation."""

import pickle
from functools import partial

import torch

from benchmarks import harness
from sweeper.record.trials import Trial
from sweeper.runtime.running import run_assignment
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment, Host
from sweeper.vision import data
from sweeper.vision.training import process

ONE_LEVEL = {"set": "gaussian-noise", "severity": [3]}


def worker(train: str, score: object, settings: harness.Settings) -> harness.Work:
    """Runs a whole trial, with all its final scoring, and then an epoch of another at each call."""
    process.configure(settings.threads)
    device = torch.device(settings.device)

    def reports(epochs: int):
        sweep = resolve(
            {
                "name": "levels",
                "data": block,
                "training": {"epochs": epochs},
                "arms": {"cnn": {"model": "cnn", "depth": 2, "width": 4}},
            }
        )
        trial = Trial("cnn", 0, "confirm", "config", {}, 0, 0)
        return run_assignment(
            Assignment(sweep, trial, scores_test=True),
            Host(1, torch.device(device).type == "cuda", received),
        )

    block = {"train": train, "score": [score]}
    received = pickle.loads(pickle.dumps(data.load(data.DataOptions.parse(block)))).to(device)
    *_, last = reports(epochs=1)
    assert last.state == "complete", last.reason
    return partial(next, reports(epochs=1000))


ROWS = {
    train: (partial(worker, train, ONE_LEVEL), partial(worker, train, "corruptions"))
    for train in ("mnist-sample", "mnist")
}

if __name__ == "__main__":
    harness.main(__doc__, ROWS)
