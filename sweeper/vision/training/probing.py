"""The job that looks inside an arm's winner."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from sweeper.record.trials import PROBES
from sweeper.vision.data import Data
from sweeper.vision.training.assignment import Assignment, Report
from sweeper.vision.training.process import place
from sweeper.vision.training.scoring import pack_arrays
from sweeper.vision.training.weights import load_model


@dataclass(frozen=True)
class Probing(Assignment):
    weights: bytes

    def _run(self, data: Data, device: torch.device) -> Iterator[Report]:
        from sweeper.vision.probes import run_probes

        model = place(load_model(self.sweep, self.trial, self.weights), device)
        with torch.no_grad():
            # One seed for all arms, so that they are probed with the same images.
            arrays = run_probes(model, data, self.sweep.search.seed)
        yield Report("complete", files={PROBES: pack_arrays(arrays)})
