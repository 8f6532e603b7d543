"""What every training set provides. Each is a class of its own options."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from sweeper.spec.options import Options
from sweeper.vision.data.downloads import Published, reading
from sweeper.vision.data.lazy import each_image
from sweeper.vision.data.objects import Objects, Splits
from sweeper.vision.data.splitting import Division
from sweeper.vision.task import DOMAIN

DEFAULT_CANVAS = 40
MAX_SIZE = 512
DIGITS = tuple("0123456789")


@dataclass(frozen=True)
class Traits:
    """What a training set's objects are like, once any crop is taken."""

    size: int
    channels: int = 1
    class_names: tuple[str, ...] = DIGITS
    blank_background: bool = True
    """Whether they can be moved and overlaid without showing an edge."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @classmethod
    def measured(cls, splits: Splits) -> Self:
        images = splits.train.images
        is_blank = bool(each_image(_edge_level, images).median() <= 8)  # JPEG makes black uneven.
        return cls(
            images.shape[-1], images.shape[1], splits.class_names, is_blank, splits.mean, splits.std
        )


def _edge_level(images: Tensor) -> Tensor:
    """Medians, since objects may touch an edge."""
    edges = torch.stack([images[:, :, [0, -1]].flatten(1), images[..., [0, -1]].flatten(1)])
    return edges.median(dim=2).values.amax(dim=0)


class Source(Options):
    """A training set: the `train` entry of a spec."""

    set: str

    published: ClassVar[Published | None] = None
    default_shift: ClassVar[int] = 0
    labels_per_image: ClassVar[int] = 1
    has_mnist_digits: ClassVar[bool] = False
    has_viewpoints: ClassVar[bool] = False

    def known_traits(self) -> Traits | None:
        """None where only the files can tell."""
        return None

    def read(self, folder: Path) -> Splits:
        """Images larger than `Traits.size` are cropped: at random to train, centrally to score."""
        raise NotImplementedError

    def divided(self, folder: Path, division: Division) -> Splits:
        """A fold of the training images takes the place of the test split."""
        splits = self.read(folder)
        if not division.folds:
            return splits
        with reading(self.set, way_out=""):
            test, train = map(splits.train.take, division.fold_rows(splits.train))
        return replace(splits, train=train, test=test, lack_copies=False)

    def tag_names(self) -> dict[str, tuple[str, ...]]:
        """Its groups and domains, where it has them. No image is opened."""
        return {}

    def domain_names(self) -> tuple[str, ...]:
        return self.tag_names().get(DOMAIN, ())

    def familiar(self, objects: Objects) -> Objects:
        """Those of the objects that are of the kind trained on."""
        return objects

    def default_canvas(self) -> int:
        return DEFAULT_CANVAS

    def resized_to(self) -> int | None:
        """The side that the user's own images are given, and their scored sets with them."""
        return None

    def columns(self) -> dict[str, Any]:
        """The options of the user's table, which their scored tables follow."""
        return {}

    def summary(self) -> list[str]:
        """How its files were understood, for `check`."""
        return []

    def default_score(self) -> tuple[str, ...]:
        return ()

    def local_paths(self) -> list[Path]:
        return []
