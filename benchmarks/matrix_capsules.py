"""A training step of the matrix capsule networks, beside the same model with plain EM routing.

Both sides get a trial's allocator settings, so the ratio is that of the routing alone.
"""

from functools import partial

import torch

from benchmarks import harness
from benchmarks.plain_em_routing import with_plain_routing
from sweeper.vision.models import registry
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.process import configure

SMALLNORB = Task(image_size=32, channels=2, classes=5)
# The plain form needs gigabytes at the paper's batch of 64.
BATCH_SIZES = {"em_capsnet_small": 16, "em_capsnet": 4}


def training_step(name: str, plain: bool, settings: harness.Settings) -> harness.Work:
    configure(settings.threads)
    device, size, task = settings.device, BATCH_SIZES[name], SMALLNORB
    model = registry.build(name, {}, task)
    model = (with_plain_routing(model) if plain else model).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    images = torch.rand(size, task.channels, task.image_size, task.image_size, device=device)
    batch = Batch(images, torch.randint(task.classes, (size, 1), device=device), images[:, None])
    progress = torch.zeros((), device=device)

    def step() -> None:
        optimizer.zero_grad()
        model.loss(batch, progress).backward()
        optimizer.step()

    return step


if __name__ == "__main__":
    rows = {
        name: (partial(training_step, name, True), partial(training_step, name, False))
        for name in BATCH_SIZES
    }
    harness.main(__doc__, rows)
