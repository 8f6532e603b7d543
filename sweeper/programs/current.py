"""The running trial, as a program sees it. It needs only the standard library, to be quick."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from sweeper.errors import SweeperError

TRIAL = "SWEEPER_TRIAL"
"""The variable that describes a trial to its program, and to whatever that starts."""


class Stopped(BaseException):
    """The trial was pruned. Not an Exception, so that the program's own handlers let it through."""


class CurrentTrial:
    """Outside a sweep it is false, has the seed 0 and no config, and records nothing."""

    def __init__(self, details: Mapping[str, Any]) -> None:
        self.seed: int = details.get("seed", 0)
        self.config: dict[str, Any] = details.get("config", {})
        """The arm's options, with this trial's values."""
        self.details = details
        self.answerer: Callable[..., Any] | None = None
        """Stands in for the worker, when the trial is debugged in the user's process."""

    def __bool__(self) -> bool:
        return bool(self.details)

    @cached_property
    def folder(self) -> Path:
        """Empty at first, and there again if the trial resumes. Outside a sweep, a new one."""
        if self:
            return Path(self.details["folder"])
        import tempfile

        return Path(tempfile.mkdtemp(prefix="sweeper-"))

    def log(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """One point of the curves. Without a `step`, each metric's reports count from 1."""
        numbers = {str(name): as_number(name, value) for name, value in metrics.items()}
        if self and _is_rank_zero():
            self.ask("log", numbers, None if step is None else int(step))

    def dataset(self, split: str) -> Any:
        """The sweep's `train` or `val` images and labels, as a torch `Dataset`."""
        if split not in ("train", "val"):
            raise SweeperError(
                f"trial.dataset({split!r}): a trial gets 'train' or 'val'. Sweeper scores the "
                "winners on test images itself."
            )
        if not self:
            raise SweeperError("trial.dataset needs a running sweep. Test for one with `if trial`.")
        from sweeper.programs import images

        return images.dataset(self, split)

    def score(self, model: Any, step: int | None = None) -> dict[str, float]:
        """Scores a module on the sweep's sets and logs that. Returns the validation figures."""
        if not (self and _is_rank_zero()):
            return {}
        from sweeper.programs import images

        metrics, files = images.score(self, model)
        self.ask("scored", metrics, None if step is None else int(step), files)
        return {name: value for name, value in metrics.items() if name.startswith("val/")}

    def ask(self, request: str, *arguments: Any) -> Any:
        """For Sweeper's own use: returns once the worker has dealt with the request."""
        if self.answerer:
            return self.answerer(request, *arguments)
        from multiprocessing.connection import Client

        with Client(self.details["address"], "AF_UNIX") as worker:
            worker.send((request, *arguments))
            answer = worker.recv()
        if isinstance(answer, BaseException):
            raise answer
        return answer


def current() -> CurrentTrial:
    """The trial that this process runs, if it runs one."""
    return _described(os.environ.get(TRIAL, "{}"))


@lru_cache(maxsize=1)
def _described(details: str) -> CurrentTrial:
    return CurrentTrial(json.loads(details))


def as_number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise SweeperError(
            f"The metric {name!r} should be one number; got {value!r:.80}."
        ) from None


def _is_rank_zero() -> bool:
    """Of a program that runs in several processes, which would each report the same."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK"))
