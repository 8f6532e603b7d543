"""The job that looks inside an arm's winner."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from sweeper.data import Data
from sweeper.record.trials import PROBES
from sweeper.trial.assignment import Assignment, Report
from sweeper.trial.process import place
from sweeper.trial.scoring import pack_arrays
from sweeper.trial.weights import load_model


@dataclass(frozen=True)
class Probing(Assignment):
    weights: bytes

    def _run(self, data: Data, device: torch.device) -> Iterator[Report]:
        from sweeper.probes import run_probes

        model = place(load_model(self.sweep, self.trial, self.weights), device)
        with torch.no_grad():
            # One seed for all arms, so that they are probed with the same images.
            arrays = run_probes(model, data, self.sweep.search.seed)
        yield Report("complete", files={PROBES: pack_arrays(arrays)})
