"""Starting from a file of weights, and scoring one as it is."""

import argparse
import io
import os
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from sweeper.errors import InputError
from sweeper.record.trials import PREDICTIONS, WEIGHTS
from sweeper.runtime.resuming import check_resumable
from sweeper.spec.resolve import resolve
from sweeper.verdict.verdict import compare
from sweeper.vision.models.registry import build_model
from sweeper.vision.spec.weight_files import load_into, state_dicts_in
from sweeper.vision.training.rehearsal import rehearse
from tests.parts.support import CAPSULES, CNN, DATA, digits, job, reports, sweep_of
from tests.support import opened, run_in_process, tiny_spec


class Normed(nn.Sequential):
    def __init__(self, classes, width=4, frozen=False):
        layers = nn.Conv2d(1, width, 7, 7), nn.BatchNorm2d(width), nn.Dropout(), nn.Flatten()
        super().__init__(*layers, nn.Linear(16 * width, classes))
        self.requires_grad_(not frozen)


OWN_MODEL = {"model": f"{__name__}:Normed"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained_elsewhere(seed=0):
    torch.manual_seed(seed)
    model = Normed(10)
    model[1].running_mean.normal_()
    return model.eval()


def last_report(arm, **training):
    planned = job(arm, **training)
    files = planned.sweep.contestants["a"].trainer.attachments(planned.sweep, planned.trial)
    last = reports(replace(planned, files=files))[-1]
    assert last.state == "complete", last.reason
    return last


def prefixed(state, prefix):
    return {prefix + key: tensor for key, tensor in state.items()}


WAYS_TO_SAVE = {
    "safetensors": safetensors.torch.save_file,
    "torch": torch.save,
    "old torch": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "parallel": lambda state, path: torch.save(prefixed(state, "_orig_mod.module."), path),
    "lightning": lambda state, path: torch.save(
        {"epoch": 3, "state_dict": prefixed(state, "model."), "optimizer": {"state": {}}}, path
    ),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_no_epochs_score_exactly_the_checkpoint(way):
    model, clean = trained_elsewhere(), digits().scored["val/clean"]
    WAYS_TO_SAVE[way](model.state_dict(), "saved")
    arm = OWN_MODEL | {"frozen": True}
    last = last_report(arm, weights="saved", epochs=0, weight_averaging=0.9)
    predicted = model(clean.images / 255).argmax(1)
    stored = np.load(io.BytesIO(last.files[PREDICTIONS]))["val/clean/predicted"]
    assert stored[:, 0].tolist() == predicted.tolist()
    right = (predicted == clean.labels[:, 0]).sum().item()
    assert last.evaluation.metrics["val/clean"] == right / len(clean)
    assert last.evaluation.step == 0 and "train/loss" not in last.evaluation.metrics
    kept = safetensors.torch.load(last.files[WEIGHTS])
    torch.testing.assert_close(kept, prefixed(model.state_dict(), "module."), rtol=0, atol=0)


@pytest.mark.parametrize("arm", [CAPSULES, OWN_MODEL])
def test_a_trials_own_weights_score_the_same_and_can_be_trained_on(arm, tmp_path):
    first = last_report(arm, lr=0.02)
    (tmp_path / "first").write_bytes(first.files[WEIGHTS])
    scored = last_report(arm, weights="first", epochs=0, seed=8)
    assert scored.files == first.files
    tuned = last_report(arm, weights="first", epochs=1, lr=1e-6)
    before, after = (safetensors.torch.load(each.files[WEIGHTS]) for each in (first, tuned))
    changes = [(after[key] - before[key]).abs().max() for key in before if "weight" in key]
    assert 0 < max(changes) < 1e-4


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def assert_loads(expected, path="saved"):
    model = Normed(10)
    load_into(model, state_dicts_in(Path(path).read_bytes(), path), path)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("has_average", [False, True])
def test_a_checkpoint_of_timm_gives_the_weights_that_timm_would_load(has_average):
    from timm.models import load_state_dict
    from timm.utils import CheckpointSaver, ModelEmaV3

    model, average = trained_elsewhere(), ModelEmaV3(trained_elsewhere(1))
    arguments = argparse.Namespace(model="mine", output=Path("runs"))
    optimizer = torch.optim.Adam(model.parameters())
    saver = CheckpointSaver(model, optimizer, arguments, average if has_average else None)
    saver.save_checkpoint(epoch=1, metric=np.float64(0.9))
    assert_loads(load_state_dict("last.pth.tar", weights_only=False), "last.pth.tar")


def test_a_checkpoint_is_read_whatever_else_it_holds_and_none_of_that_runs():
    state = trained_elsewhere().state_dict()
    whole = prefixed(state, "backbone._orig_mod.") | {"criterion.weight": torch.ones(10)}
    others = {
        "hyper_parameters": AttributeDict(activation=nn.ReLU(), kind=nn.GELU, sizes=np.arange(3)),
        "callbacks": {Normed: {"best": torch.tensor(0.9)}},
        "history": defaultdict(list, loss=[np.float32(1)], seen={1, 2}),
        "trap": MakesAFolder(),
    }
    lightning = {"pytorch-lightning_version": "2.5.0", "current_model_state": STATE}
    for protocol in (2, 4):
        with warnings.catch_warnings(action="ignore"):
            torch.save(
                {"state_dict": whole} | lightning | others, "saved", pickle_protocol=protocol
            )
            assert_loads(state)
    torch.save({"run": {"net": state, "critic": nn.Linear(2, 2).state_dict()}} | others, "saved")
    assert_loads(state)
    assert not Path("made").exists()


def test_tied_weights_need_only_one_of_their_names():
    def tied():
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        model[1].weight = model[0].weight
        return model

    saved, loaded = tied(), tied()
    safetensors.torch.save_model(saved, "tied")
    load_into(loaded, {"": safetensors.torch.load_file("tied")}, "tied")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


STATE = Normed(10).state_dict()


@pytest.mark.parametrize(
    ("saved", "complaint"),
    [
        (None, "can't read saved: No such file"),
        (Normed(10), "can't be read without running code"),
        ({"model": Normed(10)}, "only tests.parts.test_weights.Normed, which can't be read"),
        (prefixed(STATE, "student.") | prefixed(STATE, "teacher."), "(student, teacher) that fit"),
        (prefixed(Normed(3, 8).state_dict(), "net."), "0.bias ([8] in the file, [4] in the model)"),
        ({"model": STATE, "ema": STATE}, "several state dicts (model, ema)"),
        ([1, 2], "no state dict"),
        (STATE | {"extra": torch.ones(1)}, "The model has no extra."),
        ({k: v for k, v in STATE.items() if k != "1.running_var"}, "It lacks 1.running_var."),
        (STATE | {"4.weight": torch.ones(3, 9)}, "4.weight ([3, 9] in the file, [10, 64] in the"),
        ({k: v for k, v in STATE.items() if k != "4.bias"}, "It lacks 4.bias."),
    ],
)
def test_a_file_that_does_not_fit_is_refused_by_name(saved, complaint):
    if saved is not None:
        torch.save(saved, "saved")
    with pytest.raises(InputError, match=r"arms\.a\.training\.weights") as raised:
        rehearse(sweep_of({"weights": ["none", "saved"]}, a=OWN_MODEL))
    assert complaint in str(raised.value)


def ten_classes():
    return Normed(10)


def narrow(classes, width=10):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.Linear(width, classes))


@pytest.mark.parametrize(
    "arm", [OWN_MODEL, {"model": f"{__name__}:ten_classes"}, CNN, CAPSULES], ids=str
)
def test_a_head_for_other_classes_is_left_out_and_all_else_is_loaded(arm):
    options = {key: value for key, value in arm.items() if key != "model"}
    name = arm["model"].replace("ten_classes", "Normed")
    saved = build_model(name, image_size=28, classes=3, **options).state_dict()
    torch.save(saved, "saved")
    [note] = rehearse(sweep_of({"weights": "saved"}, a=arm)).notes
    last = last_report(arm, weights="saved", epochs=1, part_lr={"body": 0})
    assert "the head (" in last.notice and note == f"a: {last.notice}"
    kept = safetensors.torch.load(last.files[WEIGHTS])
    head = [key for key in saved if kept[key].shape != saved[key].shape]
    assert head and all(key.removeprefix("module.") in note for key in head)
    assert all(torch.equal(kept[key], saved[key]) for key in saved if key not in head)
    with pytest.raises(InputError, match="Shapes differ"):
        rehearse(sweep_of({"weights": "saved", "epochs": 0}, a=arm))


def test_a_file_may_have_no_head():
    torch.save({key: tensor for key, tensor in STATE.items() if key[0] != "4"}, "saved")
    [note] = rehearse(sweep_of({"weights": "saved"}, a=OWN_MODEL)).notes
    assert "the head (4.weight, 4.bias) starts from random weights" in note


def test_a_layer_as_wide_as_the_classes_is_no_head():
    torch.save(narrow(3, width=3).state_dict(), "saved")
    with pytest.raises(InputError, match=r"Shapes differ in 1\.weight"):
        rehearse(sweep_of({"weights": "saved"}, a={"model": f"{__name__}:narrow"}))


def test_the_file_must_fit_every_searched_shape():
    torch.save(STATE, "saved")
    with pytest.raises(InputError, match="Shapes differ"):
        rehearse(sweep_of({"weights": "saved"}, a=OWN_MODEL | {"width": [4, 8]}), begun=["a"])


def test_a_changed_file_is_noticed_between_runs_and_during_one(tmp_path):
    torch.save(STATE, "saved")
    spec = tiny_spec(data=DATA, training={"weights": "saved", "epochs": 0}, arms={"a": OWN_MODEL})
    with opened(tmp_path, spec) as workspace:
        run_in_process(workspace, stop_after=1)
        check_resumable(workspace.snapshot({}), resolve(spec), print)
        torch.save(trained_elsewhere().state_dict(), "saved")
        with pytest.raises(InputError, match="saved has changed"):
            check_resumable(workspace.snapshot({}), resolve(spec), print)
        with pytest.raises(InputError, match="saved has changed"):
            run_in_process(workspace)


def test_a_checkpoint_counts_as_one_seed_and_wins_no_verdict(tmp_path):
    for seed in (1, 2):
        torch.save(trained_elsewhere(seed).state_dict(), f"run{seed}")
    arms = {
        "saved": OWN_MODEL | {"training": {"epochs": 0, "weights": {"vary": ["run1", "run2"]}}},
        "trained": CNN | {"training": {"epochs": 1, "lr": 0.01}},
    }
    spec = tiny_spec(data=DATA, arms=arms, search={"trials": 3, "confirm": 3})
    with opened(tmp_path, spec) as workspace:
        run_in_process(workspace)
    assert sum(trial.contestant.startswith("saved") for trial in workspace.trials.values()) == 4
    comparison = compare(workspace.snapshot({}))
    assert comparison.arms.seeds.tolist() == [1, 1, 3]
    assert not comparison.pairs.significant.any() and not comparison.effects.significant.any()
    verdicts = [*comparison.pairs.sentence, *comparison.effects.sentence]
    assert len(verdicts) == 2 and all("a checkpoint is one run" in each for each in verdicts)
    assert comparison.command is None
    assert "95% interval over images" in comparison.pairs.sentence[0]
    assert any(note.startswith("Nothing was trained in saved") for note in comparison.notes)
