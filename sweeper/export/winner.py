"""A sweep's winner, to take away: a spec that retrains it, an ablation around it, and its model."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from sweeper.errors import InputError, SweeperError
from sweeper.export.specs import ablation_spec, retrain_spec
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.document import to_yaml
from sweeper.spec.space import arm_of
from sweeper.user_code.importing import SESSION
from sweeper.user_code.references import check_trusted


@dataclass(frozen=True)
class Export:
    arm: str
    config_id: str
    retrain: Path
    ablation: Path
    model: Path | None
    """None for a program, and where the winner's weights were not kept."""
    registered: str | None
    """The model's `models:/` URI."""


def export(
    snapshot: Snapshot,
    trial: Trial,
    folder: Path,
    *,
    register: str | None,
    trust_code: bool,
    as_trained: bool,
) -> Export:
    """Write the trial's config and weights into `folder`. Nothing there is replaced."""
    sweep = snapshot.sweep
    if trial.has_weights:
        model_name = sweep.contestants[trial.contestant].target
        if model_name.startswith(f"{SESSION}:"):
            raise InputError(
                f"{model_name} was defined in a notebook or a script, so it has no file to export. "
                "Move it to a module and run the winner's `config` with that as its model, or "
                "save the state_dict of load_model()."
            )
        check_trusted([model_name], trust_code)
    if register is not None:
        _check_registrable(snapshot, trial, register)
    retrain, ablation = folder / "retrain.yaml", folder / "ablation.yaml"
    specs = {retrain: retrain_spec(sweep, trial), ablation: ablation_spec(sweep, trial)}
    contents = {path: to_yaml(spec).encode() for path, spec in specs.items()}
    model = folder / "model" if trial.has_weights else None
    try:
        for path in filter(Path.exists, (retrain, ablation, folder / "model")):
            # This very export may be there, from a try at registering that failed.
            if register is None or not _is_same(snapshot, trial, path, contents.get(path)):
                raise InputError(f"{path} exists already. Remove it, or export to another folder.")
        if model and not model.exists():
            _save_whole(snapshot, trial, model, as_trained)
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{folder}: can't export to here: {error.strerror}.") from None
    registered = None
    if model and register:
        from sweeper.vision.export.mlflow_model import register_model

        registered = register_model(snapshot, trial, model, register)
    return Export(arm_of(trial.contestant), trial.config_id, retrain, ablation, model, registered)


def _is_same(snapshot: Snapshot, trial: Trial, path: Path, content: bytes | None) -> bool:
    from sweeper.vision.export.mlflow_model import holds_weights_of

    return path.read_bytes() == content if content else holds_weights_of(snapshot, trial, path)


def _save_whole(snapshot: Snapshot, trial: Trial, model: Path, as_trained: bool) -> None:
    """A folder that is there can then be trusted to be complete."""
    from sweeper.vision.export.mlflow_model import save_model

    draft = model.with_name(".model-draft")
    shutil.rmtree(draft, ignore_errors=True)
    save_model(snapshot, trial, draft, as_trained)
    draft.rename(model)


def _check_registrable(snapshot: Snapshot, trial: Trial, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,127}", name):
        raise InputError(f"register: use letters, digits, '-', '_' and '.'; got {name!r:.80}.")
    if not trial.has_weights:
        raise InputError("register: the winner's weights were not kept, so there is no model.")
    if snapshot.summary_run_id is None:
        raise SweeperError(f"The sweep is not in MLflow. Run `sweeper sync {snapshot.sweep.name}`.")
