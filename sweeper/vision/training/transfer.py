"""The job that shows an arm's winner the adversarial images of its rivals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from sweeper.record.trials import WEIGHTS, Trial
from sweeper.record.workspace import Workspace
from sweeper.spec.metrics import GRADIENTS
from sweeper.user_code.isolation import kept_apart
from sweeper.vision.data import Data
from sweeper.vision.models.model import Model
from sweeper.vision.training.assignment import Report
from sweeper.vision.training.gradient_checks import check_transfer
from sweeper.vision.training.probing import Probing
from sweeper.vision.training.process import place
from sweeper.vision.training.weights import load_model

MAX_RIVALS = 2


@dataclass(frozen=True)
class Transfer(Probing):
    rivals: list[tuple[Trial, bytes]]
    attacks: list[str]

    def models(self, device: torch.device) -> tuple[Model, list[Model]]:
        rivals = []
        for trial, weights in self.rivals:
            with kept_apart():
                rivals.append(place(load_model(self.sweep, trial, weights), device))
        return place(load_model(self.sweep, self.trial, self.weights), device), rivals

    def _run(self, data: Data, device: torch.device) -> Iterator[Report]:
        sets = {name: data.scored[name] for name in self.attacks}
        yield Report("complete", metrics=check_transfer(*self.models(device), sets))


def transfers(workspace: Workspace, metrics: Sequence[str]) -> list[Transfer]:
    """A job for each winner that is yet to meet a rival's images under these attacks."""
    snapshot, kept = workspace.snapshot({}), []
    for contestant in snapshot.sweep.contestants if metrics else ():
        winner = snapshot.winner(contestant)
        trials = [*winner.confirmations, *winner.search] if winner else []
        trial = next((trial for trial in trials if trial.has_weights), None)
        if trial and (weights := workspace.read(trial, WEIGHTS)):
            kept.append((trial, weights))
    sweep, jobs = workspace.header.sweep, []
    for trial, weights in kept:
        checks = {m: f"{GRADIENTS}/{m.removeprefix('val/')}" for m in metrics}
        due = [
            metric
            for metric, check in checks.items()
            if f"{check}/unmoved" in trial.metrics and f"{check}/transfer_lead" not in trial.metrics
        ]
        # Another family first, as it is the least likely to hide its gradients in the same way.
        rivals = sorted(
            (rival for rival in kept if rival[0] is not trial),
            key=lambda rival: (
                sweep.contestants[rival[0].contestant].model
                == sweep.contestants[trial.contestant].model
            ),
        )
        if due and rivals:
            jobs.append(Transfer(sweep, trial, weights, rivals[:MAX_RIVALS], due))
    return jobs
