"""Several sweeps as one contest, where they were scored on the same images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from sweeper.errors import InputError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.metrics import is_scored, split_of
from sweeper.text import wording
from sweeper.verdict.audit.origins import unequal_training_images
from sweeper.verdict.metric_choice import choose_metric
from sweeper.vision.audit.seen_shifts import shifts_seen_in_training
from sweeper.vision.metrics import subject_of
from sweeper.vision.problem import problem_of
from sweeper.vision.suite import Suite


def combine(snapshots: Sequence[Snapshot], metric: str | None) -> tuple[Snapshot, str]:
    """One snapshot, in which an arm is called `SWEEP/ARM`, and the metric to compare it on."""
    first, by_name = snapshots[0], {each.sweep.name: each for each in snapshots}
    if len(by_name) < len(snapshots):
        raise InputError("A sweep is named twice. Name each once.")
    metric = choose_metric(first, metric)
    if len(snapshots) == 1:
        return first, metric
    for other in snapshots[1:]:
        choose_metric(other, metric)
    for one, other in combinations(snapshots, 2):
        _check_same_images(one, other, metric)

    def fetch(trial: Trial, file: str) -> bytes:
        name, _, contestant = trial.contestant.partition("/")
        return by_name[name].fetch(replace(trial, contestant=contestant), file)

    sweeps = {name: each.sweep for name, each in by_name.items()}
    margins = {each.search.margin for each in sweeps.values()}
    shift = min(each.data.get("shift", 0) for each in sweeps.values())
    changes = {
        "data": first.sweep.data | {"shift": shift},
        "name": wording.listed(sweeps),
        "contestants": {
            f"{n}/{contestant}": body
            for n, s in sweeps.items()
            for contestant, body in s.contestants.items()
        },
        "varied": {
            f"{n}/{contestant}": axes
            for n, s in sweeps.items()
            for contestant, axes in s.varied.items()
        },
        "search": first.sweep.search.model_copy(
            update={"margin": margins.pop() if len(margins) == 1 else None}
        ),
    }
    problems = list(map(problem_of, sweeps.values()))
    facts = {
        "loss_requests": {k: v for each in problems for k, v in each.loss_requests.items()},
        "zero_shot": sorted({name for each in problems for name in each.zero_shot_sets}),
        "later_sets": list(_further_sets(first, snapshots[1:]).values()),
    }
    states = [each.header.state for each in snapshots if each.header.state != "finished"]
    header = first.header.model_copy(
        update={
            "sweep": first.sweep.model_copy(update=changes).with_facts(**facts),
            "state": states[0] if states else "finished",
            "data_warnings": [*unequal_training_images(snapshots), *_data_warnings(by_name, shift)],
            "model_warnings": [
                f"{n}/{warning}" for n, s in by_name.items() for warning in s.header.model_warnings
            ],
            "extensions": [f"{n}: {e}" for n, s in by_name.items() for e in s.header.extensions],
        }
    )
    trials = [
        replace(t, contestant=f"{n}/{t.contestant}")
        for n, each in by_name.items()
        for t in each.trials
    ]
    origins = {
        f"{name}/{contestant}": sweep
        for name, sweep in sweeps.items()
        for contestant in sweep.contestants
    }
    return Snapshot(header, trials, fetch, origins=origins), metric


def _further_sets(first: Snapshot, others: Sequence[Snapshot]) -> dict[str, dict]:
    """Every set beyond the first spec's, since the audit warns only of sets that it knows."""
    sets = {entry["name"]: entry for entry in problem_of(first.sweep).later_sets}
    for sweep in (each.sweep for each in others):
        for entry in (*sweep.data["score"], *problem_of(sweep).later_sets):
            if not Suite([*first.sweep.data["score"], *sets.values(), entry]).repeated:
                sets[entry["name"]] = entry
    return sets


def _data_warnings(by_name: Mapping[str, Snapshot], shared_shift: int) -> Iterator[str]:
    for name, snapshot in by_name.items():
        yield from (f"{name}: {warning}" for warning in snapshot.header.data_warnings)
        if snapshot.sweep.data.get("shift") and not shared_shift:
            yield from (f"{name}: {each}" for each in shifts_seen_in_training(snapshot.sweep))


def _check_same_images(one: Snapshot, other: Snapshot, metric: str) -> None:
    if not is_scored(metric):
        return
    entries = [
        list(_entries(problem_of(each.sweep).suite, subject_of(metric))) for each in (one, other)
    ]
    digests = [_digests(each, metric) for each in (one, other)]
    both = f"{one.sweep.name!r} and {other.sweep.name!r}"
    if problem_of(one.sweep).suite.is_flawed(metric) != problem_of(other.sweep).suite.is_flawed(
        metric
    ):
        raise InputError(
            f"{both} can't be compared on {metric}, as one has it from the flawed attack of "
            "release 1. Add the same new attack to both with `sweeper score`, and compare on that."
        )
    if not all(digests) and entries[0] == entries[1]:
        if one.header.fingerprint == other.header.fingerprint:
            return
        raise InputError(
            f"There is no telling whether {both} were scored on the same images for {metric}: "
            "their `data` differs, and one has no record of its images. Running a finished sweep "
            "again trains nothing, and makes that record."
        )
    if entries[0] != entries[1] or digests[0] != digests[1]:
        raise InputError(
            f"{both} were not scored on the same images for {metric}, so their scores can't be "
            "compared. Give both the same canvas, shift, score_size and options of that set, and "
            "see whether one left out copies of its training images."
        )
    if digests[0].keys() & one.header.changed_data({}, other.header.traces):
        raise InputError(
            f"{both} were not scored on the same images for {metric}: the function that makes "
            "them was edited in between. Run the earlier one with `--retrain-changed`."
        )


def _entries(suite: Suite, name: str) -> Iterator[Any]:
    """The parts of a set or group, and the options of each, wherever their files lie."""
    if name in suite.members:
        yield [list(_entries(suite, part)) for part in sorted(suite.members[name])]
    else:
        entry = suite.singles.get(name, {})
        yield {key: value for key, value in entry.items() if key not in ("path", "val_path")}


def _digests(snapshot: Snapshot, metric: str) -> dict[str, str]:
    wanted = {
        f"{split_of(metric)}/{name}" for name in problem_of(snapshot.sweep).suite.behind(metric)
    }
    return {key: digest for key, digest in snapshot.header.digests.items() if key in wanted}
