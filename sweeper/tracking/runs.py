"""What a trial looks like as an MLflow run."""

import hashlib
import json
import sys
from functools import cache
from importlib.metadata import version
from itertools import product
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.utils.mlflow_tags import MLFLOW_GIT_COMMIT

from sweeper.record.locations import redact
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import FOLDER, PREDICTIONS, PROBES, WEIGHTS, Trial
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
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
_MAX_TEXT, _MAX_DATASET_NAME = 5000, 500


def digest(trial: Trial) -> str:
    return hashlib.sha256(json.dumps(trial.to_json()).encode()).hexdigest()[:16]


def is_trial_file(name: str) -> bool:
    """Whether an artifact is the mirror's to remove; users may attach their own to a run."""
    return name in (WEIGHTS, PREDICTIONS, PROBES, FOLDER)


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def identity(trial: Trial) -> dict[str, str]:
    """The tags that a run is created with."""
    return {
        ROLE: "trial",
        TRIAL_KEY: trial.key,
        "arm": arm_of(trial.contestant),
        "contestant": trial.contestant,
        "search": str(trial.search),
        "stage": trial.stage,
        "config_id": trial.config_id,
        "seed": str(trial.seed),
        **({"setting": trial.setting} if trial.setting else {}),
    }


def sweep_tags(header: Header) -> dict[str, str]:
    sweep = header.sweep
    known = {"data": sweep.training_set, "data_fingerprint": header.fingerprint}
    data = {key: text for key, text in known.items() if text and sweep.data}
    return data | {key: text for each in sweep.trainers for key, text in each.tags(sweep).items()}


def training_data(header: Header) -> DatasetInput:
    """For MLflow's Dataset column."""
    source = json.dumps({"tags": {"data_fingerprint": header.fingerprint}})
    name, digest = header.sweep.training_set[:_MAX_DATASET_NAME], header.fingerprint[:8]
    context = InputTag("mlflow.data.context", "training")
    return DatasetInput(Dataset(name, digest, "code", source), [context])


def winner_marks(snapshot: Snapshot) -> dict[str, str]:
    """The part that each trial of a winning config plays, by the trial's key."""
    marks: dict[str, str] = {}
    settings, contestants = snapshot.by_setting.values(), snapshot.sweep.contestants
    for within, name in product(settings, contestants):
        winners = within.winners(name)
        for other in within.all_winners(name):
            marks |= {t.key: "other_objective" for t in (*other.search, *other.confirmations)}
        for winner in winners:
            marks |= {trial.key: "repeat" for trial in winner.search}
            marks |= {trial.key: "confirmation" for trial in winner.confirmations}
        marks |= {winner.shown.key: "best" for winner in winners[:1]}
    return marks


@cache
def library_versions() -> dict[str, str]:
    return {f"version.{name}": version(name) for name in ("ray", "optuna", "mlflow")}


def tags(header: Header, trial: Trial) -> dict[str, str]:
    config = json.dumps(header.sweep.contestants[trial.contestant].body(trial.point))
    changing = {"state": trial.state, "has_weights": str(trial.has_weights).lower()}
    reason = {"reason": redact(trial.reason)} if trial.reason else {}
    changing |= code_tags(header, trial.code, trial.replaced)
    return (
        sweep_tags(header) | trial.environment | changing | reason | {"config": config[:_MAX_TEXT]}
    )


def code_tags(header: Header, code_id: str, replaced: bool) -> dict[str, str]:
    tags = {"replaced": str(replaced).lower()}
    if code := header.code.get(code_id):
        tags["code"] = code_id
        tags |= {MLFLOW_GIT_COMMIT: code.commit} if code.commit else {}
    return tags


def params(header: Header, trial: Trial) -> list[Param]:
    space = header.sweep.contestants[trial.contestant]
    values = {space.kind: space.target} | space.values(trial.point)
    return [Param(key, _text(value)[:_MAX_TEXT]) for key, value in values.items()]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def open_options(sweep: Sweep) -> list[str]:
    """Those that any arm varies or searches."""
    varied = (key for options in sweep.varied.values() for key in options)
    searched = (key for space in sweep.contestants.values() for key in space.searched)
    return list(dict.fromkeys([*varied, *searched]))


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def option_metric(key: str) -> str:
    """MLflow sorts and filters params as text, so an option that is a number is a metric too."""
    return f"option/{key}"


def metrics(header: Header, trial: Trial) -> list[Metric]:
    """Curves against their steps, and what has no curve at step 0."""
    points = [
        Metric(name, value, milliseconds(evaluation.time), evaluation.step)
        for evaluation in trial.curve
        for name, value in evaluation.metrics.items()
    ]
    curves = {point.key for point in points}
    started = milliseconds(trial.started)
    values = header.sweep.contestants[trial.contestant].values(trial.point)
    numbers = {key: values[key] for key in open_options(header.sweep) if is_number(values.get(key))}
    single = {option_metric(key): float(value) for key, value in numbers.items()} | trial.metrics
    return points + [Metric(n, v, started, 0) for n, v in single.items() if n not in curves]
