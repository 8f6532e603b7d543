"""Whether an arm's training options go together, and its weights fit its models."""

from collections.abc import Iterator
from itertools import islice, product

import torch

from sweeper.errors import InputError, UnbuildableError
from sweeper.models import registry
from sweeper.own_code import is_reference
from sweeper.own_code.rehearsing import quietly
from sweeper.spec import weight_files
from sweeper.spec.configs import Configs
from sweeper.spec.named_parts import LOSS_HELPERS, loss_keywords, optimizer_keywords
from sweeper.spec.optimizers import OPTIMIZERS
from sweeper.spec.shipped_losses import Adversarial
from sweeper.spec.space import Arm, Point, split_part, split_training
from sweeper.spec.sweep import Sweep
from sweeper.spec.training_options import TrainingOptions

_MODELS_FITTED = 8
"""Of each arm, before the sweep starts. Each trial fits its own again."""


def with_training_checked(sweep: Sweep) -> Sweep:
    """The sweep with what was learned of its files and losses. Raises InputError."""
    digests: dict[str, str] = {}
    requests = {
        name: [helper for helper in LOSS_HELPERS if helper in loss_keywords(name).names]
        for arm in sweep.arms.values()
        for kind, name in arm.parts
        if kind == "loss" and is_reference(name)
    }
    for name, arm in sweep.arms.items():
        try:
            for clash in (*_smoothing_clashes(arm, requests), *_optimizer_clashes(arm)):
                raise InputError(clash)
            _check_attack(arm)
            for path in filter(None, arm.listed("training.weights")):
                digests[path] = _check_fit(sweep, name, path)
        except InputError as error:
            raise InputError(f"arms.{name}.{error}") from error.__cause__
    return sweep.model_copy(update={"weight_files": digests, "loss_requests": requests})


def _smoothing_clashes(arm: Arm, requests: dict[str, list[str]]) -> Iterator[str]:
    if not any(arm.listed("training.label_smoothing")):
        return
    if any(arm.listed("label_smoothing")):
        yield "label_smoothing: `training.label_smoothing` is set too. Keep one of the two."
    for _, name in arm.parts:
        if "own_loss" not in requests.get(name, ["own_loss"]):
            yield (
                f"training.label_smoothing: this smooths the model's own loss, which {name} "
                "replaces. Smooth the labels in that function, or have it call `own_loss`."
            )


def _optimizer_clashes(arm: Arm) -> Iterator[str]:
    for part in arm.listed("training.optimizer"):
        name, given = split_part(part)
        for key in ("weight_decay", "momentum"):
            default = TrainingOptions.model_fields[key].default
            if all(value == default for value in arm.listed(f"training.{key}")):
                continue
            if key == "momentum" and "momentum" not in getattr(
                OPTIMIZERS.get(name), "keywords", ()
            ):
                continue
            keywords = optimizer_keywords(name)
            if key in given or arm.axis(f"training.optimizer.{key}"):
                yield f"training.{key}: `training.optimizer.{key}` is set too. Keep one of the two."
            elif keywords.unknown(key):
                yield f"training.{key}: {name} takes no `{key}`, so this would have no effect."


def _check_attack(arm: Arm) -> None:
    """Each keyword was read by itself, but what is too large depends on the norm."""
    if arm.listed("training.loss") != ["adversarial"]:
        return
    keys = ("norm", "epsilon", "step_size")
    for values in product(*(arm.listed(f"training.loss.{key}") for key in keys)):
        Adversarial.parse(dict(zip(keys, values, strict=True)), "training.loss")


def _check_fit(sweep: Sweep, name: str, path: str) -> str:
    """Returns the file's digest."""
    arm, content = sweep.arms[name], weight_files.read_file(path)
    state_dicts = weight_files.state_dicts_in(content, path)
    for point in islice(_distinct_models(sweep, name), _MODELS_FITTED):
        with torch.random.fork_rng(devices=[]), quietly():
            model = registry.build(arm.model, split_training(arm.values(point))[0], sweep.task)
        weight_files.load_into(model, state_dicts, path)
    return weight_files.digest_of(content)


def _distinct_models(sweep: Sweep, name: str) -> Iterator[Point]:
    """The first value of each of the model's options, and then each other value in turn."""
    arm, configs = sweep.arms[name], Configs(sweep, name)
    base = {key: arm.listed(key)[0] for key in arm.searched}
    changes = [
        {key: value}
        for key in arm.searched
        if not key.startswith("training.")
        for value in arm.listed(key)[1:]
    ]
    for change in ({}, *changes):
        try:
            configs.costs(base | change)
        except UnbuildableError:
            continue
        yield base | change
