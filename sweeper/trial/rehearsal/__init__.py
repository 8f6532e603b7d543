"""Trying the user's code on a few made-up images, before any trial is spent on it."""

from contextlib import suppress
from functools import partial

from sweeper.own_code import is_reference
from sweeper.spec.sweep import Sweep
from sweeper.trial.rehearsal.habits import habits
from sweeper.trial.rehearsal.idle_keywords import doubtful_keywords
from sweeper.trial.rehearsal.part_habits import doubtful_parts
from sweeper.trial.rehearsal.stage import some_configs
from sweeper.trial.rehearsal.whole_trial import rehearse_trials

__all__ = ["model_warnings", "rehearse_trials"]


def model_warnings(sweep: Sweep, unsettled: list[str] | None = None) -> list[str]:
    """What the user's code does that would spoil the contest without ever raising an error.

    Given `unsettled`, no model is trained: each keyword or part that needs it is added there.
    """
    warnings = []
    for name in sweep.arm_names:
        arm = sweep.unexpanded(name)
        if arm.is_users_own and (configs := some_configs(sweep, name)):
            for check in (habits, partial(doubtful_keywords, unsettled=unsettled)):
                try:
                    warnings += [f"{name}: {warning}" for warning in check(arm, configs)]
                except (Exception, SystemExit):  # `check` and the trials report such an error.
                    continue
        if unsettled is not None:
            unsettled += [part for _, part in arm.parts if is_reference(part)]
            continue
        with suppress(Exception, SystemExit):
            warnings += [f"{name}: {warning}" for warning in doubtful_parts(sweep, name)]
    return warnings
