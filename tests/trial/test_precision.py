"""All contestants of a sweep train at one precision, whatever workers they land on."""

import pytest
import torch

from sweeper.record.trials import Trial
from sweeper.runtime.beginning import fit_to
from sweeper.spec.resolve import resolve
from sweeper.trainer import Workers
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.training import precision
from tests.support import opened, run_in_process

SMALL, LARGE = {"model": "cnn"}, {"model": "cnn", "width": 64}
DATA = {"train": "mnist-sample", "train_size": 16, "score": [], "score_size": 16}


def spec(*arms, **more):
    named = {f"arm{number}": arm for number, arm in enumerate(arms)}
    return {"name": "precision", "data": DATA, "arms": named, "probes": False, **more}


def workers(have_gpus=False, have_bfloat16=True):
    return Workers(have_gpus, lambda ability: have_bfloat16)


@pytest.mark.parametrize(
    ("arms", "on_cpus", "on_gpus"),
    [
        ([SMALL, {"model": "capsnet"}], "float32", "float32"),
        ([SMALL, LARGE], "bfloat16", "bfloat16"),
        ([SMALL | {"training": {"batch_size": 1024}}], "bfloat16", "bfloat16"),
        ([LARGE, SMALL | {"kernel_size": [3, 9]}], "float32", "bfloat16"),
        ([LARGE, {"model": "tests.toy_models:Linear"}], "float32", "bfloat16"),
        ([LARGE, SMALL | {"training": {"precision": "float32"}}], "float32", "float32"),
        ([SMALL, SMALL | {"training": {"precision": "bfloat16"}}], "bfloat16", "bfloat16"),
        ([LARGE, {"command": "true {seed}"}], "float32", "float32"),
    ],
)
def test_bfloat16_is_chosen_where_it_pays_and_no_rival_lacks_it(arms, on_cpus, on_gpus):
    sweep = resolve(spec(*arms))
    assert precision.choose(sweep, (), workers()) == on_cpus
    assert precision.choose(sweep, (), workers(have_gpus=True)) == on_gpus


@pytest.mark.parametrize("have_gpus", [False, True])
def test_one_worker_without_bfloat16_keeps_the_sweep_in_float32(have_gpus):
    assert precision.choose(resolve(spec(LARGE)), (), workers(have_gpus, False)) == "float32"


@pytest.mark.parametrize(("device", "kept"), [("cpu", "float32"), ("cuda (A)", "bfloat16")])
def test_a_stored_sweep_goes_on_as_its_trials_ran(device, kept):
    trial = Trial("arm0", 0, "search", "", {}, 0, 0, environment={"device": device})
    for arm in (SMALL, LARGE):
        assert precision.choose(resolve(spec(arm)), [trial], workers()) == kept


def test_the_choice_outlives_a_change_of_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "WORTHWHILE_FLOPS", 0)
    sizes = {"training": {"epochs": 1}, "search": {"confirm": 0}}
    written = spec(SMALL, {"model": "capsnet"}, **sizes)

    def losses(home, *machines):
        for machine in machines:
            with opened(home, written) as workspace:
                fit_to(machine, workspace)
                run_in_process(workspace, stop_after=1 if machine is not machines[-1] else None)
                trials = list(workspace.trials.values())
        return {(t.environment["auto_precision"], t.metrics["train/loss"]) for t in trials}

    moved = losses(tmp_path / "moved", workers(), workers(have_bfloat16=False))
    assert [name for name, _ in moved] == ["bfloat16"] * 2
    assert moved == losses(tmp_path / "stayed", workers())
    plain = losses(tmp_path / "plain", workers(have_bfloat16=False))
    assert not {loss for _, loss in plain} & {loss for _, loss in moved}


def test_emulation_gives_what_torch_itself_does_in_bfloat16(monkeypatch):
    monkeypatch.setattr(precision, "_bfloat16_cpu", lambda: False)
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(2, 4, 3), torch.nn.Flatten(), torch.nn.Linear(64, 3)
    model, images = torch.nn.Sequential(*layers), torch.rand(5, 2, 6, 6)

    def results():
        with torch.autocast("cpu", torch.bfloat16):
            scores = model(images)
        return scores, *torch.autograd.grad(scores.float().square().sum(), model.parameters())

    with precision.arithmetic(TrainingOptions(precision="bfloat16"), torch.device("cpu")):
        emulated = results()
    for ours, theirs in zip(emulated, results(), strict=True):
        assert ours.dtype == theirs.dtype
        assert torch.equal(ours, ours.bfloat16().to(ours.dtype))
        assert (ours - theirs).norm() <= 0.02 * theirs.norm()
