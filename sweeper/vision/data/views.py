"""Second views of training objects that were photographed from known viewpoints."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sweeper.vision.data.objects import Objects, whole_numbers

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
