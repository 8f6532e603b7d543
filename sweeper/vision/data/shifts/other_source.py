"""The held-out images of one training set, as a natural shift from another."""

from dataclasses import replace

import torch

from sweeper.vision.data.geometry import centre
from sweeper.vision.data.objects import Objects
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.shift import Scene, Shift
from sweeper.vision.data.sources import cifar, mnist, smallnorb, usps
from sweeper.vision.data.sources.custom.class_names import find_classes
from sweeper.vision.data.sources.custom.contents import Size
from sweeper.vision.data.sources.custom.pixels import resized, with_channels
from sweeper.vision.data.sources.custom.sanity_checks import unequal_objects
from sweeper.vision.data.sources.source import Source, Traits

_SOURCES: dict[str, type[Source]] = {
    "mnist": mnist.Mnist,
    "mnist-sample": mnist.MnistSample,
    "fashion-mnist": mnist.FashionMnist,
    "cifar10": cifar.Cifar10,
    "smallnorb": smallnorb.SmallNorb,
    "usps": usps.Usps,
}


class OtherSource(Shift):
    """Classes are matched by name, and the images are placed as the clean ones are."""

    size: Size | None = None
    """The side that the images are resized to: by default, that of the training images."""

    @property
    def source(self) -> Source:
        return _SOURCES[self.set](set=self.set)

    def smallest_canvas(self, size: int) -> int:
        return self.size or size

    def objection(self, train: Source, traits: Traits | None) -> str | None:
        own = self.source.known_traits()
        if own is None or traits is None:
            return None
        found = find_classes(own.class_names, traits.class_names)
        if strange := [name for name, position in found.items() if position is None]:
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
        labels = torch.tensor([*find_classes(splits.class_names, scene.class_names).values()])
        whole: Objects = getattr(splits, scene.split)
        relabelled = replace(whole, labels=labels[whole.labels])
        as_trained = resized(whole.images, scene.copies.side)
        kept = scene.copies.without(scene.split, self.name, relabelled, as_trained)
        # Sampled by the set's own labels, so that the choice is the same for any training set.
        objects = whole.where(torch.isin(whole.index, kept.index)).sample(scene.cap)
        channels, size = scene.pool.images.shape[1:3]
        images = resized(centre(objects.images, traits.size), self.size or size)
        objects = replace(
            objects, images=with_channels(images, channels), labels=labels[objects.labels]
        )
        scored = ScoredSet.of(objects, scene.placed(objects), splits.digest)
        if scene.split != "test":
            return scored
        return replace(
            scored, warnings=(*unequal_objects(self.name, images, scene.objects.images),)
        )


OTHER_SOURCES = dict.fromkeys(_SOURCES, OtherSource)
