"""Digests by which two sweeps can tell that they were trained and scored on the same images."""

import hashlib
import zlib

from sweeper.vision.data.batches import TrainingSet
from sweeper.vision.data.loading import Data
from sweeper.vision.data.scored_set import ScoredSet


def image_digests(data: Data) -> dict[str, str]:
    """By metric, and `train`. A shift that is made while scoring is told apart by its options."""
    by_tensor: dict[int, str] = {}
    for scored in data.scored.values():
        if id(scored.images) not in by_tensor:
            digest = hashlib.sha256(scored.images.contiguous().numpy().data)
            digest.update(scored.labels.contiguous().numpy().data)
            by_tensor[id(scored.images)] = digest.hexdigest()[:16]
    # The user's own function may have been edited, which its options would not show.
    return {"train": _training_digest(data.train)} | {
        name: by_tensor[id(scored.images)] + ("" if type(scored) is ScoredSet else scored.digest)
        for name, scored in data.scored.items()
    }


def _training_digest(train: TrainingSet) -> str:
    """Of the labelled images in any order, since each epoch shuffles them."""
    pairs = zip(train.images.contiguous().numpy(), train.labels.tolist(), strict=True)
    checksums = sorted(zlib.crc32(image.data, label) for image, label in pairs)
    content = repr((train.size, train.labels_per_image, checksums))
    return hashlib.sha256(content.encode()).hexdigest()[:16]
