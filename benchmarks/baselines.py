"""The models written the usual way: torch's own layers, and a vote tensor.

Votes come from `einsum`. The broadcast `matmul` of many public implementations is slower still.
Tests check that each baseline computes what Sweeper's model does, given the same weights.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def squash(vectors: Tensor) -> Tensor:
    squared = (vectors**2).sum(-1, keepdim=True)
    return squared / (1 + squared) * vectors / torch.sqrt(squared + 1e-12)


class Routing(nn.Module):
    """Children [B, positions, types, d], before their squash, to class capsules [B, 10, D]."""

    def __init__(
        self,
        positions: int,
        types: int,
        shared: bool,
        iterations: int = 3,
        child_dim: int = 8,
        class_dim: int = 16,
    ) -> None:
        super().__init__()
        self.shared, self.iterations = shared, iterations
        matrices = types if shared else positions * types
        self.weight = nn.Parameter(0.01 * torch.randn(matrices, 10, class_dim, child_dim))

    def forward(self, children: Tensor) -> Tensor:
        children = squash(children)
        if self.shared:
            votes = torch.einsum("bptd,tjed->bptje", children, self.weight).flatten(1, 2)
        else:
            votes = torch.einsum("bnd,njed->bnje", children.flatten(1, 2), self.weight)
        if self.iterations == 1:
            return squash(votes.sum(1) / 10)
        logits = votes.new_zeros(votes.shape[:3])
        for iteration in range(self.iterations):
            couplings = logits.softmax(2)
            parents = squash((couplings[..., None] * votes).sum(1))
            if iteration < self.iterations - 1:
                logits = logits + (votes * parents[:, None]).sum(-1)
        return parents


class CapsNet(nn.Module):
    def __init__(
        self, convolutions: nn.Module, routing: Routing, decoder: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.convolutions, self.routing, self.decoder = convolutions, routing, decoder

    def capsules(self, images: Tensor) -> Tensor:
        maps = self.convolutions(images).permute(0, 2, 3, 1)
        matrices, _, _, child_dim = self.routing.weight.shape
        return self.routing(maps.reshape(len(images), -1, matrices, child_dim))

    def forward(self, images: Tensor) -> Tensor:
        return self.capsules(images).norm(dim=-1)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        capsules = self.capsules(images)
        lengths, present = capsules.norm(dim=-1), F.one_hot(labels, 10).float()
        margins = present * F.relu(0.9 - lengths) ** 2
        margins = margins + 0.5 * (1 - present) * F.relu(lengths - 0.1) ** 2
        loss = margins.sum()
        if self.decoder is not None:
            drawn = self.decoder((capsules * present[..., None]).flatten(1))
            loss = loss + 0.0005 * F.mse_loss(drawn, images.flatten(1), reduction="sum")
        return loss / len(images)


class Cnn(nn.Sequential):
    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self(images), labels)


def sabour_capsnet(image_size: int) -> CapsNet:
    positions = ((image_size - 17) // 2 + 1) ** 2
    routing = Routing(positions, 32, shared=False)
    return CapsNet(_paper_convolutions(), routing, _decoder(image_size))


def aff_capsnet(image_size: int) -> CapsNet:
    routing = Routing(1, 1, shared=True, iterations=1)
    return CapsNet(_paper_convolutions(), routing, _decoder(image_size))


def convnet_avg(image_size: int) -> Cnn:
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10))
    return Cnn(_paper_convolutions(), nn.ReLU(), *head)


def cnn(image_size: int, kernel_size: int = 3, pooling: str = "max") -> Cnn:
    """The `cnn` family at its defaults."""
    head = (nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    return Cnn(_small_stem(kernel_size, pooling), *head)


def capsnet(
    image_size: int,
    kernel_size: int = 3,
    pooling: str = "max",
    routing_iterations: int = 3,
    primary_dim: int = 8,
    class_dim: int = 16,
) -> CapsNet:
    """The `capsnet` family at its defaults."""
    primary = (nn.Conv2d(32, 8 * primary_dim, 1, bias=False), nn.BatchNorm2d(8 * primary_dim))
    routing = Routing(1, 8, True, routing_iterations, primary_dim, class_dim)
    return CapsNet(nn.Sequential(_small_stem(kernel_size, pooling), *primary), routing)


def _paper_convolutions() -> nn.Module:
    return nn.Sequential(nn.Conv2d(1, 256, 9), nn.ReLU(), nn.Conv2d(256, 256, 9, stride=2))


def _decoder(image_size: int) -> nn.Module:
    hidden = (nn.Linear(160, 512), nn.ReLU(), nn.Linear(512, 1024), nn.ReLU())
    return nn.Sequential(*hidden, nn.Linear(1024, image_size**2), nn.Sigmoid())


def _small_stem(kernel_size: int, pooling: str) -> nn.Module:
    def layer(inputs: int, outputs: int, kernel: int = kernel_size, stride: int = 1) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    pool = {"max": nn.MaxPool2d(2), "avg": nn.AvgPool2d(2), "none": nn.Identity()}[pooling]
    late = (layer(16, 32), layer(32, 32), layer(32, 32))
    return nn.Sequential(layer(1, 16, 5, 2), layer(16, 16), pool, *late)
