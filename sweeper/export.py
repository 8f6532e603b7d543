"""A sweep's winner, to take away: a spec that retrains it, an ablation around it, and its model."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper.errors import InputError, SweeperError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trial import Trial
from sweeper.spec.document import to_yaml
from sweeper.spec.space import Choice, Range, distinct
from sweeper.spec.sweep import Sweep

MIN_REPEATS = 3
_MAX_LISTED = 8


@dataclass(frozen=True)
class Export:
    arm: str
    config_id: str
    retrain: Path
    ablation: Path
    model: Path | None
    """None where the winner's weights were not kept."""
    registered: str | None
    """The model's `models:/` URI."""


def export(
    snapshot: Snapshot, trial: Trial, folder: Path, *, register: str | None, trust_code: bool
) -> Export:
    """Write the trial's config and weights into `folder`. Nothing there is replaced."""
    sweep = snapshot.sweep
    if trial.has_weights:
        sweep.arms[trial.arm].check_trusted(trust_code)
    if register is not None:
        _check_registrable(snapshot, trial, register)
    retrain, ablation = folder / "retrain.yaml", folder / "ablation.yaml"
    for path in (retrain, ablation, folder / "model"):
        if path.exists():
            raise InputError(f"{path} exists already. Remove it, or export to another folder.")
    model = folder / "model" if trial.has_weights else None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if model:
            from sweeper.export_model import save_model

            save_model(snapshot, trial, model)
        retrain.write_text(to_yaml(retrain_spec(sweep, trial)), encoding="utf-8")
        ablation.write_text(to_yaml(ablation_spec(sweep, trial)), encoding="utf-8")
    except OSError as error:
        raise InputError(f"{folder}: can't export to here: {error.strerror}.") from None
    registered = None
    if model and register:
        from sweeper.export_model import register_model

        registered = register_model(snapshot, trial, model, register)
    return Export(trial.arm, trial.config_id, retrain, ablation, model, registered)


def retrain_spec(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    return _spec(sweep, "retrain", "grid", {trial.arm: sweep.arms[trial.arm].body(trial.point)})


def ablation_spec(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    """The trial's config as the base, with each searched option changed in turn."""
    arm = sweep.arms[trial.arm]
    around = {
        key: Choice(values=distinct([trial.point[key], *_alternatives(axis)]))
        for key, axis in arm.searched.items()
    }
    body = arm.model_copy(update={"searched": around}).body()
    return _spec(sweep, "ablation", "ablation", {trial.arm: body})


def _alternatives(axis: Choice | Range) -> list[Any]:
    if isinstance(axis, Range) and axis.count > _MAX_LISTED:
        return [axis.min, axis.max]
    return [axis.at(position) for position in range(int(axis.count))]


def _spec(sweep: Sweep, suffix: str, sampler: str, arms: dict[str, Any]) -> dict[str, Any]:
    repeats = max(MIN_REPEATS, sweep.search.repeats, sweep.search.confirm)
    # Another seed, so that no trial repeats one that took part in choosing the winner.
    search = {"sampler": sampler, "repeats": repeats, "seed": sweep.search.seed + 1}
    name = f"{sweep.name[: 63 - len(suffix)]}-{suffix}"
    return sweep.as_spec() | {"name": name, "search": search, "arms": arms}


def _check_registrable(snapshot: Snapshot, trial: Trial, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,127}", name):
        raise InputError(f"register: use letters, digits, '-', '_' and '.'; got {name!r:.80}.")
    if not trial.has_weights:
        raise InputError("register: the winner's weights were not kept, so there is no model.")
    if snapshot.summary_run_id is None:
        raise SweeperError(f"The sweep is not in MLflow. Run `sweeper sync {snapshot.sweep.name}`.")
