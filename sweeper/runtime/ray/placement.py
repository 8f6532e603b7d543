"""Runs Ray Tune, with hooks that hand each of its decisions to the dispatcher."""

import shutil
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from sweeper.runtime.ray.dispatcher import Dispatcher
from sweeper.runtime.ray.worker import Worker
from sweeper.tracking.environment import environment

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}


def run_on_ray(dispatcher: Dispatcher, scratch: Path, tidy: bool) -> None:
    """Run until the dispatcher is done, and raise the error that it met, if any.

    `tidy` has Tune stop its actors, which is slow and needless if Ray is about to be left.
    """
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with environment(_TUNE_SETTINGS):
            _tuner(dispatcher, scratch, _Leave if tidy else _LeaveAtOnce).fit()
    except (_Leave, _LeaveAtOnce):
        dispatcher.close()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if dispatcher.error:
        raise dispatcher.error


def _tuner(dispatcher: Dispatcher, scratch: Path, leave: type[BaseException]) -> tune.Tuner:
    return tune.Tuner(
        Worker,
        param_space=dispatcher.config,
        tune_config=tune.TuneConfig(
            search_alg=_TuneSearcher(dispatcher),
            scheduler=_TuneScheduler(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: "trial",
        ),
        run_config=tune.RunConfig(
            name=scratch.name,
            storage_path=str(scratch.parent),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=[_TuneCallback(dispatcher, leave)],
            verbose=0,
        ),
    )


class _Leave(Exception):
    """Ends Tune's loop without its closing snapshot of every trial, which nothing would read."""


class _LeaveAtOnce(BaseException):
    """The same, past Tune's clean-up too."""


class _TuneSearcher(Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return self._dispatcher.config if self._dispatcher.open_slot(trial_id) else None

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """The scheduler has seen every result."""

    def save(self, checkpoint_path: str) -> None:
        """The workspace is the record."""
        Path(checkpoint_path).touch()


class _TuneScheduler(FIFOScheduler):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._dispatcher.added(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        return self._dispatcher.newest_pending()

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict) -> str:
        goes_on = self._dispatcher.goes_on(trial, result)
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._dispatcher.died(trial)


class _TuneCallback(tune.Callback):
    def __init__(self, dispatcher: Dispatcher, leave: type[BaseException]) -> None:
        self._dispatcher, self._leave = dispatcher, leave

    def on_trial_start(self, iteration: int, trials: list, trial: TuneTrial, **info: Any) -> None:
        self._dispatcher.started(trial)

    def on_step_begin(self, iteration: int, trials: list, **info: Any) -> None:
        if self._dispatcher.is_done():
            raise self._leave
