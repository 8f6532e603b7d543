"""Torch's schedulers of learning rates as components, and the user's own."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sweeper.errors import InputError
from sweeper.spec.components import component_of
from sweeper.spec.metrics import Goal
from sweeper.user_code import Keywords, describe_error, import_reference

EVERY = "every"
"""Sweeper's own keyword: `step` or `epoch`."""
_PATH = "training.schedule"
_LENGTHS = ("total_steps", "num_training_steps", "T_max", "total_iters")
_SUPPLIED = ("max_lr", "epochs", "steps_per_epoch")
_COUNT_STEPS = {"total_steps", "num_training_steps", "steps_per_epoch", "step_size_up"}
"""A scheduler with such a keyword steps after each batch, unless it is told otherwise."""


class Scheduler:
    """Drives a stand-in for the optimiser, and keeps no state that a checkpoint would need.

    A resumed trial steps a new one up to where it was, so this works for any scheduler.
    """

    def __init__(
        self, written: Any, optimizer: Any, epochs: int, steps_per_epoch: int, goal: Goal | None
    ) -> None:
        name, given = component_of(written)
        maker, keywords = import_reference(name), _keywords(name)
        every = given.pop(EVERY, "step" if keywords.names & _COUNT_STEPS else "epoch")
        self._period = 1 if every == "step" else steps_per_epoch
        self._stand_in = _StandIn(
            [dict(group) for group in optimizer.param_groups], getattr(optimizer, "defaults", {})
        )
        self._at_first = [dict(group) for group in self._stand_in.param_groups]
        offered: dict[str, Any] = dict.fromkeys(_LENGTHS, epochs * steps_per_epoch // self._period)
        offered |= {"epochs": epochs, "steps_per_epoch": steps_per_epoch}
        offered |= {"max_lr": [group["lr"] for group in optimizer.param_groups]}
        offered |= {"mode": goal} if _follows_scores(maker) else {}
        arguments = {key: value for key, value in offered.items() if key in keywords.names}
        try:
            self._scheduler = maker(self._stand_in, **arguments | keywords.arguments(given))
        except Exception as error:
            raise InputError(f"{_PATH}: building {name} raised {describe_error(error)}") from error
        if not isinstance(self._scheduler, torch.optim.lr_scheduler.LRScheduler):
            got = type(self._scheduler).__name__
            raise InputError(f"{_PATH}: {name} returned a {got}, not one of torch's LRSchedulers.")
        self._takes_scores = isinstance(self._scheduler, ReduceLROnPlateau)
        if self._takes_scores and every == "step":
            raise InputError(f"{_PATH}.{EVERY}: {name} follows the score of each epoch.")
        if self._takes_scores and goal and vars(self._scheduler)["mode"] != goal:
            raise InputError(f"{_PATH}: for this objective, {name} needs `mode={goal!r}`.")
        self._calls, self._changed = 0, {"lr"}
        self._note_changes()

    def settings(self, step: int, scores: Sequence[float]) -> list[dict[str, Any]]:
        """Each group's rate at this step, and whatever else is scheduled, such as its momentum.

        `scores` are those of the epochs so far.
        """
        while self._calls < (len(scores) if self._takes_scores else step // self._period):
            self._stand_in.step()
            self._scheduler.step(*[scores[self._calls]] if self._takes_scores else ())
            self._calls += 1
            self._note_changes()
        groups = self._stand_in.param_groups
        return [{key: group[key] for key in self._changed & group.keys()} for group in groups]

    def _note_changes(self) -> None:
        for first, group in zip(self._at_first, self._stand_in.param_groups, strict=True):
            self._changed |= {key for key in first if group[key] is not first[key]}


class _StandIn(torch.optim.Optimizer):
    def step(self, closure: Any = None) -> Any:
        pass


def check_scheduler(name: str, written: Mapping[str, Any], path: str) -> dict[str, Any]:
    given = dict(written)
    every = {EVERY: given.pop(EVERY)} if EVERY in given else {}
    if every and every[EVERY] not in ("step", "epoch"):
        raise InputError(f"{path}.{EVERY}: should be step or epoch; got {every[EVERY]!r:.80}.")
    if "max_lr" in given:
        raise InputError(f"{path}.max_lr: write this as `training.lr`.")
    keywords = _keywords(name)
    lengths = {key: 1 for key in _LENGTHS if key in keywords.names}
    typed = keywords.check(lengths | given, path)
    typed = {key: typed[key] for key in given} | every
    # A function may pick among a real model's groups, so only a class is tried here.
    if inspect.isclass(import_reference(name)):
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.1, momentum=0.9)
        Scheduler({"use": name, **typed}, optimizer, 100, 100, "max")
    return typed


def cycles_momentum(name: str, given: Mapping[str, Any]) -> bool:
    return bool((_keywords(name).defaults | dict(given)).get("cycle_momentum"))


def _keywords(name: str) -> Keywords:
    maker = import_reference(name)
    return Keywords(maker, positional=1, supplied=(*_SUPPLIED, *["mode"] * _follows_scores(maker)))


def _follows_scores(maker: Any) -> bool:
    return inspect.isclass(maker) and issubclass(maker, ReduceLROnPlateau)
