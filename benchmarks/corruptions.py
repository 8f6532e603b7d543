"""A small CNN under each corruption, and its mean beside the figure published for MNIST-C.

Run as `python -m benchmarks.corruptions`. It needs all of MNIST, and about two minutes of one core.
"""

import statistics
import time

import torch
from torch import Tensor, nn

from sweeper.vision import data
from sweeper.vision.data.operations import CORRUPTIONS

EPOCHS, BATCH, FEW = 3, 64, 1000
PUBLISHED = "99.22% clean and 91.21% corrupted"
# The severity that comes closest to each of the fifteen sets in the archive.
MNIST_C = {
    "shot-noise": 5,
    "impulse-noise": 4,
    "glass-blur": 3,
    "motion-blur": 2,
    "shear": 2,
    "scale": 3,
    "rotate": 2,
    "brightness": 5,
    "translate": 3,
    "stripe": 4,
    "fog": 5,
    "spatter": 3,
    "dotted-line": 3,
    "zigzag": 3,
    "edges": 5,
}


def trained(train: data.TrainingSet, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
    ).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    steps = EPOCHS * train.steps(BATCH)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for epoch in range(EPOCHS):
        for batch in train.batches(BATCH, seed * EPOCHS + epoch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch.images), batch.labels[:, 0]).backward()
            optimizer.step()
            schedule.step()
    return model


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    predicted = torch.cat([model(batch / 255).argmax(1) for batch in images.split(250)])
    return 100 * (predicted == labels[: len(images), 0]).float().mean().item()


def corrupted(name: str, severity: int, images: Tensor) -> Tensor:
    batches = zip(images.split(250), torch.arange(len(images)).split(250), strict=True)
    return torch.cat([CORRUPTIONS[name].at_severity(severity, *b, torch.clone) for b in batches])


def main() -> None:
    torch.set_num_threads(1)
    mnist = data.load(data.DataOptions.parse({"train": "mnist", "canvas": 28, "score": []}))
    model, test = trained(mnist.train, seed=0), mnist.scored["test/clean"]
    print(f"| Corruption | 1 | 2 | 3 | 4 | 5 | As in MNIST-C | µs an image |\n|{' --- |' * 8}")
    like_published = {}
    for name in CORRUPTIONS:
        began = time.process_time()
        levels = [corrupted(name, severity, test.images[:FEW]) for severity in range(1, 6)]
        micros = (time.process_time() - began) / (5 * FEW) * 1e6
        cells = [f"{accuracy(model, images, test.labels):.1f}" for images in levels]
        if name in MNIST_C:
            images = corrupted(name, MNIST_C[name], test.images)
            like_published[name] = accuracy(model, images, test.labels)
        cells += [f"{like_published[name]:.1f}" if name in MNIST_C else "", f"{micros:.0f}"]
        print(f"| `{name}` | {' | '.join(cells)} |")
    clean, mean = (
        accuracy(model, test.images, test.labels),
        statistics.mean(like_published.values()),
    )
    print(f"\nHere {clean:.2f}% clean and {mean:.2f}% corrupted; published, {PUBLISHED}.")


if __name__ == "__main__":
    main()
