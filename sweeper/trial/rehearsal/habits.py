"""Ways of writing a model that work in a script, and spoil a contest."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from sweeper.models.model import Model
from sweeper.models.own.adapter import CustomModel
from sweeper.models.own.blueprint import sample_images
from sweeper.models.priors.wrapper import without_priors
from sweeper.spec.space import Arm
from sweeper.trial.rehearsal.stage import SEED, Staged, scores_of, shake

_NEVER_CALLED = ("configure_optimizers", "training_step")


def habits(arm: Arm, configs: list[Staged]) -> Iterator[str]:
    config = configs[0]
    with config.built() as model:
        own = without_priors(model)
        assert isinstance(own, CustomModel)
        found = [*_of_structure(own.module), *_of_chance(config, model)]
    for each in configs:
        if _is_bounded(each):
            found.append(
                "gives scores from 0 to 1, such as capsule lengths or probabilities, which are "
                "read as logits. It will learn slowly. Set `scores_are: lengths` or "
                "`scores_are: probabilities` in the arm, or return logits."
            )
            break
    return (f"{arm.model} {habit}" for habit in found)


def _of_structure(module: nn.Module) -> Iterator[str]:
    if hooks := [name for name in _NEVER_CALLED if hasattr(module, name)]:
        yield (
            f"has {' and '.join(hooks)}, which Sweeper never calls. It is trained by "
            "training.optimizer, training.lr and training.loss."
        )
    known = set(module.parameters())
    for part in module.modules():
        for name, value in vars(part).items():
            members = value.values() if isinstance(value, dict) else value
            if isinstance(value, list | tuple | dict) and any(
                isinstance(each, nn.Module) and not known.issuperset(each.parameters())
                for each in members
            ):
                yield (
                    f"keeps layers in the plain {type(value).__name__} `{name}`, so they are not "
                    "trained, saved or counted. Use nn.ModuleList or nn.ModuleDict."
                )
                return


def _of_chance(config: Staged, model: Model) -> Iterator[str]:
    images = config.images(3)
    shake(model, 0.02)
    scores = scores_of(model, images)
    if torch.initial_seed() != SEED:
        yield (
            "calls torch.manual_seed, so its trials share their random numbers and the intervals "
            "will be too narrow. Remove the call; Sweeper seeds each trial."
        )
        return
    with config.built() as twin:
        shake(twin, 0.02)
        repeats = _agree(scores, scores_of(twin, images))
    if not _agree(scores, scores_of(model, images)):
        yield (
            "gives other scores each time in eval mode, so its accuracy has noise that its "
            "rivals' lacks. Unless that is meant, look for F.dropout without "
            " training=self.training."
        )
    elif not repeats:
        yield (
            "differs between two builds with one seed, so a loaded or resumed model may not be "
            "the one that was trained. Draw from torch, np.random or random, which Sweeper seeds, "
            "and not from an unseeded generator such as np.random.default_rng()."
        )
    elif not _agree(scores[:1], scores_of(model, torch.cat([images[:1], images[1:] / 4]))[:1]):
        yield (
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
