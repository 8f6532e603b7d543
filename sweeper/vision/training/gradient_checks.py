"""Signs that an attack failed for want of good gradients, not because the model is robust."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sweeper.vision.data import ScoredSet
from sweeper.vision.data.adversary import Attack, margin, slope
from sweeper.vision.metrics import GRADIENTS
from sweeper.vision.models.model import Model
from sweeper.vision.training.scoring import Scored, in_batches_that_fit, is_right, top_classes

TRANSFERRED_IMAGES = 200


def check_attacks(model: Model, results: Mapping[str, Scored]) -> dict[str, float]:
    """For each attack on validation images, two shares of them.

    `unmoved` images withstood it and have no gradient. `noise_lead` is how many more fall to noise
    of the same size than to the attack.
    """
    found = {}
    for name, attacked in _attacks({name: each.scored_set for name, each in results.items()}):
        scored = results[f"val/{name}"]
        is_flat = attacked.each(
            lambda x, y, _: slope(model, x, y, margin)[1].flatten(1).any(1) == 0
        )
        is_unmoved = is_flat & is_right(scored.predicted, scored.scored_set.labels)
        found[f"{GRADIENTS}/{name}/unmoved"] = _share(is_unmoved)
        under_noise = attacked.accuracy(model, attacked.with_noise)
        found[f"{GRADIENTS}/{name}/noise_lead"] = scored.accuracy - under_noise
    return found


def check_transfer(
    model: Model, rivals: Sequence[Model], sets: Mapping[str, ScoredSet]
) -> dict[str, float]:
    """`transfer_lead`: how many more images fall when made for a rival than for the model."""
    found = {}
    for name, whole in _attacks(sets):
        # Evenly spaced, as a user's images may be sorted by class.
        rows = slice(None, None, -(-len(whole.scored_set) // TRANSFERRED_IMAGES))
        attacked = _Target(whole.scored_set.take(rows), whole.attack)
        own = attacked.accuracy(model, partial(whole.attack, model))
        others = [attacked.accuracy(model, partial(attacked.made_for, each)) for each in rivals]
        found[f"{GRADIENTS}/{name}/transfer_lead"] = own - min(others)
    return found


_PerImage = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From a batch's images, labels and sources."""


@dataclass(frozen=True)
class _Target:
    scored_set: ScoredSet
    attack: Attack

    @torch.no_grad()
    def each(self, work: _PerImage) -> Tensor:
        def in_batches(size: int) -> Tensor:
            starts = range(0, len(self.scored_set), size)
            batches = (self.scored_set.take(slice(start, start + size)) for start in starts)
            return torch.cat([work(b.cut(slice(None)), b.labels, b.source) for b in batches])

        return in_batches_that_fit(in_batches, self.scored_set.labels.device)

    def accuracy(self, model: Model, change: _PerImage) -> float:
        return _share(
            self.each(lambda x, y, keys: is_right(top_classes(model(change(x, y, keys)), y), y))
        )

    def with_noise(self, images: Tensor, labels: Tensor, keys: Tensor) -> Tensor:
        return self.attack.strongest_noise(images, keys)

    def made_for(self, rival: Model, images: Tensor, labels: Tensor, keys: Tensor) -> Tensor:
        """Climbed to the end, since an image that only just fools one model fools no other."""
        return self.attack.ascend(rival, images, labels)


def _attacks(sets: Mapping[str, ScoredSet]) -> Iterator[tuple[str, _Target]]:
    for metric, each in sets.items():
        if metric.startswith("val/") and isinstance(each.attack, Attack) and each.attack.epsilon:
            yield metric.removeprefix("val/"), _Target(each, each.attack)


def _share(flags: Tensor) -> float:
    return int(flags.sum()) / len(flags)
