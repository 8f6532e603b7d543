"""What a trial looks like as an MLflow run."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from typing import Any

from mlflow.entities import Metric, Param

from sweeper.metrics import is_minimised
from sweeper.record.locations import redact
from sweeper.record.snapshot import Header
from sweeper.record.trials import PREDICTIONS, PROBES, WEIGHTS, Trial
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.suite import Suite
from sweeper.tracking.mlflow_client import ROLE, TRIAL_KEY

STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "finished": "FINISHED",
    "out of time": "FINISHED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
_MAX_TEXT, _MAX_COLUMNS = 5000, 30


def digest(trial: Trial) -> str:
    return hashlib.sha256(json.dumps(trial.to_json()).encode()).hexdigest()[:16]


def is_trial_file(name: str) -> bool:
    """Whether an artifact is the mirror's to remove; users may attach their own to a run."""
    return name in (WEIGHTS, PREDICTIONS, PROBES)


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def identity(trial: Trial) -> dict[str, str]:
    """The tags that a run is created with."""
    return {
        ROLE: "trial",
        TRIAL_KEY: trial.key,
        "arm": arm_of(trial.arm),
        "contestant": trial.arm,
        "stage": trial.stage,
        "config_id": trial.config_id,
        "seed": str(trial.seed),
    }


def sweep_tags(header: Header) -> dict[str, str]:
    tags = {"data": header.sweep.training_set, "data_fingerprint": header.fingerprint}
    if zero_shot := [*header.sweep.zero_shot, *header.extra_zero_shot]:
        tags["zero_shot"] = ", ".join(zero_shot)
    if flawed := Suite([*header.sweep.data["score"], *header.extra_sets.values()]).flawed_sets():
        tags["flawed_attacks"] = ", ".join(flawed)
    return tags


def table_view(sweep: Sweep) -> str:
    """MLflow's runs table, best first, with the columns that matter to this sweep."""
    metrics = [*sweep.objectives, sweep.objective.replace("val/", "test/")]
    columns = [
        *(f"metrics.`{metric}`" for metric in metrics),
        *(f"tags.`{tag}`" for tag in ("arm", "stage", "state")),
        *(f"params.`{key}`" for options in sweep.varied.values() for key in options),
        *(f"params.`{key}`" for arm in sweep.arms.values() for key in arm.searched),
    ]
    view = {"orderByKey": columns[0], "orderByAsc": is_minimised(sweep.objective)}
    return json.dumps(view | {"selectedColumns": list(dict.fromkeys(columns))[:_MAX_COLUMNS]})


@cache
def library_versions() -> dict[str, str]:
    return {f"version.{name}": version(name) for name in ("ray", "optuna", "mlflow")}


def tags(header: Header, trial: Trial) -> dict[str, str]:
    config = json.dumps(header.sweep.arms[trial.arm].body(trial.point))
    changing = {"state": trial.state, "has_weights": str(trial.has_weights).lower()}
    reason = {"reason": redact(trial.reason)} if trial.reason else {}
    return (
        sweep_tags(header) | trial.environment | changing | reason | {"config": config[:_MAX_TEXT]}
    )


def params(header: Header, trial: Trial) -> list[Param]:
    arm = header.sweep.arms[trial.arm]
    values = {"model": arm.model} | arm.values(trial.point)
    return [Param(key, _text(value)[:_MAX_TEXT]) for key, value in values.items()]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def metrics(trial: Trial) -> list[Metric]:
    """Curves against images seen, and what has no curve at step 0."""
    points = [
        Metric(name, value, milliseconds(evaluation.time), evaluation.images)
        for evaluation in trial.curve
        for name, value in evaluation.metrics.items()
    ]
    curves = {point.key for point in points}
    started = milliseconds(trial.started)
    return points + [Metric(n, v, started, 0) for n, v in trial.metrics.items() if n not in curves]
