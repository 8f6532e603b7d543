"""Work on each winner once it is known: probing it, and showing it its rivals' attacks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from sweeper.record.trials import PROBES, WEIGHTS, Trial
from sweeper.record.workspace import Workspace
from sweeper.spec.sweep import Sweep
from sweeper.trainer import Assignment, Host, Report
from sweeper.user_code.isolation import kept_apart
from sweeper.verdict.query import by_criterion
from sweeper.vision.data import Data
from sweeper.vision.metrics import GRADIENTS
from sweeper.vision.models.model import Model
from sweeper.vision.training.process import place, run_on
from sweeper.vision.training.scoring import check_transfer, pack_arrays
from sweeper.vision.training.weights import load_model

MAX_RIVALS = 2


@dataclass(frozen=True)
class Probing(Assignment):
    weights: bytes

    def reports(self, host: Host) -> Iterator[Report]:
        return run_on(host, self, self._run)

    def _run(self, data: Data, device: torch.device) -> Iterator[Report]:
        from sweeper.vision.probes import run_probes

        model = place(load_model(self.sweep, self.trial, self.weights), device)
        with torch.no_grad():
            # One seed for all arms, so that they are probed with the same images.
            arrays = run_probes(model, data, self.sweep.search.seed)
        yield Report("complete", files={PROBES: pack_arrays(arrays)})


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


def probings(workspace: Workspace, contestant: str) -> list[Probing]:
    return [
        Probing(sweep, trial, weights)
        for setting, sweep in workspace.header.sweep.by_setting().items()
        for trial, weights in _winners_weights(workspace, [contestant], setting)
        if PROBES not in trial.files
    ]


def _winners_weights(
    workspace: Workspace, contestants: Iterable[str], setting: str, chosen_by: str = ""
) -> list[tuple[Trial, bytes]]:
    """Of those whose weights were kept, and are whole."""
    snapshot, kept = workspace.snapshot({}).by_setting[setting], []
    snapshot = by_criterion(snapshot, chosen_by) if chosen_by else snapshot
    for contestant in contestants:
        winner = snapshot.winner(contestant)
        trials = [*winner.confirmations, *winner.search] if winner else []
        trial = next((trial for trial in trials if trial.has_weights), None)
        if trial and (weights := workspace.read(trial, WEIGHTS)):
            kept.append((trial, weights))
    return kept


def transfers(workspace: Workspace, metrics: Sequence[str], setting: str = "") -> list[Transfer]:
    """A job for each winner that is yet to meet a rival's images under these attacks."""
    sweep, jobs = workspace.header.sweep.within(setting), dict[str, Transfer]()
    for criterion in sweep.criteria if metrics else ():
        kept = _winners_weights(workspace, sweep.contestants, setting, criterion)
        for job in _transfers_among(kept, sweep, metrics):
            jobs.setdefault(job.trial.key, job)
    return list(jobs.values())


def _transfers_among(
    kept: list[tuple[Trial, bytes]], sweep: Sweep, metrics: Sequence[str]
) -> Iterator[Transfer]:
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
                sweep.contestants[rival[0].contestant].target
                == sweep.contestants[trial.contestant].target
            ),
        )
        if due and rivals:
            yield Transfer(sweep, trial, weights, rivals[:MAX_RIVALS], due)
