"""Everything that a trial asks of the user's code: training, checkpoints, scoring and loading."""

from collections.abc import Iterator

import safetensors.torch
import torch

from sweeper.errors import InputError
from sweeper.models.own.adapter import CustomModel
from sweeper.models.own.blueprint import sample_images
from sweeper.models.priors.wrapper import without_priors
from sweeper.own_code import describe_error, is_reference
from sweeper.spec import wording
from sweeper.spec.sweep import Sweep
from sweeper.trial.rehearsal.stage import Staged, scores_of, some_configs, some_values
from sweeper.trial.weights import serialise

_MOST_CONFIGS = 8


def rehearse_trials(sweep: Sweep) -> tuple[list[str], list[str]]:
    """Notes on how the models are read, and warnings of configs that would fail.

    Raises InputError for an arm in which every config that was tried fails.
    """
    notes: dict[str, None] = {}
    warnings = []
    for name in sweep.arm_names:
        failures, searched = [], sweep.unexpanded(name).searched
        configs = _spread(sweep, name)
        for config in configs:
            try:
                notes |= dict.fromkeys(f"{name}: {note}" for note in list(_rehearse(config)))
            except (Exception, SystemExit) as error:
                failures.append((config, describe_error(error)))
        if failures and len(failures) == len(configs):
            raise InputError(
                f"arms.{name}: every trial would fail with {failures[0][1]}. "
                "To look into it, use `sweeper run --debug`."
            )
        for config, reason in failures[:1]:
            settings = wording.settings({key: config.values[key] for key in searched})
            warnings.append(
                f"{name}: {len(failures)} of {len(configs)} configs failed a short rehearsal, so "
                f"it would be tuned less than its rivals. With {settings}, it raised {reason}."
            )
    return list(notes), warnings


def _spread(sweep: Sweep, name: str) -> list[Staged]:
    """One config and its neighbours, where the arm has code of the user's."""
    arm = sweep.unexpanded(name)
    changes = [(key, value) for key, axis in arm.searched.items() for value in some_values(axis)]
    values = [arm.model, *arm.fixed.values(), *(value for _, value in changes)]
    if not any(is_reference(value) or isinstance(value, dict) for value in values):
        return []
    for base in some_configs(sweep, name, most=1):
        neighbours = [
            base.with_value(key, value)
            for key, value in changes
            if value != base.values[key] and key not in ("training.lr", "training.epochs")
        ]
        return [base, *(each for each in neighbours[: _MOST_CONFIGS - 1] if each.costs())]
    return []


def _rehearse(config: Staged) -> Iterator[str]:
    with config.built() as model:
        learner = config.learner(model)
        # An epoch's last batch has a size of its own.
        smallest = min(2, config.training.batch_size)
        for count in (smallest, smallest + 1) if config.training.epochs else ():
            learner.step(config.batch(count))
        learner.restore(safetensors.torch.load(serialise(learner.state())))
        own = without_priors(model)
        returns_several = (
            isinstance(own, CustomModel)
            and config.training.epochs
            and isinstance(own.module(sample_images(own.task, 2)), tuple | list)
        )
        for count in (3, 1):
            shape = list(scores_of(learner.scored_model, config.images(count)).shape)
            if shape != [count, config.sweep.task.classes]:
                raise ValueError(f"it gave scores {shape} for {wording.counted(count, 'image')}")
        weights = serialise(learner.scored_model.state_dict())
    with config.built() as loaded, torch.no_grad():
        loaded.load_state_dict(safetensors.torch.load(weights))
    if returns_several:
        yield (
            f"{config.model} returns several outputs in training. Unless training.loss reads "
            "the others, only the first is trained on."
        )
    if isinstance(own, CustomModel) and own.scores_are == "probabilities":
        yield f"{config.model} returns probabilities, so the loss takes their logarithms as logits."
