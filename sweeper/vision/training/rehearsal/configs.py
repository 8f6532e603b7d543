"""The few configs of an arm that are rehearsed, each built and trained as a trial would do it."""

import contextlib
import inspect
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.spec.configs import Configs
from sweeper.spec.space import Choice, Range, Space, spelled_out
from sweeper.spec.sweep import Sweep
from sweeper.user_code import Keywords, import_reference, is_reference
from sweeper.user_code.isolation import forked_generators, quietly
from sweeper.vision.models import registry
from sweeper.vision.models.costs import Costs, measure
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.builder import sample_images, shake
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import COMPONENTS, PART_LR, split_training
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import TAGS, Batch, Task
from sweeper.vision.training.learner import Learner

SEED = 1_234_567
"""Unlike any that a model would set for itself."""
TRAINING_OPTIONS = {name: name for name in TrainingOptions.model_fields} | {
    "learning_rate": "lr",
    "max_epochs": "epochs",
    "num_epochs": "epochs",
    "wd": "weight_decay",
}
"""By the keyword that a model which trains itself would have for it."""
_STEPS_IN_AN_EPOCH, _MOST_NEIGHBOURS = 4, 7
_NOT_THE_CONSTRUCTORS = ("loss", "scores_are")


@dataclass(frozen=True)
class Config:
    sweep: Sweep
    model: str
    values: dict[str, Any]
    """Of every option, under flat keys."""

    def with_value(self, key: str, value: Any) -> Self:
        # Another component has other keywords.
        kept = {name: each for name, each in self.values.items() if not name.startswith(f"{key}.")}
        return replace(self, values=spelled_out(kept | {key: value}, COMPONENTS))

    @property
    def task(self) -> Task:
        return problem_of(self.sweep).task

    @property
    def training(self) -> TrainingOptions:
        # Compiling takes minutes, and changes no result.
        return TrainingOptions.parse(split_training(self.values)[1] | {"compile": False})

    def costs(self) -> Costs | None:
        """None where the search would skip the config."""
        options, limit = split_training(self.values)[0], self.sweep.search.max_params
        try:
            return measure(self.model, options, self.task, limit)
        except InputError:
            return None

    @contextlib.contextmanager
    def built(self) -> Iterator[Model]:
        with forked_generators(SEED), quietly():
            yield registry.build(self.model, split_training(self.values)[0], self.task)

    def learner(self, model: Model) -> Learner:
        return Learner(model, self.training, _STEPS_IN_AN_EPOCH, torch.device("cpu"))

    def images(self, count: int) -> Tensor:
        return sample_images(self.task, count)

    def batch(self, count: int) -> Batch:
        task, images = self.task, self.images(count)
        labels = torch.arange(count * task.labels_per_image).view(count, -1) % task.classes
        parts = torch.stack([images] * task.labels_per_image, dim=1)
        tags = dict.fromkeys(TAGS, torch.arange(count) * 2 // count)
        return Batch(images, labels, parts, images, torch.zeros(count, 2), tags=tags)

    def checksums_as_built(self) -> list[int]:
        """In eval mode, except that torch's own dropout and norms act as they do in training."""
        with self.built() as model, torch.no_grad():
            shake(model, 0.02)
            for layer in model.eval().modules():
                layer.training = type(layer).__module__.startswith("torch.nn.")
            return _checksums([model(self.images(4)), *model.state_dict().values()])

    def checksums_as_trained(self) -> list[int]:
        with self.built() as model:
            shake(model, 0.02)
            learner = self.learner(model)
            losses = [learner.step(self.batch(4)) for _ in range(2 if self.training.epochs else 0)]
            return _checksums([*losses, *learner.state().values()])


@dataclass(frozen=True)
class Arm:
    """What its checks share is worked out once, even for those that run in another process."""

    sweep: Sweep
    name: str
    has_begun: bool = False

    @cached_property
    def space(self) -> Space:
        return self.sweep.arm(self.name)

    @property
    def contestants(self) -> dict[str, Space]:
        return {name: self.sweep.contestants[name] for name in self.sweep.contestants_of(self.name)}

    @property
    def has_own_components(self) -> bool:
        return any(
            is_reference(name) and not name.startswith("torch.optim.lr_scheduler:")
            for _, name in self.space.components
        )

    @property
    def has_users_code(self) -> bool:
        searched = (value for axis in self.space.searched.values() for value in some_values(axis))
        values = [self.space.target, *self.space.fixed.values(), *searched]
        return any(is_reference(value) or isinstance(value, dict) for value in values)

    @property
    def has_part_rates(self) -> bool:
        return any(key.startswith(PART_LR) for key in (*self.space.fixed, *self.space.searched))

    @property
    def trains_adversarially(self) -> bool:
        return ("loss", "adversarial") in self.space.components

    def configs_of(self, contestant: str) -> Iterator[Config]:
        """Those that can be built."""
        space = self.sweep.contestants[contestant]
        for point in Configs(self.sweep, contestant).buildable():
            yield Config(self.sweep, space.target, space.values(point))

    @cached_property
    def configs(self) -> list[Config]:
        """The first three, from across the arm's contestants."""
        first, *others = self.contestants
        if not others:
            return list(islice(self.configs_of(first), 3))
        return [*islice(self.configs_of(first), 2), *islice(self.configs_of(others[-1]), 2)][:3]

    @cached_property
    def neighbours(self) -> list[Config]:
        """The first config, and a few that differ from it in one option."""
        for base in self.configs[:1]:
            changed = [
                base.with_value(key, value)
                for key, axis in self.space.searched.items()
                for value in some_values(axis)
                if value != base.values[key] and key not in ("training.lr", "training.epochs")
            ]
            return [base, *(each for each in changed[:_MOST_NEIGHBOURS] if each.costs())]
        return []

    def signature(self) -> Keywords:
        return Keywords(import_reference(self.space.target))

    def keywords(self) -> Iterator[tuple[str, str, Choice | Range]]:
        """The key, the name and the values of each that the spec gives the user's model."""
        defaults = self.signature().defaults
        for key in (*self.space.searched, *self.space.fixed):
            if key.startswith(("training.", "priors.")) or key in _NOT_THE_CONSTRUCTORS:
                continue
            name, axis = key.removeprefix("options."), self.space.axis(key)
            assert axis is not None
            as_left = ([defaults.get(name, ...)], ["<default>"])
            if key not in self.space.fixed or some_values(axis) not in as_left:
                yield key, name, axis

    @cached_property
    def suspect_keywords(self) -> dict[str, list[list[Config]]]:
        """Those that change nothing in the model as it is built, so that only training can tell.

        Each has groups of configs that differ in it alone.
        """
        suspects: dict[str, list[list[Config]]] = {}
        if not (self.space.is_users_own and self.configs):
            return suspects
        signature = self.signature()
        for key, name, axis in self.keywords():
            choices: list[dict[str, Any]] = [{key: value} for value in some_values(axis)]
            if key in self.space.fixed:
                # Only the likely mistakes: a training option, or a misspelling in **kwargs.
                is_likely = name in TRAINING_OPTIONS or name not in signature.names
                if not is_likely or signature.defaults.get(name) is inspect.Parameter.empty:
                    continue
                choices.append({})
            groups = [_variants(config, key, choices) for config in self.configs]
            with contextlib.suppress(Exception, SystemExit):  # The trials report such an error.
                if all_alike(groups, Config.costs) and all_alike(groups, Config.checksums_as_built):
                    suspects[key] = groups
        return suspects


def some_values(axis: Choice | Range) -> list[Any]:
    """A range's ends, or a choice's first few values."""
    return [axis.min, axis.max] if isinstance(axis, Range) else axis.values[:6]


def all_alike(groups: list[list[Config]], test: Callable[[Config], Any]) -> bool:
    for group in groups:
        results = map(test, group)
        first = next(results)
        if first is None or any(result != first for result in results):
            return False
    return True


def _variants(config: Config, key: str, choices: list[dict[str, Any]]) -> list[Config]:
    others = {name: value for name, value in config.values.items() if name != key}
    return [replace(config, values=others | choice) for choice in choices]


def _checksums(tensors: Iterable[Tensor]) -> list[int]:
    flat = (tensor.detach().reshape(-1).contiguous() for tensor in tensors)
    return [zlib.crc32(tensor.view(torch.uint8).numpy().data) for tensor in flat]
