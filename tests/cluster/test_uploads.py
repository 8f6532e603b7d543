"""Which of the user's files travel with a job."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sweeper import InputError, build_model
from sweeper.cluster import uploads
from sweeper.cluster.destination import without_credentials
from tests.support import tiny_spec

MODEL = """
import uploads_sizes
from torch import nn

def Net(image_size, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(image_size**2, classes))
"""
ARMS = {"mine": {"model": "uploads_nets.small:Net"}}
CODE = {"uploads_nets/__init__.py", "uploads_nets/small.py", "uploads_sizes.py"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in (*CODE, "uploads_nets/.env", "unused.py", "notes.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("uploads_nets/small.py").write_text(MODEL)
    Path("images").mkdir()
    np.savez("images/all.npz", images=np.full((40, 8, 8), 255, np.uint8), labels=np.arange(40) % 2)
    yield
    for name in [name for name in sys.modules if name.startswith("uploads_")]:
        del sys.modules[name]


def packed(spec, folder):
    uploads.pack(uploads.gather(spec), folder / "job")
    return {str(file.relative_to(folder / "job")) for file in (folder / "job").rglob("*.*")}


def test_a_model_its_imports_and_relative_images_travel_and_nothing_else(tmp_path):
    spec = tiny_spec(arms=ARMS, data={"train": "images/all.npz"})
    assert packed(spec, tmp_path) == {*CODE, "images/all.npz"}


def test_a_table_travels_with_the_images_that_it_lists(tmp_path):
    for number in range(13):
        Image.new("L", (8, 8), 200 + number).save(f"images/{number}.png")
    rows = [f"..\\images\\{number}.png,{number % 2}" for number in range(12)]
    Path("lists").mkdir()
    Path("lists/scans.csv").write_text("\n".join(["file,label", *rows]))
    spec = tiny_spec(data={"train": "lists/scans.csv"})
    assert packed(spec, tmp_path) == {"lists/scans.csv", *(f"images/{n}.png" for n in range(12))}
    Path("images/3.png").unlink()
    with pytest.raises(InputError, match="the image of row 5"):
        uploads.gather(spec)


def test_weights_and_a_loss_travel_unless_the_head_has_the_weights(tmp_path):
    Path("uploads_loss.py").write_text("def loss(model, images, labels, scale): ...")
    torch.save(build_model("cnn").state_dict(), "start.pt")
    training = {"loss": {"use": "uploads_loss:loss", "scale": 1}, "weights": ["none", "start.pt"]}
    arms = {"cnn": {"model": "cnn", "training": {"loss": {"scale": 2}}}}
    assert packed(tiny_spec(arms=arms, training=training), tmp_path) == {
        "uploads_loss.py",
        "start.pt",
    }
    on_head = tiny_spec(arms=arms, training=training | {"weights": "/on/the/head.pt"})
    assert set(uploads.gather(on_head)) == {Path("uploads_loss.py")}
    with pytest.raises(InputError, match=r"training\.weights: gone\.pt is not in"):
        uploads.gather(tiny_spec(training={"weights": "gone.pt"}))


def test_an_absolute_path_is_left_for_the_head_to_read(tmp_path):
    spec = tiny_spec(arms=ARMS, data={"train": "/only/on/the/head.npz"})
    assert packed(spec, tmp_path) == CODE


def test_shipped_models_and_data_need_no_files():
    assert uploads.gather(tiny_spec()) == {}


@pytest.mark.parametrize("path", ["missing.npz", "images/../images/all.npz"])
def test_a_relative_path_must_lie_in_the_working_folder(path):
    with pytest.raises(InputError, match="an absolute one is read on the head node"):
        uploads.gather(tiny_spec(data={"train": path}))


def test_more_than_ray_can_carry_is_refused():
    with Path("uploads_nets/pretrained.bin").open("wb") as file:
        file.truncate(uploads.MAX_BYTES + 1)
    with pytest.raises(InputError, match=r"uploads_nets.* more than the 95 MiB"):
        uploads.gather(tiny_spec(arms=ARMS))


@pytest.mark.parametrize(
    ("uri", "sent"),
    [
        ("https://ada:p@ss/word@mlflow.lab:8443/team?token=x", "https://mlflow.lab:8443/team"),
        ("http://mlflow:5000", "http://mlflow:5000"),
        ("postgresql://ada:password@db/mlflow", None),
    ],
)
def test_credentials_stay_behind(uri, sent):
    assert without_credentials(uri) == sent
