"""Epochs of training batches, assembled on the training device."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from sweeper.errors import UnbuildableError
from sweeper.user_code.isolation import forked_generators
from sweeper.vision.data.augment import DRAWS, Augment
from sweeper.vision.data.geometry import centre, overlay, place, to_float
from sweeper.vision.data.lazy import Images
from sweeper.vision.data.objects import Objects, rows_of_other_classes, whole_numbers
from sweeper.vision.data.operations.geometric import is_flipped
from sweeper.vision.task import Batch

_NEAREST = 8


@dataclass(frozen=True)
class Views:
    """For each image, the nearest others of the same object under the same light."""

    degrees: Tensor
    """[N, 2]: azimuth and elevation."""
    nearest: Tensor
    """int64 [N, 8]: rows of the training set. An image with no other view lists itself."""

    @classmethod
    def of(cls, objects: Objects) -> Self:
        groups = objects.groups
        degrees = torch.stack([groups["azimuth"], groups["elevation"]], dim=1)
        identity = torch.stack([objects.labels, groups["instance"], groups["lighting"]], dim=1)
        series = identity.unique(dim=0, return_inverse=True)[1]
        nearest = torch.empty(len(objects), _NEAREST, dtype=torch.int64)
        for rows in series.argsort(stable=True).split(series.bincount().tolist()):
            apart = _wrapped(degrees[rows] - degrees[rows, None])
            # The cameras stood 20 degrees apart in azimuth and 5 in elevation.
            distance = apart[..., 0] ** 2 + (4 * apart[..., 1]) ** 2
            distance.fill_diagonal_(torch.iinfo(torch.int64).max)
            ranks = torch.arange(_NEAREST) % max(1, len(rows) - 1)
            nearest[rows] = rows[distance.argsort(dim=1, stable=True)[:, ranks]]
        return cls(degrees, nearest)

    def choose(self, rows: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Another view of each row, and the change of viewpoint [N, 2] to it in radians."""
        others = self.nearest[rows, whole_numbers(draws, 0, _NEAREST - 1)]
        return others, _wrapped(self.degrees[others] - self.degrees[rows]).float().deg2rad()


def _wrapped(degrees: Tensor) -> Tensor:
    return (degrees + 180) % 360 - 180


# Tensors with a row for each image of an epoch, or of a batch.
Plan = Mapping[str, Tensor]


@dataclass(frozen=True)
class TrainingSet:
    """Only `images` moves to the device. An epoch's random choices are all made on the CPU and
    sent over at its start, so every device sees the same batches and none is waited for."""

    images: Images
    """uint8 [N, C, H, W]: single objects, unpadded."""
    labels: Tensor
    """int64 [N]."""
    size: int
    """Larger images are cropped to this at random."""
    canvas: int
    shift: int
    labels_per_image: int = 1
    views: Views | None = None
    tags: Mapping[str, Tensor] = field(default_factory=dict)
    """int64 [N]: each image's group and domain, where it has them."""
    drawn: Images | None = None
    """Trained on in place of `images`: the same under a Dataset's random transforms."""

    def __len__(self) -> int:
        return len(self.labels)

    def to(self, device: torch.device | str) -> Self:
        return replace(self, images=self.images.to(device))

    @property
    def class_weights(self) -> Tensor:
        """Those under which each class weighs the same in all, and an image 1 on average."""
        sizes = self.labels.bincount()
        return (len(self) / (sizes.count_nonzero() * sizes)).where(sizes > 0, 0)

    def steps(self, batch_size: int) -> int:
        return len(self._batch_sizes(batch_size))

    def batches(
        self,
        batch_size: int,
        seed: int,
        augment: Augment | None = None,
        other_view: bool = False,
        evenly: bool = False,
    ) -> Iterator[Batch]:
        """One epoch, which depends on these arguments alone."""
        augment = augment or Augment()
        for plan in self.plans(batch_size, seed, augment, other_view, evenly):
            yield self.assemble(plan, augment)

    def plans(
        self, batch_size: int, seed: int, augment: Augment, other_view: bool, evenly: bool = False
    ) -> Iterator[Plan]:
        """The random choices of each of those batches, on the device."""
        generator = torch.Generator().manual_seed(seed)
        plan = self._plan(generator, other_view, self._even_rows(generator) if evenly else None)
        plan |= augment.draw((len(self), self.labels_per_image), generator)
        sizes, device = self._batch_sizes(batch_size), self.images.device
        pieces = {name: t.to(device, non_blocking=True).split(sizes) for name, t in plan.items()}
        for step in range(len(sizes)):
            yield {name: piece[step] for name, piece in pieces.items()}

    def batch_of(self, rows: Tensor, generator: torch.Generator) -> Batch:
        """Those images, placed on the canvas at random as in any epoch."""
        return self.assemble(self._plan(generator, False, rows), Augment())

    def assemble(self, step: Plan, augment: Augment) -> Batch:
        """Depends on the plan's tensors alone, so it can be part of a CUDA graph."""
        draws = {name: step[name].flatten(0, 1) for name in DRAWS if name in step}
        objects = self._on_canvas(step["rows"], step, augment, draws)
        parts = to_float(objects)
        if self.labels_per_image == 2:
            return Batch(to_float(overlay(*objects.unbind(1))), step["labels"], parts)
        if "other_rows" not in step:
            return Batch(parts[:, 0], step["labels"], parts, tags={t: step[t] for t in self.tags})
        # Both views get the same crop and augmentation, so only the viewpoint differs.
        other = to_float(self._on_canvas(step["other_rows"], step, augment, draws))[:, 0]
        azimuth, elevation = step["view_change"].unbind(1)
        if "flip" in draws:
            azimuth = torch.where(is_flipped(augment.flip, draws["flip"]), -azimuth, azimuth)
        change = torch.stack([azimuth, elevation], dim=1)
        return Batch(parts[:, 0], step["labels"], parts, other, change)

    def _even_rows(self, generator: torch.Generator) -> Tensor:
        """As many as in any epoch, with each class equally likely."""
        weights = self.class_weights[self.labels].double()
        return torch.multinomial(weights, len(self), replacement=True, generator=generator)

    def _batch_sizes(self, batch_size: int) -> list[int]:
        """A single image left over joins the batch before it, since batch norm needs two."""
        full = max(0, math.ceil((len(self) - 1) / batch_size) - 1)
        return [batch_size] * full + [len(self) - full * batch_size]

    def _plan(
        self, generator: torch.Generator, other_view: bool, rows: Tensor | None = None
    ) -> dict[str, Tensor]:
        order = torch.randperm(len(self), generator=generator) if rows is None else rows
        shape, reach = (len(order), self.labels_per_image, 2), self._crop_reach
        plan = {
            "rows": order[:, None],
            "offsets": torch.randint(-self.shift, self.shift + 1, shape, generator=generator),
            "crops": torch.randint(-reach, reach + 1, shape, generator=generator),
        }
        draws = torch.rand(len(order), dtype=torch.float64, generator=generator)
        if self.labels_per_image == 2:
            partners = rows_of_other_classes(self.labels, self.labels[order], draws)
            plan["rows"] = torch.stack([order, partners], dim=1)
        if other_view:
            if self.views is None:
                raise UnbuildableError(
                    "This model needs a training set with viewpoints: smallnorb."
                )
            plan["other_rows"], plan["view_change"] = self.views.choose(order, draws)
        plan |= {tag: values[order] for tag, values in self.tags.items()}
        if self.drawn is not None:
            plan["seeds"] = torch.randint(2**31, (len(order),), generator=generator)
        return plan | {"labels": self.labels[plan["rows"]]}

    @property
    def _crop_reach(self) -> int:
        return (self.images.shape[-1] - self.size) // 2

    def _on_canvas(self, rows: Tensor, step: Plan, augment: Augment, draws: Plan) -> Tensor:
        """uint8 [B, K, C, canvas, canvas]."""
        images = self._read(rows.flatten(), step)
        if images.shape[-1] != self.size:
            images = place(images, self.size, step["crops"].flatten(0, 1), self._crop_reach)
        images = augment.apply(images, draws, partial(self._placed, step["offsets"].flatten(0, 1)))
        return images.unflatten(0, (len(rows), -1))

    def _read(self, rows: Tensor, step: Plan) -> Tensor:
        if self.drawn is None:
            return (
                self.images.index_select(0, rows)
                if isinstance(self.images, Tensor)
                else self.images[rows]
            )
        with forked_generators(int(step["seeds"][0])), torch.no_grad():
            return self.drawn[rows].to(self.images.device)

    def _placed(self, offsets: Tensor, images: Tensor) -> Tensor:
        if self.shift:
            return place(images, self.canvas, offsets, self.shift)
        return centre(images, self.canvas)
