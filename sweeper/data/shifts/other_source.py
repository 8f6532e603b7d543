"""The held-out images of one training set, as a natural shift from another."""

from dataclasses import replace
from typing import ClassVar

import torch

from sweeper.data.geometry import centre
from sweeper.data.objects import Objects
from sweeper.data.scored_set import ScoredSet
from sweeper.data.shifts.shift import Scene, Shift
from sweeper.data.sources import cifar, mnist, smallnorb, usps
from sweeper.data.sources.custom.own_images import Size
from sweeper.data.sources.custom.pixels import resized, with_channels
from sweeper.data.sources.source import Source, Traits


class OtherSource(Shift):
    """Classes are matched by name, and the images are placed as the clean ones are."""

    size: Size | None = None
    """The side that the images are resized to: by default, that of the training images."""

    source: ClassVar[Source]

    def smallest_canvas(self, size: int) -> int:
        return self.size or size

    def objection(self, train: Source, traits: Traits | None) -> str | None:
        own = self.source.known_traits()
        if own is None or traits is None:
            return None
        known = _by_meaning(traits.class_names)
        if strange := [name for name in own.class_names if _meaning(name) not in known]:
            return (
                f"{self.set} can't score training on {train.set}, because their classes don't "
                f"correspond. It has {', '.join(strange)}, and the training set has "
                f"{', '.join(traits.class_names[:12])}{', ...' * (traits.classes > 12)}."
            )
        if own.channels != traits.channels and {own.channels, traits.channels} != {1, 3}:
            return f"{self.set} has {own.channels} channels, and {train.set} {traits.channels}."
        return None

    def build(self, scene: Scene) -> ScoredSet:
        splits, traits = self.source.read(scene.folder), self.source.known_traits()
        assert traits
        objects: Objects = getattr(splits, scene.split).sample(scene.cap)
        channels, size = scene.pool.images.shape[1:3]
        images = resized(centre(objects.images, traits.size), self.size or size)
        known = _by_meaning(scene.class_names)
        labels = torch.tensor([known[_meaning(name)] for name in splits.class_names])
        objects = replace(
            objects, images=with_channels(images, channels), labels=labels[objects.labels]
        )
        return ScoredSet.of(objects, scene.placed(objects), splits.digest)


def _meaning(name: str) -> str:
    """The same for `07` and `7`, and for `Ankle boot` and `ankle-boot`."""
    return str(int(name)) if name.isdecimal() else "".join(filter(str.isalnum, name.casefold()))


def _by_meaning(names: tuple[str, ...]) -> dict[str, int]:
    return {_meaning(name): number for number, name in enumerate(names)}


class ScoredMnist(OtherSource):
    source = mnist.Mnist(set="mnist")


class ScoredMnistSample(OtherSource):
    source = mnist.MnistSample(set="mnist-sample")


class ScoredFashionMnist(OtherSource):
    source = mnist.FashionMnist(set="fashion-mnist")


class ScoredCifar10(OtherSource):
    source = cifar.Cifar10(set="cifar10")


class ScoredSmallNorb(OtherSource):
    source = smallnorb.SmallNorb(set="smallnorb")


class ScoredUsps(OtherSource):
    source = usps.Usps(set="usps")


OTHER_SOURCES = {kind.source.set: kind for kind in OtherSource.__subclasses__()}
