"""Several sweeps as one contest, where their scores can be compared."""

from collections.abc import Sequence
from dataclasses import replace

from sweeper.errors import InputError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.metrics import Metric
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.query import choose_metric


def combine(snapshots: Sequence[Snapshot], metric: str | None) -> tuple[Snapshot, Metric]:
    """One snapshot, in which an arm is called `SWEEP/ARM`, and the metric to compare it on."""
    first, by_name = snapshots[0], {each.sweep.name: each for each in snapshots}
    if len(by_name) < len(snapshots):
        raise InputError("A sweep is named twice. Name each once.")
    metric = choose_metric(first, metric)
    if len(snapshots) == 1:
        return first, metric
    for each in (each for each in snapshots if each.sweep.settings):
        raise InputError(
            f"{each.sweep.name!r} has settings, so it can't be compared with another sweep as a "
            "whole. Add the other's arms to it, and run it again."
        )
    for other in snapshots[1:]:
        its = choose_metric(other, metric)
        if (its.goal, its.unit) != (metric.goal, metric.unit):
            raise InputError(
                f"{first.sweep.name!r} and {other.sweep.name!r} give {metric} different goals or "
                "units, so their scores can't be compared. Declare it alike under `metrics`."
            )
    sweep = _as_one(snapshots)
    for trainer in dict.fromkeys(t for each in snapshots for t in each.sweep.trainers):
        sweep = sweep.model_copy(update=trainer.combine(snapshots, metric))

    def fetch(trial: Trial, file: str) -> bytes:
        name, _, contestant = trial.contestant.partition("/")
        return by_name[name].fetch(replace(trial, contestant=contestant), file)

    headers = {name: each.header for name, each in by_name.items()}
    states = [header.state for header in headers.values() if header.state != "finished"]
    header = first.header.model_copy(
        update={
            "sweep": sweep,
            "state": states[0] if states else "finished",
            "extensions": [f"{n}: {e}" for n, h in headers.items() for e in h.extensions],
        }
    )
    trials = [
        replace(trial, contestant=f"{name}/{trial.contestant}")
        for name, each in by_name.items()
        for trial in (*each.trials, *each.replaced)
    ]
    counted, replaced = [t for t in trials if not t.replaced], [t for t in trials if t.replaced]
    origins = {f"{n}/{c}": each for n, each in by_name.items() for c in each.sweep.contestants}
    together = Snapshot(header, counted, fetch, origins=origins, replaced=replaced)
    return together, sweep.metric(metric)


def _as_one(snapshots: Sequence[Snapshot]) -> Sweep:
    sweeps = [each.sweep for each in snapshots]
    margins = {each.sweep.search.margin for each in snapshots}
    # A margin is in the unit of its metric, and all shares have the same.
    units = {"share" if each.margin_metric.is_share else each.margin_metric for each in snapshots}
    margin = margins.pop() if len(margins) == len(units) == 1 else None
    return sweeps[0].model_copy(
        update={
            "name": wording.listed(sweep.name for sweep in sweeps),
            "declared": {name: d for s in reversed(sweeps) for name, d in s.declared.items()},
            "contestants": {f"{s.name}/{c}": x for s in sweeps for c, x in s.contestants.items()},
            "varied": {f"{s.name}/{arm}": axes for s in sweeps for arm, axes in s.varied.items()},
            "search": sweeps[0].search.model_copy(update={"margin": margin}),
        }
    )
