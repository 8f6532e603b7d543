"""One training step: forward, backward and Adam. Run as `python -m benchmarks.steps`."""

from functools import partial

import torch
from torch import Tensor

from benchmarks import baselines
from benchmarks.harness import Settings, Work, main
from sweeper.vision.models.costs import measure
from sweeper.vision.models.registry import build_model
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.precision import WORTHWHILE_FLOPS
from sweeper.vision.training.process import configure, place

# Model, image size and batch size.
CASES = [
    ("sabour_capsnet", 28, 128),
    ("sabour_capsnet", 40, 128),
    ("aff_capsnet", 40, 128),
    ("convnet_avg", 40, 128),
    ("capsnet", 40, 64),
    ("cnn", 40, 64),
]


def usual_step(name: str, image_size: int, batch_size: int, settings: Settings) -> Work:
    model = getattr(baselines, name)(image_size).to(settings.device)
    optimizer = torch.optim.Adam(model.parameters())
    images, labels = _examples(image_size, batch_size, settings)

    def step() -> None:
        optimizer.zero_grad()
        model.loss(images, labels).backward()
        optimizer.step()

    return step


def sweeper_step(name: str, image_size: int, batch_size: int, settings: Settings) -> Work:
    configure(settings.threads)
    model = place(build_model(name, image_size=image_size), settings.device)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    images, labels = _examples(image_size, batch_size, settings)
    batch, progress = Batch(images, labels[:, None], images[:, None]), images.new_zeros(())
    is_mixed = precision_on(images.device, name, Task(image_size), batch_size) == "bfloat16"

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=is_mixed):
            loss = model.loss(batch, progress)
        loss.backward()
        optimizer.step()

    return step


def precision_on(device: torch.device, name: str, task: Task, batch_size: int) -> str:
    """What `auto` means for these models. On a CPU, each is small or has large kernels."""
    flops = batch_size * measure(name, {}, task).flops if device.type == "cuda" else 0
    return "bfloat16" if flops >= WORTHWHILE_FLOPS else "float32"


def _examples(image_size: int, count: int, settings: Settings) -> tuple[Tensor, Tensor]:
    images = torch.rand(count, 1, image_size, image_size, device=settings.device)
    return images, torch.randint(10, (count,), device=settings.device)


if __name__ == "__main__":
    rows = {
        f"{case[0]}-{case[1]}": (partial(usual_step, *case), partial(sweeper_step, *case))
        for case in CASES
    }
    main(__doc__, rows)
