"""Looks inside a trained model, on test objects. Results are arrays that the report draws."""

import numpy as np
import torch

from sweeper.vision.data import Data
from sweeper.vision.models.model import Model
from sweeper.vision.probes import capsules, parts, transforms
from sweeper.vision.probes.subject import Subject

_PROBES = (
    transforms.curves,
    transforms.rotation_by_scale,
    parts.overlap,
    parts.shuffled_patches,
    parts.scored_images,
    capsules.reconstructions,
    capsules.polarisation,
    capsules.compactness,
    capsules.pose_against_shift,
)


@torch.no_grad()
def run_probes(model: Model, data: Data, seed: int) -> dict[str, np.ndarray]:
    """The results, as `PROBE/NAME`, of each probe that applies. Pictures are uint8 [..., C, H, W].

    Every model is shown the same objects. `seed` decides only how patches are shuffled.
    """
    subject = Subject.of(model, data, seed)
    arrays = {"class_names": np.array(data.class_names), "objects": np.array(len(subject.labels))}
    for probe in _PROBES:
        arrays |= {name: result.cpu().numpy() for name, result in probe(subject).items()}
    return arrays
