"""Digests by which two sweeps can tell that they were scored on the same images."""

import hashlib

from sweeper.data.loading import Data
from sweeper.data.scored_set import ScoredSet


def image_digests(data: Data) -> dict[str, str]:
    """By metric. A shift that is made while scoring is told apart by its options instead."""
    by_tensor: dict[int, str] = {}
    for scored in data.scored.values():
        if id(scored.images) not in by_tensor:
            digest = hashlib.sha256(scored.images.contiguous().numpy().data)
            digest.update(scored.labels.contiguous().numpy().data)
            by_tensor[id(scored.images)] = digest.hexdigest()[:16]
    # The user's own function may have been edited, which its options would not show.
    return {
        name: by_tensor[id(scored.images)] + ("" if type(scored) is ScoredSet else scored.digest)
        for name, scored in data.scored.items()
    }
