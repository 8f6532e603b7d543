"""A training Dataset's random transforms and its Normalize do what they would in a DataLoader."""

import json
import shutil
from dataclasses import asdict

import cloudpickle
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import random_split
from torchvision import datasets, transforms
from torchvision.transforms import v2

from sweeper.errors import InputError
from sweeper.record import migrations
from sweeper.record.snapshot import Header
from sweeper.spec.resolve import resolve
from sweeper.vision.data.loading import image_digests
from sweeper.vision.models import registry
from sweeper.vision.problem import problem_of
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.sweep_data import load_for
from sweeper.vision.training.weights import load_model
from tests.data.own_files import Pictures, contents, expected, write_folders
from tests.programs import support as programs
from tests.support import run_without_ray, toy_arm

TO_FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
NORMALIZE = v2.Normalize([0.25], [0.5])


def epoch(train, seed):
    return [(255 * image).round().byte() for b in train.batches(5, seed) for image in b.images]


def as_set(images):
    return {np.asarray(image).tobytes() for image in images}


@pytest.mark.parametrize(
    "pipeline",
    [
        v2.RandomHorizontalFlip(),
        v2.Compose([*TO_FLOAT, v2.RandomHorizontalFlip(), NORMALIZE]),
        transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor(), NORMALIZE]),
        lambda image: image.transpose(Image.FLIP_LEFT_RIGHT) if np.random.rand() < 0.5 else image,
    ],
)
def test_training_is_drawn_afresh_and_held_out_images_never(pipeline, digits, mine, loaded):
    dataset = Pictures(*digits, pipeline)
    data = loaded(train=mine(dataset), canvas=28, train_size=9)
    assert dataset.pipeline is pipeline and not data.warnings
    assert set(contents(data)) < set(expected(*digits))
    plain, state = data.train.images[:], torch.get_rng_state()
    epochs = [as_set(epoch(data.train, seed)) for seed in range(10)]
    assert set().union(*epochs) == as_set(plain) | as_set(plain.flip(3))
    assert epochs[0] != epochs[1] and torch.equal(state, torch.get_rng_state())
    assert as_set(epoch(cloudpickle.loads(cloudpickle.dumps(data.train)), 0)) == epochs[0]


def test_crops_are_of_the_whole_photograph_and_central_when_scored(mine, loaded, tmp_path):
    noise = np.random.RandomState(0)
    photos = [noise.randint(1, 256, (24, 24 + 4 * n, 3), np.uint8) for n in range(12)]
    steps = [v2.RandomResizedCrop(16), *TO_FLOAT, NORMALIZE, v2.RandomErasing(0.5)]
    whole = datasets.ImageFolder(write_folders(tmp_path, photos, [0, 1] * 6), v2.Compose(steps))
    splits = dict(
        zip(
            ["train", "val", "test"], random_split(whole, [6, 3, 3], torch.Generator()), strict=True
        )
    )
    data = loaded(train={"set": mine(splits), "size": 16})
    central = v2.Compose([v2.Resize(16), v2.CenterCrop(16), v2.ToImage()])
    wanted = torch.stack([central(Image.fromarray(photo)) for photo in photos]).int()
    for image in data.scored["val/clean"].images:
        assert (wanted - image).abs().flatten(1).amax(1).min() == 0
    drawn = torch.stack(epoch(data.train, 0))
    assert drawn.shape == (6, 3, 16, 16) and drawn.amax(1).min() > 0, "no padding is shown"
    assert not as_set(drawn) & as_set(epoch(data.train, 1))


def test_a_transform_that_always_does_the_same_stays_for_scoring(digits, mine, loaded):
    pipeline = v2.Compose([v2.RandomInvert(p=1), v2.RandomHorizontalFlip(p=0.02)])
    data = loaded(train=mine(Pictures(*digits, pipeline)), canvas=28)
    assert contents(data) == expected(255 - digits[0], digits[1]) and data.train.drawn is not None


def test_the_fingerprint_covers_both(digits, mine, loaded):
    pipelines = [TO_FLOAT, [*TO_FLOAT, NORMALIZE], *([v2.RandomRotation(n)] for n in (10, 20))]
    found = [loaded(train=mine(Pictures(*digits, v2.Compose(each)))) for each in pipelines * 2]
    assert len({data.fingerprint for data in found}) == 4
    assert len({image_digests(data)["train"] for data in found}) == 3


class Noisy(Pictures):
    def __getitem__(self, row):
        image, label = super().__getitem__(row)
        return image.rotate(np.random.uniform(-20, 20)), label


@pytest.mark.parametrize(
    "make",
    [
        Noisy,
        lambda x, y: Pictures(x, y, lambda im: im.rotate(np.random.default_rng().uniform(0, 90))),
        lambda x, y: Pictures(x, y, lambda im: 1 - transforms.ToTensor()(im) * torch.rand(())),
    ],
)
def test_draws_that_cannot_be_repeated_or_left_out_are_refused(make, digits, mine, loaded):
    with pytest.raises(InputError, match="every epoch would see the same draw"):
        loaded(train=mine(make(*digits)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cnn", {"depth": 1, "width": 4}),
        ("cnn", {"depth": 1, "width": 4, "priors": {"normalise": "position"}}),
        ("transforming_autoencoder", {"capsules": 2}),
        ("my_data:linear", {}),
    ],
)
def test_every_family_takes_pixels_and_sees_them_normalised(name, options, digits, mine):
    mine(lambda: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 3)), "linear")
    model = registry.build(name, options, Task(28, 1, 3, mean=(0.25,), std=(0.5,))).eval()
    first = next(m for m in model.modules() if hasattr(m, "weight"))
    seen = []
    first.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    images, labels = torch.tensor(digits[0])[:, None] / 255, torch.tensor(digits[1]).long()[:, None]
    model(images)
    model.loss(Batch(images, labels, images[:, None]), torch.zeros(()))
    assert all(each.min() == -0.5 and 1.2 < each.max() <= 1.501 for each in seen[:2])
    assert not any("standardise" in key for key in model.state_dict())


def test_a_decoder_draws_pixels(digits):
    options = {"depth": 1, "width": 4, "class_dim": 2, "reconstruction": "plain"}
    images, labels = torch.tensor(digits[0])[:, None] / 255, torch.tensor(digits[1]).long()[:, None]
    model = registry.build("cnn", options, Task(28, 1, 3, mean=(0.25,), std=(0.5,)))
    plain = registry.build("cnn", options, Task(28, 1, 3)).decoder
    plain.load_state_dict(model.model.decoder.state_dict())
    vectors, batch = model.class_vectors(images), Batch(images, labels, images[:, None])
    found = model.model.decoder.loss(vectors, model._inner_batch(batch, 1))
    assert torch.isclose(found, plain.loss(vectors, batch))


def spec_of(train, **others):
    arms = {"a": {"model": "cnn", "depth": 1, "width": 4}}
    return {"name": "a", "data": {"train": train, "canvas": 28, **others}, "arms": arms}


def test_a_stored_sweep_reads_its_dataset_as_it_did(digits, mine):
    """The fingerprint is that of format 2."""
    steps = [v2.RandomHorizontalFlip(), *TO_FLOAT, NORMALIZE]
    sweep = resolve(spec_of(mine(Pictures(*digits, v2.Compose(steps)))))
    assert problem_of(sweep).task.mean == (0.25,)
    stored = Header(id="0", sweep=sweep.with_facts(unchecked_sets=["clean"]), fingerprint="")
    written = stored.model_dump(mode="json")
    written["sweep"]["facts"]["old_reading"] = True  # as the migration has it
    header = Header.model_validate(migrations.header(written))
    data = load_for(sweep, header, None)
    assert data.fingerprint[:16] == "c7f4f1ca3c5a0ae6"
    assert data.train.drawn is None and "same draw" in data.warnings[0]
    assert not problem_of(sweep.continuing(header.sweep)).task.mean


def test_a_sweep_trains_attacks_and_keeps_a_model_of_pixels(digits, mine, tmp_path):
    steps = [v2.RandomRotation(20), *TO_FLOAT, NORMALIZE]
    spec = spec_of(mine(Pictures(*digits, v2.Compose(steps))), score=["fgsm", "gaussian-noise"])
    spec |= {"search": {"trials": 1, "confirm": 0}, "training": {"epochs": 2, "batch_size": 4}}
    snapshot = run_without_ray(spec, tmp_path)
    [trial] = snapshot.trials
    assert trial.state == "complete" and "val/fgsm" in trial.metrics
    [file] = tmp_path.rglob("*.safetensors")
    model = load_model(snapshot.sweep, trial, file.read_bytes())
    images = load_for(snapshot.sweep, snapshot.header, None).scored["val/clean"].cut(slice(None))
    assert torch.equal(model(images), model.model((images - 0.25) / 0.5))


def test_an_interrupted_trial_ends_as_it_would_have(digits, mine, own_folder):
    spec = spec_of(mine(Pictures(*digits, v2.RandomRotation(20))))
    spec |= {"search": {"trials": 1, "confirm": 0}, "training": {"epochs": 3, "batch_size": 4}}
    [whole] = programs.run(spec | {"probes": False})
    shutil.rmtree(programs.HOME)
    [begun] = programs.run(spec | {"probes": False}, stop_when=lambda report: report.checkpoint)
    assert begun.state != "complete"
    [resumed] = programs.run(spec | {"probes": False})
    assert resumed.metrics["train/loss"] == whole.metrics["train/loss"]


def test_an_own_model_is_built_from_the_task_as_an_export_stores_it():
    stored = json.dumps(asdict(Task(8, 1, 2, mean=(0.25,), std=(0.5,))))
    model = registry.build(toy_arm()["model"], {}, Task(**json.loads(stored))).eval()
    images = torch.rand(2, 1, 8, 8)
    assert torch.equal(model(images), model.model((images - 0.25) / 0.5))
