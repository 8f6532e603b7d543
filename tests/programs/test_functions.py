"""Arms with a `function`."""

import os
import random

import numpy as np
import pytest

import sweeper
from sweeper import InputError, SweeperError
from sweeper.spec.resolve import resolve
from tests.programs.support import X, curve_of, output_of, run, spec_of, stored, write

pytestmark = pytest.mark.usefixtures("own_folder")


def arm(source, **options):
    write("mine.py", source)
    return {"function": "mine:train", **options}


def test_a_function_gets_its_options_and_seed_and_its_result_is_the_score():
    source = """
        import random, numpy
        def train(trial, seed, x, shape: tuple = (1,), depth=2, amp=True, optimizer=None):
            assert seed == trial.seed and (shape, depth, amp) == ((3, 4), 2, False)
            assert optimizer == {"lr": 0.5} and trial.config["optimizer.lr"] == 0.5
            print("training with", x)
            return {"val/loss": x, "test/loss": -x, "a": random.random(), "b": numpy.random.rand()}
    """
    options = {"x": X, "shape": {"value": [3, 4]}, "amp": "off", "optimizer": {"lr": 0.5}}
    trials = run(spec_of(arm(source, **options), trials=3, confirm=2))

    assert [(t.stage, t.state) for t in trials] == [("search", "complete")] * 3 + [
        ("confirm", "complete")
    ] * 2
    best = min(trial.point["x"] for trial in trials)
    assert [trial.metrics.get("test/loss") for trial in trials] == [None] * 3 + [-best] * 2
    for trial in trials:
        assert trial.metrics["val/loss"] == trial.point["x"]
        assert trial.metrics["a"] == random.Random(trial.seed).random()
        assert trial.metrics["b"] == np.random.RandomState(trial.seed).rand()
        assert output_of(trial) == f"training with {trial.point['x']}\n"


def test_each_contestant_keeps_a_process_of_its_own():
    source = """
        import os
        def train(x, side):
            assert os.environ.setdefault("SIDE", side) == side
            return {"val/loss": x, "pid": os.getpid()}
    """
    trials = run(spec_of(arm(source, x=X, side={"vary": ["left", "right"]}), trials=3))
    processes = {(trial.contestant, trial.metrics["pid"]) for trial in trials}
    assert len(trials) == 6
    assert len(processes) == len({pid for _, pid in processes} - {os.getpid()}) == 2


def test_the_last_report_counts_and_not_the_best():
    source = """
        def train(trial):
            for epoch, loss in enumerate([3, 1, 2]):
                trial.log({"val/loss": loss}, step=epoch)
                trial.log({"train/loss": -loss}, step=100 * epoch)
            print("loss 0")
            return {"val/loss": 2}
    """
    (trial,) = run(spec_of(arm(source), pattern=r"loss (\d)"))
    assert trial.metrics["val/loss"] == 2
    assert curve_of(trial) == [(0, 3), (1, 1), (2, 2)]
    assert curve_of(trial, "train/loss") == [(0, -3), (100, -1), (200, -2)]


def test_each_fault_ends_only_its_own_trial():
    source = """
        import ctypes, os, sys
        def train(trial, fault):
            print("about to", fault)
            trial.log({"val/loss": 1, "other": 1})
            if fault == "raise": {}["key"]
            if fault == "crash": ctypes.string_at(0)
            if fault == "exit": sys.exit(3)
            if fault == "quit": sys.exit()
            if fault == "kill": os.kill(os.getpid(), 9)
            if fault == "text": return {"val/loss": "low"}
            if fault == "other": return {"other": float("nan")}
            return float(fault)
    """
    faults = ["raise", "crash", "exit", "quit", "kill", "text", "other", "nan", "inf", "0.5"]
    trials = run(spec_of(arm(source, fault=faults), sampler="grid"))
    by_fault = {trial.point["fault"]: trial for trial in trials}
    expected = {
        "raise": ("failed", "KeyError: 'key' (mine.py, line 5"),
        "crash": ("failed", "crashed (Segmentation fault)"),
        "exit": ("failed", "SystemExit: 3"),
        "kill": ("failed", "3 times: the program got SIGKILL"),
        "text": ("failed", "'val/loss' should be one number"),
        "nan": ("diverged", "val/loss as nan"),
        "inf": ("diverged", "val/loss as inf"),
    }
    for fault, trial in by_fault.items():
        state, reason = expected.get(fault, ("complete", ""))
        assert trial.state == state, trial
        assert reason in trial.reason
        assert (f"about to {fault}" in trial.reason) == (state == "failed")
        assert f"about to {fault}" in output_of(trial)
    assert "traceback.txt" in by_fault["raise"].files
    assert "other" not in by_fault["other"].metrics
    assert by_fault["0.5"].metrics["val/loss"] == 0.5


def test_a_function_that_never_reports_the_objective_stops_the_sweep():
    source = "def train(x): return {'val_loss': x}"
    with pytest.raises(SweeperError, match=r"never reported val/loss.*Did you mean 'val_loss'"):
        run(spec_of(arm(source, x=X), trials=5))
    assert [trial.state for trial in stored().trials] == ["failed"]


def test_a_chatty_function_keeps_a_bounded_curve_that_ends_in_its_last_value():
    source = """
        def train(trial):
            for step in range(1, 3002):
                trial.log({"val/loss": 1 / step})
    """
    (trial,) = run(spec_of(arm(source)))
    curve = curve_of(trial)
    assert curve[:200] == [(step, 1 / step) for step in range(1, 201)]
    assert len(curve) <= 600
    assert curve[-1] == (3001, 1 / 3001)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": 1, "dept": 2}, r"arms\.a\.dept: unknown key\. Did you mean 'depth'"),
        ({}, r"arms\.a\.lr: this key is required"),
        ({"lr": "fast"}, r"arms\.a\.lr: should be a number"),
        ({"lr": 1, "seed": 3}, r"arms\.a\.seed: each trial gets its own seed"),
        ({"lr": 1, "depth": 1, "depth.x": 2}, r"depth\.x makes this a dict"),
        ({"function": "mine:trian"}, r"arms\.a\.function: .*Did you mean 'train'"),
        ({"function": "mine.py"}, r"arms\.a\.function: .*package\.module:Name"),
    ],
)
def test_a_mistake_in_the_arm_is_named(options, message):
    with pytest.raises(InputError, match=message):
        resolve(spec_of(arm("def train(lr: float, depth=2, seed=0): ...", **options)))


def test_a_default_may_be_searched_later_and_an_edit_is_noticed():
    source = "def train(x, y=0.5): return x + y"
    first = run(spec_of(arm(source, x=X), trials=2))
    wider = spec_of(arm(source, x=X, y=X), trials=3)
    trials = run(wider)
    assert [t.metrics["val/loss"] for t in trials[:2]] == [t.metrics["val/loss"] for t in first]
    assert [trial.point["y"] == 0.5 for trial in trials] == [True, True, False]

    write("mine.py", "def train(x, y=0.5): return -x - y")
    with pytest.raises(InputError, match=r"mine\.py \(train\) changed"):
        run(wider)
    assert [trial.metrics["val/loss"] < 0 for trial in run(wider, "retrain")] == [True] * 3


def test_debugging_calls_the_function_here_and_raises_its_error(capsys):
    source = """
        import os, sweeper
        def train(fails=False):
            print("loss 0.25 in", os.getpid(), "with a folder:", sweeper.current().folder.is_dir())
            assert not fails, "as asked"
    """
    sweeper.debug(spec_of(arm(source), pattern=r"loss (\S+)"))
    printed = capsys.readouterr()
    assert f"in {os.getpid()} with a folder: True" in printed.out
    assert "val/loss 0.25" in printed.out + printed.err
    with pytest.raises(AssertionError, match="as asked"):
        sweeper.debug(spec_of(arm(source, fails=True)))
    assert not sweeper.current()
