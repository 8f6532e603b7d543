"""Warnings about sweeps that are compared with each other, and were run by different rules."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from sweeper.record.snapshot import Snapshot
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.audit.spaces import by_arm

_TRAINING = ("train", "train_size")
_UNLESS_STUDIED = "Unless that is what you are studying, run the arms in one sweep."


def unequal_rules(snapshot: Snapshot) -> Iterator[str]:
    rules = {sweep.name: _rules(sweep) for sweep in snapshot.origins.values()}
    for key in next(iter(rules.values()), ()):
        values = {name: wording.option_value(own[key]) for name, own in rules.items()}
        if len(set(values.values())) > 1:
            yield f"{key} differs between the sweeps: {by_arm(values)}. {_UNLESS_STUDIED}"


def unequal_training_images(snapshots: Sequence[Snapshot]) -> Iterator[str]:
    """By what the sweeps were trained on, wherever it lay and whatever it was called."""
    for one, other in combinations(snapshots, 2):
        both, sweeps = f"{one.sweep.name!r} and {other.sweep.name!r}", (one.sweep, other.sweep)
        digests = [each.header.digests.get("train") for each in (one, other)]
        keys = [key for key in _TRAINING if sweeps[0].data.get(key) != sweeps[1].data.get(key)]
        may_differ = keys or one.sweep.training_set == "own" or ":" in one.sweep.training_set
        if all(digests) and digests[0] != digests[1]:
            cause = f"their {wording.listed(f'data.{k}' for k in keys)}" if keys else "their files"
            yield f"{both} were trained on different images: see {cause}. {_UNLESS_STUDIED}"
        elif not all(digests) and may_differ and one.header.fingerprint != other.header.fingerprint:
            yield (
                f"{both} may have been trained on different images: their `data` differs, and one "
                "has no record of its training images. Running a finished sweep again trains "
                "nothing, and makes that record."
            )


def _rules(sweep: Sweep) -> dict[str, Any]:
    # Not `searches`: each has the same budget, so more of them only narrow an interval.
    tuning = ("sampler", "pruner", "repeats", "max_params")
    search = {f"search.{key}": getattr(sweep.search, key) for key in tuning}
    return {"objective": sweep.objective, "data.shift": sweep.data.get("shift"), **search}
