"""Warnings about sweeps that are compared with each other, and were run by different rules."""

from collections.abc import Iterator
from typing import Any

from sweeper.analysis.audit.spaces import by_arm
from sweeper.record.snapshot import Snapshot
from sweeper.spec import wording
from sweeper.spec.sweep import Sweep


def unequal_rules(snapshot: Snapshot) -> Iterator[str]:
    rules = {sweep.name: _rules(sweep) for sweep in snapshot.origins.values()}
    for key in next(iter(rules.values()), ()):
        values = {name: wording.option_value(own[key]) for name, own in rules.items()}
        if len(set(values.values())) > 1:
            yield (
                f"{key} differs between the sweeps: {by_arm(values)}. Unless that is what you "
                "are studying, run the arms in one sweep."
            )


def _rules(sweep: Sweep) -> dict[str, Any]:
    data = {f"data.{key}": sweep.data.get(key) for key in ("train", "train_size", "shift")}
    search = {f"search.{key}": getattr(sweep.search, key) for key in ("sampler", "max_params")}
    return {"objective": sweep.objective, **data, **search}
