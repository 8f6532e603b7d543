"""A sweep's winner, to take away: a spec that retrains it, an ablation around it, and its model."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper.errors import InputError, SweeperError, suggest
from sweeper.locations import PathLike
from sweeper.record.selection import Candidate, ranked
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
    snapshot: Snapshot,
    folder: PathLike,
    *,
    arm: str | None = None,
    register: str | None = None,
    trust_code: bool = False,
) -> Export:
    """Write the winner of `arm`, or else of the whole sweep, into `folder`. Nothing is replaced."""
    sweep, winner, folder = snapshot.sweep, _winner(snapshot, arm), Path(folder).expanduser()
    first = winner.first
    confirmed = [trial for trial in winner.confirmations if trial.state == "complete"]
    trained = next((trial for trial in (*winner.search, *confirmed) if trial.has_weights), None)
    if trained:
        sweep.arms[first.arm].check_trusted(trust_code)
    if register is not None:
        _check_registrable(snapshot, trained, register)
    retrain, ablation, model = (
        folder / name for name in ("retrain.yaml", "ablation.yaml", "model")
    )
    for path in (retrain, ablation, model):
        if path.exists():
            raise InputError(f"{path} exists already. Remove it, or export to another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: can't make this folder: {error.strerror}.") from None

    registered = None
    if trained:
        from sweeper.export_model import register_model, save_model

        save_model(snapshot, trained, model)
    retrain.write_text(to_yaml(retrain_spec(sweep, first)), encoding="utf-8")
    ablation.write_text(to_yaml(ablation_spec(sweep, first)), encoding="utf-8")
    if trained and register is not None:
        registered = register_model(snapshot, trained, model, register)
    return Export(first.arm, first.config_id, retrain, ablation, trained and model, registered)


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


def _winner(snapshot: Snapshot, arm: str | None) -> Candidate:
    sweep = snapshot.sweep
    if arm is not None and arm not in sweep.arms:
        raise InputError(f"arm: {sweep.name!r} has no arm {arm!r}. {suggest(arm, sweep.arms)}")
    configs = (config for config in snapshot.candidates if arm in (None, config.first.arm))
    for winner in ranked(configs, sweep.objective, sweep.search.repeats):
        return winner
    raise SweeperError(
        f"{sweep.name!r} has no complete config{f' in arm {arm!r}' if arm else ''} to export. "
        f"`sweeper trials {sweep.name}` shows what it has."
    )


def _check_registrable(snapshot: Snapshot, trained: Trial | None, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,127}", name):
        raise InputError(f"register: use letters, digits, '-', '_' and '.'; got {name!r:.80}.")
    if trained is None:
        raise InputError("register: the winner's weights were not kept, so there is no model.")
    if snapshot.summary_run_id is None:
        raise SweeperError(f"The sweep is not in MLflow. Run `sweeper sync {snapshot.sweep.name}`.")
