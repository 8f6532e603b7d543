"""Which metrics a sweep has, and which of them a query means."""

from sweeper.errors import InputError, suggest
from sweeper.record.snapshot import Snapshot
from sweeper.spec.sweep import Sweep
from sweeper.vision.metrics import is_accuracy
from sweeper.vision.problem import problem_of


def validation_metric(sweep: Sweep) -> str:
    """The accuracy that the search looks at; a sweep whose only objective is a cost has none."""
    return problem_of(sweep).validation_metric


def accuracies(snapshot: Snapshot) -> list[str]:
    """Those of the spec, then those of sets that were scored afterwards."""
    measured = {name for trial in snapshot.trials for name in trial.metrics if is_accuracy(name)}
    return list(dict.fromkeys([*problem_of(snapshot.sweep).accuracies, *sorted(measured)]))


def scored_sets(snapshot: Snapshot) -> dict[str, str]:
    """The kind of each scored set, such as `affnist` or `fgsm`, by its name."""
    entries = (*snapshot.sweep.data["score"], *problem_of(snapshot.sweep).later_sets)
    return {entry["name"]: entry["set"] for entry in entries}


def choose_metric(snapshot: Snapshot, metric: str | None) -> str:
    """The named metric if the sweep has it; by default, the objective's test counterpart."""
    sweep = snapshot.sweep
    if metric is None:
        return snapshot.verdict_metric
    known = {*sweep.metrics, *(name for trial in snapshot.trials for name in trial.metrics)}
    if metric not in known:
        hint = suggest(metric if "/" in metric else f"test/{metric}", known)
        raise InputError(f"metric: {sweep.name!r} has no metric {metric!r:.80}. {hint}")
    return metric
