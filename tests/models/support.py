"""Thin versions of the models, and random batches for them."""

import pytest
import torch

from sweeper.vision.models import registry
from sweeper.vision.task import Batch

LARGEST = {"width": 16, "primary_types": 4, "capsule_types": 4, "dense": 64, "decoder": 32}
QUICKER = {
    "hvc": {"width": 4},
    "matrix_capsnet": {"primary_types": 2},
    "resnet18": {"stem": "imagenet"},
    "transforming_autoencoder": {"capsules": 12, "generation_units": 8},
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def full_options(name):
    family, preset = registry.resolve(name)
    return family.options.parse(preset)


def narrowed(name):
    """The model's options with its layers made thin, and its structure as it is."""
    values = full_options(name).model_dump(mode="json")
    for key, most in LARGEST.items():
        if isinstance(values.get(key), list):
            values[key] = [min(size, most) for size in values[key]]
        elif key in values:
            values[key] = min(values[key], most)
    return values | QUICKER.get(registry.resolve(name)[0].name, {})


def random_batch(task, size=2, device="cpu"):
    count = task.labels_per_image
    shape = (size, count, task.channels, task.image_size, task.image_size)
    parts = torch.rand(shape, device=device)
    labels = torch.arange(size * count, device=device).view(size, count) % task.classes
    images = parts.amax(1)
    return Batch(images, labels, parts, images.flip(-1), torch.rand(size, 2, device=device))


def backpropagate(model, batch):
    loss = model.loss(batch, torch.full((), 0.5, device=batch.images.device))
    loss.backward()
    return loss
