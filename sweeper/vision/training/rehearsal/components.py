"""Ways in which the user's loss, optimiser or transform spoils a contest without any error."""

from collections.abc import Iterator

import safetensors.torch
import torch

from sweeper.spec.space import Range, Space
from sweeper.spec.sweep import Sweep
from sweeper.user_code import is_reference
from sweeper.user_code.isolation import forked_generators, seed_generators
from sweeper.vision.models.own.builder import shake
from sweeper.vision.spec import COMPONENTS
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.rehearsal.stage import SEED, Staged, some_configs, some_values
from sweeper.vision.training.transforming import BatchTransform
from sweeper.vision.training.weights import serialise

_EPOCHS, _STEPS, _BATCH, _TRANSFORMED_IMAGES = 2, 2, 4, 128


def doubtful_parts(sweep: Sweep, name: str) -> list[str]:
    """One config for each set of the user's parts that the arm may train with."""
    found: dict[str, None] = {}
    seen = set()
    for contestant in sweep.contestants_of(name):
        space = sweep.contestants[contestant]
        if not any(is_reference(part) for _, part in space.components):
            continue
        [base] = some_configs(sweep, contestant, most=1)
        around = space.model_copy(update={"searched": sweep.varied.get(name, {}) | space.searched})
        keys = list(COMPONENTS)
        chosen = [
            base.with_value(k, v) for k in keys if k in space.searched for v in space.listed(k)
        ]
        for config in (base, *chosen):
            if (parts := tuple(config.values[key] for key in keys)) not in seen:
                seen.add(parts)
                found |= dict.fromkeys(_habits_of(around, config))
    return list(found)


def _habits_of(space: Space, config: Staged) -> Iterator[str]:
    """`arm` has the values that are searched or varied around `config`."""
    own = {key: name for key in COMPONENTS if is_reference(name := config.values[key])}
    if not own or not config.training.epochs:
        return
    if _trained(config) != _trained(config, resumed=True):
        yield (
            f"with {', '.join(own.values())}, a resumed trial would not end as one that ran "
            "straight. Draw from torch, np.random or random, which Sweeper seeds, and keep state "
            "in an attribute of the model, the loss or the optimiser, not in a global."
        )
        return
    for key, axis in space.searched.items():
        part = "training.optimizer" if key == "training.lr" else key.rpartition(".")[0]
        if part not in own:
            continue
        outcome = _transformed if part == "training.transform" else _trained
        if len({outcome(config.with_value(key, value)) for value in some_values(axis)}) == 1:
            yield (
                f"{key} changed nothing in a short rehearsal. Check that {own[part]} uses it, or "
                "take it out of the search."
            )
        elif isinstance(axis, Range) and axis.whole and (axis.min, axis.max) == (0, 1):
            yield (
                f"{key} takes only the values 0 and 1. For the numbers between, write `min: 0.0`; "
                "otherwise write [0, 1]."
            )


def _trained(config: Staged, resumed: bool = False) -> bytes:
    options, state = config.training.model_copy(update={"epochs": _EPOCHS}), None
    stretches = [[epoch] for epoch in range(_EPOCHS)] if resumed else [list(range(_EPOCHS))]
    for epochs in stretches:
        with config.built() as model:
            shake(model, 0.02)
            learner = Learner(model, options, _STEPS, torch.device("cpu"))
            if state:
                learner.restore(safetensors.torch.load(state))
            for epoch in epochs:
                seed_generators(epoch, cuda=False)
                for _ in range(_STEPS):
                    learner.step(config.batch(_BATCH))
            state = serialise(learner.state())
    return serialise(model.state_dict())


def _transformed(config: Staged) -> bytes:
    with forked_generators(SEED):
        batch = BatchTransform(config.training.transform)(config.batch(_TRANSFORMED_IMAGES))
    return batch.images.numpy().tobytes()
