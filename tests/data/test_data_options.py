import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sweeper.errors import InputError
from sweeper.vision.data import DataOptions, describe
from sweeper.vision.data.catalog import SCORED_SETS, TRAINING_SETS
from sweeper.vision.task import Task

AZIMUTHS = {"set": "smallnorb", "viewpoints": "azimuths"}


def parse(**block):
    return DataOptions.parse(block, "data")


def test_the_defaults_are_the_affnist_benchmark():
    options = parse()
    assert options == DataOptions()
    assert options.model_dump(mode="json") == {
        "train": "mnist",
        "canvas": 40,
        "shift": 6,
        "folds": None,
        "fold": None,
        "hold_out": None,
        "score": [
            {"set": "affnist", "name": "affnist"},
            {"set": "multimnist", "name": "multimnist", "shift": 4, "partners": 1},
        ],
        "train_size": "all",
        "score_size": "all",
        "curves": "auto",
        "metrics": [],
        "probabilities": "auto",
    }


@pytest.mark.parametrize(
    ("block", "task", "shift", "score"),
    [
        ({}, Task(), 6, ["affnist", "multimnist"]),
        ({"canvas": 28}, Task(28), 0, []),
        ({"canvas": 28, "shift": 2}, Task(28), 2, []),
        ({"shift": "off", "score": "none"}, Task(), 0, []),
        ({"train": "Fashion-MNIST", "score": "rotated"}, Task(), 6, ["rotated"]),
        ({"train": "multimnist"}, Task(labels_per_image=2), 4, ["affnist", "multimnist"]),
        ({"train": "multimnist", "canvas": 36}, Task(36, labels_per_image=2), 4, ["multimnist"]),
        ({"train": "cifar10"}, Task(32, 3), 0, []),
        ({"train": {"set": "cifar10", "crop": 24}}, Task(24, 3), 0, []),
        ({"train": "smallnorb"}, Task(32, 2, 5, has_viewpoints=True), 0, []),
        ({"train": AZIMUTHS}, Task(32, 2, 5, has_viewpoints=True), 0, ["novel-azimuths"]),
    ],
)
def test_defaults_follow_the_training_set_and_survive_json(block, task, shift, score):
    options = parse(**block)
    assert (describe(options), options.shift) == (task, shift)
    assert [entry.name for entry in options.score] == score
    assert parse(**json.loads(json.dumps(options.model_dump(mode="json")))) == options


def test_published_sets_are_test_only():
    options = parse(score=["affnist-official", {"name": "fgsm-0.1", "set": "fgsm"}, "mnist-c"])
    assert options.accuracies() == [
        *("val/clean", "val/fgsm-0.1"),
        *("test/clean", "test/affnist-official", "test/fgsm-0.1", "test/mnist-c"),
    ]


def test_overlap_is_zero_shot_unless_trained_on():
    score = ["affnist", {"name": "pairs", "set": "multimnist"}]
    assert parse(score=score).zero_shot() == ["pairs"]
    assert parse(train="multimnist", score=score).zero_shot() == []


def test_paths_stand_for_own_sets_and_are_not_read_by_parsing():
    blurred = {"name": "blurred", "path": Path("b.npz"), "val_path": "c"}
    options = parse(train="./photos", score=[blurred])
    assert options.local_paths() == [Path("photos"), Path("b.npz"), Path("c")]
    assert options.model_dump(mode="json")["train"]["set"] == "own"
    assert "val/blurred" in options.accuracies()
    assert parse(**options.model_dump(mode="json")) == options


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"train": "mnst"}, "data.train: unknown set 'mnst'. Did you mean 'mnist'?"),
        ({"train": ["mnist"]}, "data.train: should be the name of a set"),
        ({"train": {"crop": 24}}, "data.train: needs a `set`"),
        ({"train": "own"}, "data.train.path: this key is required"),
        ({"train": {"set": "smallnorb", "crop": 64}}, "data.train: a crop of 64 is larger"),
        ({"train": {"set": "smallnorb", "size": 50}}, "data.train.size: should be 96, 48 or 32"),
        ({"score": ["affnist", "afnist"]}, "data.score.1: unknown set 'afnist'. Did you mean"),
        ({"score": [{"set": "fgsm", "epsilo": 1}]}, "data.score.0.epsilo: unknown key. Did you"),
        ({"score": [{"set": "bim", "epsilon": 8}]}, "data.score.0.epsilon: should be less"),
        ({"score": [{"set": "mnist-c", "corruption": "fogg"}]}, "Did you mean 'fog'?"),
        ({"score": [{"set": "rotated", "min_degrees": 9, "max_degrees": 5}]}, "is above"),
        ({"score": ["fgsm", {"set": "bim", "name": "FGSM"}]}, "two sets are called 'fgsm'"),
        ({"score": [{"set": "fgsm", "name": "clean"}]}, "'clean' is taken"),
        ({"canvas": 20}, "data.canvas: 20 is too small: the training set needs 28"),
        ({"canvas": 36, "score": ["affnist"]}, "data.canvas: 36 is too small: affnist needs 40"),
        ({"canvas": 28, "shift": 6}, "data.shift: 6 would push objects off"),
        ({"train_size": 1}, "data.train_size: should be greater than or equal to 2"),
        ({"score_size": True}, "data.score_size"),
        (
            {"train": "cifar10", "score": ["affnist"]},
            "data.score: affnist needs objects on a black",
        ),
        ({"train": "smallnorb", "score": ["multimnist"]}, "multimnist needs objects on a black"),
        ({"train": "fashion-mnist", "score": ["mnist-c"]}, "mnist-c holds MNIST digits"),
        ({"train": "smallnorb", "score": ["novel-azimuths"]}, "viewpoints: azimuths"),
        ({"train": AZIMUTHS, "score": ["novel-elevations"]}, "viewpoints: elevations"),
    ],
)
def test_mistakes_are_named(block, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(**block)


@pytest.mark.parametrize("name", ["eps=0.1", "a/b", "../up", "a..b", "dot.", "", "x" * 65, "a\n"])
def test_names_unsafe_for_metrics_or_files_are_refused(name):
    with pytest.raises(InputError, match=r"data\.score\.0\.name"):
        parse(score=[{"set": "fgsm", "name": name}])


def test_the_manual_names_every_set_and_option():
    pages = [Path(__file__).parents[2] / "docs" / f"{n}.md" for n in ("data", "shifts")]
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    for name, entry in [*TRAINING_SETS.items(), *SCORED_SETS.items()]:
        for word in (name, *entry.model_fields):
            assert re.search(f"`{word}[`:]", manual), word


def test_importing_leaves_slow_libraries_alone():
    code = "import sys, sweeper.vision.data; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torchvision", "scipy", "ray", "optuna", "mlflow"} & set(modules)
