"""A model's weights as bytes, and back."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.models import registry
from sweeper.models.costs import lacking_memory
from sweeper.models.model import Model
from sweeper.own_code.generators import forked_generators
from sweeper.own_code.switches import kept_apart
from sweeper.record.trials import Trial
from sweeper.spec.space import split_training
from sweeper.spec.sweep import Sweep


def build(sweep: Sweep, trial: Trial) -> Model:
    """The trial's model before training. The caller's random state is left as it was."""
    arm = sweep.arms[trial.arm]
    if complaint := lacking_memory(trial.metrics.get("cost/params", 0)):
        raise MemoryError(complaint)
    with forked_generators(trial.seed):
        return registry.build(arm.model, split_training(arm.values(trial.point))[0], sweep.task)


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
        name, misfit = sweep.arms[trial.arm].model, " ".join(str(error).partition("\n")[2].split())
        raise InputError(
            f"{name} is not the network that {trial.key} trained. Restore its file and its "
            f"packages. {misfit:.300}"
        ) from None
    return model.eval()
