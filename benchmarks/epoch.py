"""One epoch of two small tuned models, with scoring. Run as `python -m benchmarks.epoch`.

Both sides train on 10,000 shifted digits, then score 2,000 images each of three ready-made sets.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from benchmarks import baselines
from benchmarks.harness import Settings, Work, main
from sweeper.record.trials import Trial
from sweeper.runtime.running import run_assignment
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment, Host
from sweeper.vision import data
from sweeper.vision.training.process import configure

BATCH = 64
DATA = {"train": "mnist-sample", "score": ["affnist", "multimnist"]}
WINNERS: dict[str, dict[str, Any]] = {
    "capsnet": {"kernel_size": 5, "routing_iterations": 2, "primary_dim": 4},
    "cnn": {"pooling": "avg"},
}


class Digits(Dataset):
    """Served as torchvision's MNIST serves them."""

    def __init__(self, images: Tensor, labels: Tensor) -> None:
        from torchvision import transforms

        self.images, self.labels = images, labels
        shift = transforms.RandomCrop(40, padding=12)
        self.transform = transforms.Compose([shift, transforms.ToTensor()])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[row, 0].numpy())), int(self.labels[row])


def usual_epoch(
    family: str, settings: Settings, digits: dict = DATA, wrap: Callable = lambda function: function
) -> Work:
    loaded, device = data.load(data.DataOptions.parse(digits)), settings.device
    train = DataLoader(Digits(loaded.train.images, loaded.train.labels), BATCH, shuffle=True)
    scored = [
        DataLoader(TensorDataset(each.images / 255, each.labels), 128)
        for name, each in loaded.scored.items()
        if name.startswith("val/")
    ]

    def epoch() -> list[int]:
        model = getattr(baselines, family)(40, **WINNERS[family]).to(device)
        optimizer, loss = torch.optim.Adam(model.parameters()), wrap(model.loss)
        for images, labels in train:
            optimizer.zero_grad()
            loss(images.to(device), labels.to(device)).backward()
            optimizer.step()
        forward = wrap(model.eval())
        with torch.no_grad():
            return [
                sum(_right(forward(images.to(device)).cpu(), labels) for images, labels in loader)
                for loader in scored
            ]

    return epoch


def _right(scores: Tensor, labels: Tensor) -> int:
    top = scores.topk(labels.shape[1]).indices
    return int((top.sort().values == labels.sort().values).all(1).sum())


def sweeper_epoch(
    family: str, settings: Settings, digits: dict = DATA, capture: bool = False, epochs: int = 1
) -> Work:
    """A whole trial, as a worker runs it. The work returns the path that its training took."""
    configure(settings.threads)
    training = {"epochs": epochs, "batch_size": BATCH, "capture": capture}
    arm = {"model": family, **WINNERS[family], "training": training}
    sweep, device = resolve({"name": "bench", "data": digits, "arms": {"a": arm}}), settings.device
    loaded = data.load(data.DataOptions.parse(digits)).to(device)
    job = Assignment(sweep, Trial("a", 0, "search", "", {}, repeat=0, seed=0))

    def epoch() -> str:
        *_, report = run_assignment(job, Host(1, torch.device(device).type == "cuda", loaded))
        assert report.state == "complete", report.reason
        return report.environment["capture.training"]

    return epoch


if __name__ == "__main__":
    main(__doc__, {f: (partial(usual_epoch, f), partial(sweeper_epoch, f)) for f in WINNERS})
