"""A model's weights as bytes, and back."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.record.trials import Trial
from sweeper.spec.sweep import Sweep
from sweeper.user_code.isolation import forked_generators, kept_apart
from sweeper.vision.models import registry
from sweeper.vision.models.costs import lacking_memory
from sweeper.vision.models.model import Model
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import split_training


def build(sweep: Sweep, trial: Trial) -> Model:
    """The trial's model before training. The caller's random state is left as it was."""
    space = sweep.contestants[trial.contestant]
    if complaint := lacking_memory(trial.metrics.get("cost/params", 0)):
        raise MemoryError(complaint)
    with forked_generators(trial.seed):
        return registry.build(
            space.target, split_training(space.values(trial.point))[0], problem_of(sweep).task
        )


def serialise(tensors: Mapping[str, Tensor]) -> bytes:
    # Copied, because safetensors refuses the tied weights that a user's model may have.
    plain = {"device": "cpu", "memory_format": torch.contiguous_format, "copy": True}
    return safetensors.torch.save({name: t.detach().to(**plain) for name, t in tensors.items()})  # type: ignore[call-overload]


def load_apart(sweep: Sweep, trial: Trial, weights: bytes) -> Model:
    """For the user's own process, which a switch that the constructor sets must not reach."""
    with kept_apart():
        return load_model(sweep, trial, weights)


def load_model(sweep: Sweep, trial: Trial, weights: bytes) -> Model:
    """On the CPU, in eval mode."""
    model = build(sweep, trial)
    try:
        model.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        name, misfit = (
            sweep.contestants[trial.contestant].target,
            " ".join(str(error).partition("\n")[2].split()),
        )
        raise InputError(
            f"{name} is not the network that {trial.key} trained. Restore its file and its "
            f"packages. {misfit:.300}"
        ) from None
    return model.eval()
