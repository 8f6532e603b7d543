"""Simulated searches in which the order of the options is known. Run as a module for the table."""

import math
import random
from collections import Counter

import pytest

from benchmarks.search.make_tables import PERCENTS
from benchmarks.verdicts.playing import play
from sweeper.spec.resolve import resolve
from sweeper.verdict.searches import SAMPLERS_CHECKED, NoImportanceError, configs_tried, importance

ARM = "cnn"
LR, KERNEL, IDLE = "training.lr", "kernel_size", ("head", "training.weight_decay")
SPEC = {
    "name": "simulated",
    "data": {"train": "mnist-sample", "score": []},
    "training": {
        "lr": {"min": 1e-4, "max": 1e-1, "log": True},
        "weight_decay": {"min": 1e-6, "max": 1e-2, "log": True},
    },
    "arms": {ARM: {"model": "cnn", "depth": 1, KERNEL: [3, 5], "head": ["global_avg", "flatten"]}},
}


class Truth:
    """The worst rate costs `lr` points and the worse kernel `kernel`. Seeds add one more."""

    metric = "test/clean"

    def __init__(self, seed, lr, kernel):
        self._rng, self._lr, self._kernel = random.Random(seed), lr, kernel

    def run(self, point, seed):
        distance = (math.log10(point[LR]) + 2) / 2
        loss = self._lr * distance**2 + self._kernel * (point[KERNEL] == 3) + self._rng.gauss(0, 1)
        return [(90 - loss + self._rng.gauss(0, 1 - at / 100)) / 100 for at in PERCENTS]


def rates(searches, lr, kernel, **search):
    """The shares of searches that show importance, rank it wrongly, or credit an idle option."""
    base, found = resolve(SPEC | {"search": {"confirm": 0, **search}}), Counter()
    idle = [*IDLE, *(option for option, worth in ((LR, lr), (KERNEL, kernel)) if not worth)]
    for seed in range(searches):
        snapshot = play(Truth(seed, lr, kernel), base, seed)
        try:
            shares = importance(snapshot.sweep, ARM, configs_tried(snapshot))
        except NoImportanceError:
            continue
        found["shown"] += 1
        found["wrong first"] += next(iter(shares)) != (LR if lr > kernel else KERNEL)
        found["idle credited"] += any(shares.get(option) for option in idle)
    return {key: found[key] / searches for key in ("shown", "wrong first", "idle credited")}


@pytest.mark.parametrize(("lr", "kernel"), [(18, 2), (2, 18)])
def test_an_option_worth_nine_times_another_comes_first(lr, kernel):
    found = rates(15, lr, kernel, sampler="qmc", trials=32, pruner="none")
    assert (found["shown"], found["wrong first"]) == (1, 0)


def test_options_without_effect_are_rarely_ranked():
    assert rates(40, 0, 0, sampler="qmc", trials=32, pruner="none")["shown"] <= 0.1


if __name__ == "__main__":
    for sampler in SAMPLERS_CHECKED:
        for pruner in ("none", "asha"):
            for worths in ((18, 2), (2, 18), (0, 0)):
                found = rates(200, *worths, sampler=sampler, trials=32, pruner=pruner)
                print(sampler, pruner, worths, found, flush=True)
