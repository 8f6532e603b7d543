"""One trial of each arm in this process, where prints show and a debugger works."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeper.errors import Diverged, InputError, SweeperError
from sweeper.record.trials import Trial
from sweeper.runtime.resuming import load_inputs
from sweeper.spec.configs import Configs
from sweeper.spec.resolve import resolve
from sweeper.spec.seeds import derive_seed
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.trainer import Assignment, Host
from sweeper.user_code.isolation import aloud
from sweeper.user_code.tracebacks import users_frames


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
    if sweep.settings:
        sweep = sweep.within(next(iter(sweep.settings)))
        notify(f"This tries the first setting only: {sweep.setting}.")
    gpu, data = sweep.resources.gpu, load_inputs(sweep, None, data_folder).data
    gpus = 0 if gpu == "none" else 1 if gpu == "auto" else float(gpu)
    host = Host(sweep.resources.cpu, gpus, data, is_debugged=True)
    for trainer in sweep.trainers:
        for warning in trainer.rehearse(sweep, sweep.arm_names, thorough=False).warnings:
            notify(f"Warning: {warning}")
    for contestant, space in sweep.contestants.items():
        trial = _first_trial(sweep, contestant)
        job = Assignment(sweep, trial, files=space.trainer.attachments(sweep, trial))
        notify(f"Training {contestant}. {wording.settings(trial.point)}".strip())
        try:
            for report in job.reports(host):
                if evaluation := report.evaluation:
                    shown = dict.fromkeys(["train/loss", sweep.objective])
                    known = {m: evaluation.metrics[m] for m in shown if m in evaluation.metrics}
                    figures = (
                        f"{name} {wording.level(v, sweep.metric(name))}"
                        for name, v in known.items()
                    )
                    if known:
                        notify(f"{contestant} at {evaluation.place}: {', '.join(figures)}")
                if report.state in ("failed", "diverged"):
                    raise SweeperError(f"{contestant} {report.state}: {report.reason}")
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
