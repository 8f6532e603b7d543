"""Trying the user's code on a few made-up images, before any trial is spent on it."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from sweeper.errors import InputError
from sweeper.spec.sweep import Sweep
from sweeper.user_code import is_reference
from sweeper.vision.spec.shipped_losses import shipped_loss
from sweeper.vision.training.rehearsal.components import doubtful_parts
from sweeper.vision.training.rehearsal.idle_keywords import doubtful_keywords
from sweeper.vision.training.rehearsal.models import habits
from sweeper.vision.training.rehearsal.stage import Staged, some_configs, spread
from sweeper.vision.training.rehearsal.whole_trial import rehearse_trials

__all__ = ["model_warnings", "refuse_spoilt_arms", "rehearse_trials"]


def refuse_spoilt_arms(sweep: Sweep, begun: Collection[str] = ()) -> None:
    """Raises InputError for an arm whose results would be wrong without any error. Trains nothing.

    Arms that have `begun` go on as they began, with their warnings.
    """
    for name in (name for name in sweep.arm_names if name not in begun):
        for reason in _reasons_to_refuse(sweep, name):
            raise InputError(f"arms.{name}: {reason}")


def _reasons_to_refuse(sweep: Sweep, name: str) -> Iterator[str]:
    space = sweep.arm(name)
    with suppress(Exception, SystemExit):  # `check` and the trials report such an error.
        if space.is_users_own:
            found = habits(space, some_configs(sweep, name))
            yield from (habit.text for habit in found if habit.is_refused)
    for config in spread(sweep, name) if ("loss", "adversarial") in space.components else ():
        with suppress(Exception, SystemExit):
            yield from _misfits_of_loss(config)


def _misfits_of_loss(config: Staged) -> list[str]:
    loss = shipped_loss(config.training.loss)
    with config.built() as model:
        try:
            if loss and config.training.epochs:
                loss.check(model)
        except InputError as error:
            return [str(error)]
    return []


def model_warnings(sweep: Sweep, unsettled: list[str] | None = None) -> list[str]:
    """What the user's code does that would spoil the contest without ever raising an error.

    Given `unsettled`, no model is trained: each keyword or part that needs it is added there.
    """
    warnings = []
    for name in sweep.arm_names:
        space = sweep.arm(name)
        if space.is_users_own and (configs := some_configs(sweep, name)):
            with suppress(Exception, SystemExit):
                warnings += [f"{name}: {habit.text}" for habit in habits(space, configs)]
            with suppress(Exception, SystemExit):
                warnings += [f"{name}: {w}" for w in doubtful_keywords(space, configs, unsettled)]
        if unsettled is not None:
            unsettled += [part for _, part in space.components if is_reference(part)]
            continue
        with suppress(Exception, SystemExit):
            warnings += [f"{name}: {warning}" for warning in doubtful_parts(sweep, name)]
    return warnings
