"""What `check` prints about data, and what a sweep keeps of it."""

import re

import numpy as np

from sweeper.spec.resolve import resolve
from sweeper.vision.data_summary import describe_data
from tests.analysis.builders import warnings_of
from tests.support import opened

ARMS = {"a": {"model": "cnn"}}


def printed(capsys, folder=None, **block):
    found = describe_data(resolve({"name": "a", "data": block, "arms": ARMS}), folder)
    print(*found.notes[1:], sep="\n")
    warnings = found.warnings
    return re.sub(" +", " ", capsys.readouterr().out), warnings


def test_own_images_are_described_split_by_split(digits, npz, capsys):
    images, labels = digits
    train = npz(x=images / 255, y=np.array(["ant", "bee", "cow"])[labels])
    night = {"name": "night", "path": npz("night.npz", x=images[:8] // 5, y=labels[:8])}
    text, [warning] = printed(capsys, train=train, score=[night, "fog"], shift=2)
    for line in (
        "3 classes: ant, bee, cow.",
        "Images are 28×28, grey, on a canvas of 40×40, and moved by up to 2 pixels.",
        "train 12 4 0 to 1 float64 from 0 to 1",
        "val 3 1 0 to 1 held out from train",
        "test/night 8 0 to 6 0 to 0.2 uint8 from 0 to 51",
    ):
        assert line in text
    assert "night.npz" in warning and "`white: 51`" in warning


def test_published_sets_are_described_without_a_download(capsys, tmp_path):
    text, _ = printed(capsys, tmp_path, train="cifar10")
    assert "10 classes: airplane," in text and "`sweeper data cifar10` downloads it" in text
    text, _ = printed(capsys, tmp_path, train="mnist-sample", score=["usps"], train_size=500)
    assert "train 500 " in text and "test 2,000 " in text and "usps is not in" in text
    assert not list(tmp_path.iterdir())


def test_doubts_about_the_images_stand_beside_the_verdict(tmp_path):
    spec = {"name": "a", "data": {"train": "mnist-sample"}, "arms": ARMS}
    with opened(tmp_path, spec) as workspace:
        workspace.update_header(data_warnings=["photos: too dark."])
        assert "photos: too dark." in warnings_of(workspace.snapshot({}))
