"""One trial of each arm in this process, where prints show and a debugger works."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from sweeper.errors import InputError, SweeperError
from sweeper.record.trials import Trial
from sweeper.spec.configs import Configs
from sweeper.spec.resolve import resolve
from sweeper.spec.seeds import derive_seed
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.user_code.isolation import aloud
from sweeper.user_code.tracebacks import users_frames
from sweeper.vision import data as datasets
from sweeper.vision.spec.weight_files import starting_weights
from sweeper.vision.training.loop import Training
from sweeper.vision.training.machine import has_usable_gpu
from sweeper.vision.training.rehearsal import model_warnings
from sweeper.vision.training.scoring import Diverged


def debug_sweep(
    spec: dict[str, Any], data_folder: Path | None, notify: Callable[[str], None]
) -> None:
    """Nothing is stored, and an error in the user's code is raised as it is."""
    try:
        _debug(_resolve(spec), data_folder, notify)
    except InputError as error:
        if (cause := _first_cause(error)) is error:
            raise
        notify(str(error))
    else:
        return
    raise cause


def _debug(sweep: Sweep, data_folder: Path | None, notify: Callable[[str], None]) -> None:
    on_gpu = has_usable_gpu() and sweep.resources.gpu not in (0, "none")
    device = torch.device("cuda" if on_gpu else "cpu")
    data = datasets.load(datasets.DataOptions.parse(sweep.data), data_folder).to(device)
    for warning in model_warnings(sweep, unsettled=[]):
        notify(f"Warning: {warning}")
    for contestant in sweep.contestants:
        trial = _first_trial(sweep, contestant)
        weights = starting_weights(sweep, contestant, trial.point)
        job = Training(sweep, trial, weights=weights, may_capture=False)
        notify(
            f"Training {contestant} on the {device.type}. {wording.settings(trial.point)}".strip()
        )
        try:
            for report in job.run_unguarded(data, device):
                if evaluation := report.evaluation:
                    shown = dict.fromkeys(["train/loss", sweep.objective])
                    known = {m: evaluation.metrics[m] for m in shown if m in evaluation.metrics}
                    figures = (f"{name} {wording.level(v, name)}" for name, v in known.items())
                    notify(f"{contestant} at {evaluation.percent}%: {', '.join(figures)}")
        except Diverged as error:
            raise SweeperError(f"{contestant} diverged: {error}.") from None
    notify("Every arm's trial completed. Nothing was stored.")


def _resolve(spec: dict[str, Any]) -> Sweep:
    try:
        return resolve(spec)
    except InputError as error:
        if _first_cause(error) is error:
            raise
    # The fault comes before any trial, so that is where the prints and breakpoints are wanted.
    token = aloud.set(True)
    try:
        return resolve(spec)
    finally:
        aloud.reset(token)


def _first_trial(sweep: Sweep, contestant: str) -> Trial:
    configs = Configs(sweep, contestant)
    point = next(configs.buildable())
    seed = derive_seed(sweep.search.seed, contestant, "search", 0, 0)
    return Trial(
        contestant,
        0,
        "search",
        configs.identify(point),
        point,
        0,
        seed,
        metrics=configs.costs(point),
    )


def _first_cause(error: BaseException) -> BaseException:
    """The error in the user's code that an InputError stands for, or else that error itself."""
    cause: BaseException | None = error
    while isinstance(cause, InputError):
        # Also where a message was reworded with `from None`.
        cause = cause.__cause__ or cause.__context__
    return cause if cause is not None and users_frames(cause) else error
