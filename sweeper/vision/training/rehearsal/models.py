"""Ways of writing a model that work in a script, and spoil a contest."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sweeper.spec.components import component_of
from sweeper.spec.space import Space
from sweeper.user_code import is_reference
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.adapter import CustomModel
from sweeper.vision.models.own.builder import sample_images, shake
from sweeper.vision.models.with_priors import without_priors
from sweeper.vision.training.rehearsal.stage import SEED, Staged, scores_of

_NEVER_CALLED = ("configure_optimizers", "training_step")


class Habit(NamedTuple):
    text: str
    is_refused: bool = False
    """Whether it makes a result wrong for certain. The others may be meant."""


def habits(space: Space, configs: list[Staged]) -> Iterator[Habit]:
    config = configs[0]
    with config.built() as model:
        own = without_priors(model)
        assert isinstance(own, CustomModel)
        found = [*_of_structure(own.module), *_of_chance(config, model)]
    if bounded := [each for each in configs if _is_bounded(each)]:
        found.append(
            Habit(
                "gives scores from 0 to 1, such as capsule lengths or probabilities, which are "
                "read as logits. It would learn slowly. Set `scores_are: lengths` or "
                "`scores_are: probabilities` in the arm, or return logits.",
                any(map(_is_misread, bounded)),
            )
        )
    trains = any(space.listed("training.epochs"))
    return (Habit(f"{space.target} {text}", trains and is_refused) for text, is_refused in found)


def _is_misread(config: Staged) -> bool:
    """Unless the spec says that they are logits, or the user's own loss reads them."""
    is_guessed = config.values.get("scores_are", "auto") == "auto"
    return is_guessed and not is_reference(component_of(config.training.loss)[0])


def _of_structure(module: nn.Module) -> Iterator[Habit]:
    if hooks := [name for name in _NEVER_CALLED if hasattr(module, name)]:
        yield Habit(
            f"has {' and '.join(hooks)}, which Sweeper never calls. It is trained by "
            "training.optimizer, training.lr and training.loss."
        )
    known = set(module.parameters())
    for part in module.modules():
        for name, value in vars(part).items():
            members = value.values() if isinstance(value, dict) else value
            if not isinstance(value, list | tuple | dict):
                continue
            hidden = {weight for each in members for weight in _weights_of(each)} - known
            if any(weight.requires_grad for weight in hidden):
                yield Habit(
                    f"keeps layers in the plain {type(value).__name__} `{name}`, so they are not "
                    "trained, saved or counted. Use nn.ModuleList, nn.ModuleDict or "
                    "nn.ParameterList, or freeze them with `requires_grad_(False)`.",
                    is_refused=True,
                )
                return


def _weights_of(value: object) -> list[nn.Parameter]:
    if isinstance(value, nn.Module):
        return list(value.parameters())
    return [value] if isinstance(value, nn.Parameter) else []


def _of_chance(config: Staged, model: Model) -> Iterator[Habit]:
    images = config.images(3)
    shake(model, 0.02)
    scores = scores_of(model, images)
    if torch.initial_seed() != SEED:
        yield Habit(
            "calls torch.manual_seed, so its trials share their random numbers and the intervals "
            "would be too narrow. Remove the call; Sweeper seeds each trial. For numbers that must "
            "stay the same, draw from a torch.Generator of your own.",
            is_refused=not config.training.weights,
        )
        return
    with config.built() as twin:
        shake(twin, 0.02)
        repeats = _agree(scores, scores_of(twin, images))
        twin.load_state_dict(model.state_dict())
        loads = _agree(scores, scores_of(twin, images))
    if not _agree(scores, scores_of(model, images)):
        yield Habit(
            "gives other scores each time in eval mode, so its accuracy has noise that its "
            "rivals' lacks. Unless that is meant, look for F.dropout without "
            "training=self.training."
        )
    elif not repeats:
        yield Habit(
            "differs between two builds with one seed, so "
            + ("its trials can't be repeated" if loads else "a loaded model would be another one")
            + ". Draw from torch, np.random or random, which Sweeper seeds, and not from an "
            "unseeded generator such as np.random.default_rng().",
            is_refused=not loads,
        )
    elif not _agree(scores[:1], scores_of(model, torch.cat([images[:1], images[1:] / 4]))[:1]):
        yield Habit(
            "scores an image differently according to the others in its batch, so its accuracy "
            "depends on Sweeper's batches. Look for a softmax or a mean over dimension 0."
        )


def _agree(one: Tensor, other: Tensor) -> bool:
    scale = one.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(one, other, rtol=0, atol=1e-4 * scale, equal_nan=True)


def _is_bounded(config: Staged) -> bool:
    """Whether scores that are read as logits stay from 0 to 1, whatever the weights."""
    with config.built() as built:
        model = without_priors(built)
        if model.scores_are != "logits":
            return False
        for scale in (0, 0.3, -0.6):
            shake(model, scale)
            scores = scores_of(model, sample_images(model.task, 3))
            if not ((scores >= 0) & (scores <= 1)).all():
                return False
    return bool(scores.any())
