"""Keywords of the user's model that don't do what the spec expects of them."""

import inspect
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sweeper.spec.space import Choice, Range, Space
from sweeper.user_code import Keywords, import_reference
from sweeper.vision.models.own.builder import shake
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.training.rehearsal.stage import Staged, some_values

_NOT_THE_CONSTRUCTORS = ("loss", "scores_are")
_TRAINING_OPTIONS = {name: name for name in TrainingOptions.model_fields} | {
    "learning_rate": "lr",
    "max_epochs": "epochs",
    "num_epochs": "epochs",
    "wd": "weight_decay",
}
_LEFT_OUT = object()


def doubtful_keywords(
    space: Space, configs: list[Staged], unsettled: list[str] | None
) -> Iterator[str]:
    signature = Keywords(import_reference(space.target))
    for key in (*space.searched, *space.fixed):
        if key.startswith(("training.", "priors.")) or key in _NOT_THE_CONSTRUCTORS:
            continue
        name, axis = key.removeprefix("options."), space.axis(key)
        assert axis is not None
        values, default = some_values(axis), signature.defaults.get(name, _LEFT_OUT)
        if key in space.fixed and (values == [default] or values == ["<default>"]):
            continue
        yield from _of_types(signature, key, axis)
        if key in space.fixed:
            # Only the likely mistakes: a training option, or a misspelling that **kwargs swallows.
            is_suspect = name in _TRAINING_OPTIONS or name not in signature.names
            if not is_suspect or default is inspect.Parameter.empty:
                continue
            values = [*values, _LEFT_OUT]
        rivals = [[_with(config, key, value) for value in values] for config in configs]
        # The cheap tests come first, and settle most keywords.
        if not (_all_alike(rivals, Staged.costs) and _all_alike(rivals, _as_built)):
            continue
        if unsettled is not None:
            unsettled.append(key)
        elif _all_alike(rivals, _as_trained):
            advice = (
                f"Sweeper does the training, so give training.{_TRAINING_OPTIONS[name]} instead."
                if name in _TRAINING_OPTIONS
                else "Check its spelling and that the model uses it, or take it out of the spec."
            )
            yield (
                f"{key} changed nothing in {space.target}: neither its weights, nor its scores, "
                f"nor its first training steps. {advice}"
            )


def _of_types(signature: Keywords, key: str, axis: Choice | Range) -> Iterator[str]:
    name = key.removeprefix("options.")
    complaints = (signature.mistyped(name, value) for value in some_values(axis))
    if complaint := next(filter(None, complaints), None):
        yield f"by its annotation, {key} {complaint} Correct the one or the other."
    elif isinstance(axis, Range) and axis.whole and (axis.min, axis.max) == (0, 1):
        yield (
            f"{key} takes only the values 0 and 1. For the numbers between, annotate it as a "
            "float or write `min: 0.0`; otherwise write [0, 1]."
        )


def _with(config: Staged, key: str, value: Any) -> Staged:
    others = {name: each for name, each in config.values.items() if name != key}
    return replace(config, values=others if value is _LEFT_OUT else others | {key: value})


def _all_alike(rivals: list[list[Staged]], test: Callable[[Staged], Any]) -> bool:
    for group in rivals:
        results = map(test, group)
        first = next(results)
        if first is None or any(result != first for result in results):
            return False
    return True


def _as_built(config: Staged) -> list[int]:
    """In eval mode, except that torch's own dropout and norms act as they do in training."""
    with config.built() as model, torch.no_grad():
        shake(model, 0.02)
        for layer in model.eval().modules():
            layer.training = type(layer).__module__.startswith("torch.nn.")
        return _checksums([model(config.images(4)), *model.state_dict().values()])


def _as_trained(config: Staged) -> list[int]:
    with config.built() as model:
        shake(model, 0.02)
        learner = config.learner(model)
        losses = [learner.step(config.batch(4)) for _ in range(2 if config.training.epochs else 0)]
        return _checksums([*losses, *learner.state().values()])


def _checksums(tensors: Iterable[Tensor]) -> list[int]:
    flat = (tensor.detach().reshape(-1).contiguous() for tensor in tensors)
    return [zlib.crc32(tensor.view(torch.uint8).numpy().data) for tensor in flat]
