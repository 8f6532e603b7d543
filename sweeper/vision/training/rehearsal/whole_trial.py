"""Everything that a trial asks of the user's code: training, checkpoints, scoring and loading."""

from collections.abc import Iterator

import safetensors.torch
import torch

from sweeper.errors import InputError
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.user_code import describe_error, is_reference
from sweeper.vision.models.own.adapter import CustomModel
from sweeper.vision.models.own.builder import sample_images
from sweeper.vision.models.with_priors import without_priors
from sweeper.vision.problem import problem_of
from sweeper.vision.training.rehearsal.stage import Staged, scores_of, some_values, spread
from sweeper.vision.training.weights import serialise


def rehearse_trials(sweep: Sweep) -> tuple[list[str], list[str]]:
    """Notes on how the models are read, and warnings of configs that would fail.

    Raises InputError for an arm in which every config that was tried fails.
    """
    notes: dict[str, None] = {}
    warnings = []
    for name in sweep.arm_names:
        failures, searched = [], sweep.arm(name).searched
        configs = spread(sweep, name) if _has_users_code(sweep, name) else []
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


def _has_users_code(sweep: Sweep, name: str) -> bool:
    space = sweep.arm(name)
    searched = (value for axis in space.searched.values() for value in some_values(axis))
    values = [space.target, *space.fixed.values(), *searched]
    return any(is_reference(value) or isinstance(value, dict) for value in values)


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
        with learner.scoring([config.batch(2)]):
            for count in (3, 1):
                shape = list(scores_of(model, config.images(count)).shape)
                if shape != [count, problem_of(config.sweep).task.classes]:
                    images = wording.counted(count, "image")
                    raise ValueError(f"it gave scores {shape} for {images}")
            weights = serialise(model.state_dict())
    with config.built() as loaded, torch.no_grad():
        loaded.load_state_dict(safetensors.torch.load(weights))
    if returns_several:
        yield (
            f"{config.model} returns several outputs in training. Unless training.loss reads "
            "the others, only the first is trained on."
        )
    if isinstance(own, CustomModel) and own.scores_are == "probabilities":
        yield f"{config.model} returns probabilities, so the loss takes their logarithms as logits."
