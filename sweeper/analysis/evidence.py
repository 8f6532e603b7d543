"""Which trials speak for an arm, and on which metric."""

from dataclasses import dataclass

from sweeper.errors import InputError, suggest
from sweeper.metrics import is_accuracy
from sweeper.record.selection import Candidate
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.sweep import COSTS, Sweep


@dataclass(frozen=True)
class Evidence:
    """An arm's winner and the seeds that measure it."""

    arm: str
    winner: Candidate | None
    seeds: list[Trial]
    """In any state: its confirmations or, in a sweep that has none, its repeats."""
    picked_from: int = 1
    """How many configs the winner was picked from on these very seeds; 1 where they are fresh."""
    is_checkpoint: bool = False
    """Whether the winner is a file's weights as they are. That counts as one seed."""

    def complete(self, metric: str | None = None) -> list[Trial]:
        """The seeds that trained to the end and, if a metric is named, were scored on it."""
        complete = [trial for trial in self.seeds if trial.state == "complete"]
        return [trial for trial in complete if metric is None or metric in trial.metrics]

    def scores(self, metric: str) -> list[float]:
        return [trial.metrics[metric] for trial in self.complete(metric)]

    def count(self, state: str) -> int:
        return sum(trial.state == state for trial in self.seeds)


def gather(snapshot: Snapshot) -> list[Evidence]:
    """An entry for each contestant, in the spec's order."""
    gathered = []
    for arm in snapshot.sweep.arms:
        search, winner = snapshot.rules(arm).search, snapshot.winner(arm)
        if winner is None:
            gathered.append(Evidence(arm, None, []))
        elif snapshot.sweep.arms[arm].is_checkpoint(winner.first.point):
            seeds = winner.confirmations if search.confirm else winner.search
            scored = [trial for trial in seeds if trial.state == "complete"] or seeds
            gathered.append(Evidence(arm, winner, scored[:1], is_checkpoint=True))
        elif search.confirm or winner.confirmations:
            # Even while there are none yet: the search trial won partly by luck.
            gathered.append(Evidence(arm, winner, winner.confirmations))
        else:
            own = (config for config in snapshot.candidates if config.first.arm == arm)
            rivals = sum(config.is_complete(search.repeats) for config in own)
            gathered.append(Evidence(arm, winner, winner.search, rivals))
    return gathered


def validation_metric(sweep: Sweep) -> str:
    """The accuracy that the search looks at; a sweep whose only objective is a cost has none."""
    return sweep.validation_metric


def accuracies(snapshot: Snapshot) -> list[str]:
    """Those of the spec, then those of sets that were scored afterwards."""
    measured = {name for trial in snapshot.trials for name in trial.metrics if is_accuracy(name)}
    return list(dict.fromkeys([*snapshot.sweep.metrics, *sorted(measured)]))


def scored_sets(snapshot: Snapshot) -> dict[str, str]:
    """The kind of each scored set, such as `affnist` or `fgsm`, by its name."""
    entries = (*snapshot.sweep.data["score"], *snapshot.header.extra_sets.values())
    return {entry["name"]: entry["set"] for entry in entries}


def choose_metric(snapshot: Snapshot, metric: str | None) -> str:
    """The named metric if the sweep has it; by default, the objective's test counterpart."""
    sweep = snapshot.sweep
    if metric is None:
        return sweep.verdict_metric
    known = {*sweep.metrics, *COSTS, *(name for trial in snapshot.trials for name in trial.metrics)}
    if metric not in known:
        hint = suggest(metric if "/" in metric else f"test/{metric}", known)
        raise InputError(f"metric: {sweep.name!r} has no metric {metric!r:.80}. {hint}")
    return metric
