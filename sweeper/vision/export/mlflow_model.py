"""A trained model in MLflow's format: safetensors weights and source code, with nothing pickled."""

import hashlib
import json
import os
import re
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from sweeper.tracking import mlflow_client as tracking

# First, because it turns off MLflow's telemetry, which is decided as MLflow is imported.
from sweeper.vision.problem import problem_of

# isort: split
import mlflow
import numpy as np
from mlflow.entities import LoggedModel, LoggedModelOutput, Metric, Param, Run
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from sweeper.errors import SweeperError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trained_code import as_it_trained
from sweeper.record.trials import WEIGHTS, Trial
from sweeper.spec.space import Space
from sweeper.user_code.provenance import PresentCode
from sweeper.vision.export import predictor
from sweeper.vision.spec import split_training
from sweeper.vision.task import Task
from sweeper.vision.training.weights import load_apart

_USER_CODE = ("__init__", "importing", "isolation", "keywords", "stored_modules", "tracebacks")
_MODEL_CODE = (
    *("errors.py", "spec/__init__.py", "spec/components.py", "spec/options.py"),
    *(f"user_code/{name}.py" for name in _USER_CODE),
    *("vision/__init__.py", "vision/task.py", "vision/layers/**/*.py", "vision/models/**/*.py"),
    *("vision/export/__init__.py", "vision/export/predictor.py"),
)
_REQUIREMENTS = ("numpy", "pydantic", "safetensors", "torch", "torchvision")
# On PyPI the first is a stranger's, and the second is free for anyone to take.
_NEVER_REQUIRED = {"sweeper", "robustness-sweeper"}
_REGISTERED_AS = "sweeper.registered_as"
_EXPORTS = "Sweeper exports"
"""The experiment for models on a registry's own server. No sweep can have this name."""


def save_model(snapshot: Snapshot, trial: Trial, path: Path, as_trained: bool) -> None:
    """The caller has checked that the arm's module may be imported."""
    sweep, space = snapshot.sweep, snapshot.sweep.contestants[trial.contestant]
    weights = snapshot.read(trial, WEIGHTS)
    # Better to learn now than at serving time that the code no longer fits the weights.
    load_apart(as_it_trained(snapshot, [trial], True, as_trained), trial, weights)
    sources, packages = _users_code(snapshot, trial, space)
    options = split_training(space.values(trial.point))[0]
    # With the seed, for what a model draws as it is built and does not save.
    recipe = {
        "model": space.target,
        "options": options,
        "task": asdict(problem_of(sweep).task),
        "seed": trial.seed,
        "sources": list(sources),
    }
    origin = {"sweep": sweep.name, "trial": trial.key, "training_set": sweep.training_set}
    with TemporaryDirectory() as temporary:
        data, code = Path(temporary, "model"), Path(temporary, "code")
        data.mkdir()
        (data / predictor.WEIGHTS).write_bytes(weights)
        (data / predictor.RECIPE).write_text(json.dumps(recipe, indent=2), encoding="utf-8")
        package = _copy_model_code(code)
        for file, source in sources.items():
            (code / file).parent.mkdir(parents=True, exist_ok=True)
            (code / file).write_bytes(source)
        needed = packages | {name: metadata.version(name) for name in _REQUIREMENTS}
        mlflow.pyfunc.save_model(
            path,
            loader_module=f"{package}.vision.export.predictor",
            data_path=data,
            code_paths=[str(each) for each in code.iterdir()],
            mlflow_model=Model(signature=_signature(problem_of(sweep).task), metadata=origin),
            pip_requirements=_pinned(needed),
            # Or MLflow would copy the current folder's uv project, which may name Sweeper.
            uv_project_path=temporary,
        )


def register_model(snapshot: Snapshot, trial: Trial, path: Path, name: str) -> str:
    """Log the saved model as an output of the trial's run, and return its `models:/` URI.

    Every step first looks for what an earlier attempt left, so it may be run again.
    """
    uri = snapshot.tracking_uri
    assert uri
    registry = os.environ.get("MLFLOW_REGISTRY_URI") or uri
    with tracking.reaching(uri):
        client = tracking.connect(uri)
        run = client.get_run(snapshot.run_ids[trial.key])
        if run.info.lifecycle_stage == "deleted":
            raise SweeperError(
                f"The run {trial.key} was deleted in MLflow. "
                f"`sweeper sync {snapshot.sweep.name}` restores it."
            )
        model = _log_model(client, run, path, name)
    with tracking.reaching(registry):
        if registry != uri and tracking.is_server(registry):
            # A server registers only what one of its own runs holds.
            uri, client = registry, tracking.connect(registry)
            run = _copy_run(client, run, f"{snapshot.sweep.name}/{trial.key}")
            model = _log_model(client, run, path, name)
        elif tracking.is_database(registry):
            tracking.connect(registry)
        client = mlflow.MlflowClient(uri, registry_uri=registry)
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name)
        version = _version_of(client, name, model, run)
        if registry == uri:  # A server links the two by itself, but a database does not.
            link = json.dumps([{"name": name, "version": version}])
            client.set_logged_model_tags(model.model_id, {MLFLOW_MODEL_VERSIONS: link})
    return f"models:/{name}/{version}"


def holds_weights_of(snapshot: Snapshot, trial: Trial, path: Path) -> bool:
    file = path / "data" / "model" / predictor.WEIGHTS
    return file.is_file() and file.read_bytes() == snapshot.read(trial, WEIGHTS)


def _version_of(client: mlflow.MlflowClient, name: str, model: LoggedModel, run: Run) -> str:
    def versions() -> list[str]:
        found = tracking.all_pages(client.search_model_versions, f"name = '{name}'")
        return [each.version for each in found if each.source == model.artifact_location]

    if earlier := versions():
        return earlier[0]
    source, run_id = model.artifact_location, run.info.run_id
    version = client.create_model_version(name, source, run_id, model_id=model.model_id).version
    for twin in set(versions()) - {version}:  # A request whose answer was lost is sent again.
        client.delete_model_version(name, twin)
    return version


def _digest(path: Path) -> str:
    """Of a saved model. `MLmodel` is left out, since it has the time and a random id."""
    files = sorted(file for file in path.rglob("*") if file.is_file())
    listed = [
        (str(file.relative_to(path)), hashlib.sha256(file.read_bytes()).hexdigest())
        for file in files
        if file.name != "MLmodel" and "__pycache__" not in file.parts
    ]
    return hashlib.sha256(json.dumps(listed).encode()).hexdigest()[:16]


def _log_model(client: mlflow.MlflowClient, run: Run, path: Path, name: str) -> LoggedModel:
    """The experiment's Models tab then lists it, with the run's options and last scores."""
    info, label = run.info, name.replace(".", "_")  # only the registry allows dots
    tags = {tracking.DIGEST: _digest(path), _REGISTERED_AS: name}

    def attempts() -> list[LoggedModel]:
        found = tracking.all_pages(client.search_logged_models, [info.experiment_id])
        ours = (each for each in found if each.tags.get(_REGISTERED_AS) == name)
        return sorted(
            (each for each in ours if each.source_run_id == info.run_id),
            key=lambda each: each.status != "READY",
        )

    same = (each for each in attempts() if tags.items() <= each.tags.items())
    model = next(same, None) or client.create_logged_model(
        info.experiment_id, label, info.run_id, tags, run.data.params
    )
    for other in attempts():
        if other.status != "READY" and other.model_id != model.model_id:
            client.delete_logged_model(other.model_id)
    if model.status == "READY":
        return model
    client.log_model_artifacts(model.model_id, str(path))
    outputs = run.outputs.model_outputs if run.outputs else []
    if model.model_id not in [each.model_id for each in outputs]:
        client.log_outputs(info.run_id, [LoggedModelOutput(model.model_id, step=0)])
    # The very points that the run has, so that its curves gain none.
    points = run.data.to_proto().metrics
    scores = [Metric(p.key, p.value, p.timestamp, p.step, model.model_id) for p in points]
    client.log_batch(info.run_id, scores)
    return client.finalize_logged_model(model.model_id, "READY")


def _copy_run(client: mlflow.MlflowClient, run: Run, name: str) -> Run:
    """With its options, last scores and data, and the id of the original."""
    found = client.get_experiment_by_name(_EXPORTS)
    experiment_id = (
        found.experiment_id
        if found
        else client.create_experiment(_EXPORTS, tags=tracking.NOT_GENAI)
    )
    tags = {"copy_of": run.info.run_id}
    earlier = client.search_runs([experiment_id], f"tags.copy_of = '{run.info.run_id}'")
    copy = (
        earlier[0] if earlier else client.create_run(experiment_id, run.info.start_time, tags, name)
    )
    run_id = copy.info.run_id
    data = run.data.to_proto()
    scores, params = map(Metric.from_proto, data.metrics), map(Param.from_proto, data.params)
    client.log_batch(run_id, list(scores), list(params))
    client.log_inputs(run_id, run.inputs.dataset_inputs if run.inputs else [])
    client.set_terminated(run_id, end_time=run.info.end_time)
    return client.get_run(run_id)


def _signature(task: Task) -> ModelSignature:
    shapes = (-1, task.channels, task.image_size, task.image_size), (-1, task.classes)
    images, scores = (Schema([TensorSpec(np.dtype("float32"), shape)]) for shape in shapes)
    return ModelSignature(images, scores)


def _copy_model_code(folder: Path) -> str:
    """Under a name of its own, so that it neither needs nor shadows an installed Sweeper."""
    root = Path(__file__).parents[2]
    paths = sorted(path for pattern in _MODEL_CODE for path in root.glob(pattern))
    sources = {path.relative_to(root): path.read_text(encoding="utf-8") for path in paths}
    package = f"sweeper_model_{hashlib.sha256(''.join(sources.values()).encode()).hexdigest()[:8]}"
    for name, source in {Path("__init__.py"): "", **sources}.items():
        copy = folder / package / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(re.sub(r"\bfrom sweeper\b", f"from {package}", source), encoding="utf-8")
    return package


def _users_code(
    snapshot: Snapshot, trial: Trial, space: Space
) -> tuple[dict[str, bytes], dict[str, str]]:
    """The modules of the user's model as they trained, and the installed packages that it needs."""
    if not space.is_users_own:
        return {}, {}
    if code := snapshot.header.code_of(trial, space.target):
        sources, packages = snapshot.sources(code, [space.target]), code.packages
    else:
        present = PresentCode([space.target])
        sources = {file: present.files[file] for file in present.imports[space.target]}
        packages = present.packages()
    if not sources:
        names = metadata.packages_distributions().get(re.split(r"[.:]", space.target)[0], [])
        packages = {name: metadata.version(name) for name in names} | packages
    return sources, packages


def _pinned(versions: dict[str, str]) -> list[str]:
    """Without a local label such as `+cpu`, which PyPI doesn't have."""
    names = sorted(versions.keys() - _NEVER_REQUIRED)
    return [f"{name}=={versions[name].partition('+')[0]}" for name in names]
