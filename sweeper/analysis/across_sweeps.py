"""Several sweeps as one contest, where they were scored on the same images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sweeper.analysis.evidence import choose_metric
from sweeper.errors import InputError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec import wording


def combine(snapshots: Sequence[Snapshot], metric: str | None) -> tuple[Snapshot, str]:
    """One snapshot, in which an arm is called `SWEEP/ARM`, and the metric to compare it on."""
    first, by_name = snapshots[0], {each.sweep.name: each for each in snapshots}
    if len(by_name) < len(snapshots):
        raise InputError("A sweep is named twice. Name each once.")
    metric = choose_metric(first, metric)
    if len(snapshots) == 1:
        return first, metric
    for other in snapshots[1:]:
        _check_same_images(first, other, choose_metric(other, metric))

    def fetch(trial: Trial, file: str) -> bytes:
        name, _, arm = trial.arm.partition("/")
        return by_name[name].fetch(replace(trial, arm=arm), file)

    sweeps = {name: each.sweep for name, each in by_name.items()}
    margins = {each.search.margin for each in sweeps.values()}
    changes = {
        "name": wording.listed(sweeps),
        "arms": {f"{n}/{arm}": body for n, s in sweeps.items() for arm, body in s.arms.items()},
        "varied": {f"{n}/{arm}": axes for n, s in sweeps.items() for arm, axes in s.varied.items()},
        "search": first.sweep.search.model_copy(
            update={"margin": margins.pop() if len(margins) == 1 else None}
        ),
        "zero_shot": sorted({name for each in sweeps.values() for name in each.zero_shot}),
    }
    states = [each.header.state for each in snapshots if each.header.state != "finished"]
    header = first.header.model_copy(
        update={
            "sweep": first.sweep.model_copy(update=changes),
            "state": states[0] if states else "finished",
            "extensions": [f"{n}: {e}" for n, s in by_name.items() for e in s.header.extensions],
        }
    )
    trials = [replace(t, arm=f"{n}/{t.arm}") for n, each in by_name.items() for t in each.trials]
    origins = {f"{name}/{arm}": sweep for name, sweep in sweeps.items() for arm in sweep.arms}
    return Snapshot(header, trials, fetch, origins=origins), metric


def _check_same_images(one: Snapshot, other: Snapshot, metric: str) -> None:
    if not metric.startswith(("val/", "test/")):
        return
    name = metric.split("/")[1]
    entries = [list(_entries(each, name)) for each in (one, other)]
    digests = [_digests(each, metric, own) for each, own in zip((one, other), entries, strict=True)]
    both = f"{one.sweep.name!r} and {other.sweep.name!r}"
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
            "compared. Give both the same canvas, shift, score_size and options of that set."
        )


def _entries(snapshot: Snapshot, name: str) -> Iterator[dict[str, Any]]:
    """The options of a scored set, and of those that it groups, wherever their files lie."""
    for entry in (*snapshot.sweep.data["score"], *snapshot.header.extra_sets.values()):
        if entry["name"] == name:
            yield {key: value for key, value in entry.items() if key not in ("path", "val_path")}
            for part in entry.get("of", ()):
                yield from _entries(snapshot, part)


def _digests(snapshot: Snapshot, metric: str, entries: list[dict[str, Any]]) -> dict[str, str]:
    split, name = metric.split("/")[:2]
    names = {name, *(entry["name"] for entry in entries)}
    return {
        key: digest
        for key, digest in snapshot.header.image_digests.items()
        if key.split("/")[0] == split and key.split("/")[1] in names
    }
