"""One config, built and trained as a trial would do it, on made-up images."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.spec.configs import Configs
from sweeper.spec.space import Choice, Range, spelled_out
from sweeper.spec.sweep import Sweep
from sweeper.user_code.isolation import forked_generators, quietly
from sweeper.vision.models import registry
from sweeper.vision.models.costs import Costs, measure
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.builder import sample_images
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import COMPONENTS, split_training
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Batch
from sweeper.vision.training.learner import Learner

SEED = 1_234_567
"""Unlike any that a model would set for itself."""
_STEPS_IN_AN_EPOCH, _MOST_CONFIGS = 4, 8


@dataclass(frozen=True)
class Staged:
    sweep: Sweep
    model: str
    values: dict[str, Any]
    """Of every option, under flat keys."""

    def with_value(self, key: str, value: Any) -> Self:
        # Another part has other keywords.
        kept = {name: each for name, each in self.values.items() if not name.startswith(f"{key}.")}
        return replace(self, values=spelled_out(kept | {key: value}, COMPONENTS))

    def costs(self) -> Costs | None:
        """None where the search would skip the config."""
        options, limit = split_training(self.values)[0], self.sweep.search.max_params
        try:
            return measure(self.model, options, problem_of(self.sweep).task, limit)
        except InputError:
            return None

    @contextlib.contextmanager
    def built(self) -> Iterator[Model]:
        with forked_generators(SEED), quietly():
            yield registry.build(
                self.model, split_training(self.values)[0], problem_of(self.sweep).task
            )

    @property
    def training(self) -> TrainingOptions:
        # Compiling takes minutes, and changes no result.
        return TrainingOptions.parse(split_training(self.values)[1] | {"compile": False})

    def learner(self, model: Model) -> Learner:
        return Learner(model, self.training, _STEPS_IN_AN_EPOCH, torch.device("cpu"))

    def images(self, count: int) -> Tensor:
        return sample_images(problem_of(self.sweep).task, count)

    def batch(self, count: int) -> Batch:
        task, images = problem_of(self.sweep).task, self.images(count)
        labels = torch.arange(count * task.labels_per_image).view(count, -1) % task.classes
        parts = torch.stack([images] * task.labels_per_image, dim=1)
        return Batch(images, labels, parts, images, torch.zeros(count, 2))


def some_configs(sweep: Sweep, arm: str, most: int = 3) -> list[Staged]:
    """The first few that can be built, from across the arm's contestants."""
    names = sweep.contestants_of(arm)
    found = [
        Staged(sweep, sweep.contestants[name].target, sweep.contestants[name].values(point))
        for name in dict.fromkeys([names[0], names[-1]])
        for point in islice(Configs(sweep, name).buildable(), most if len(names) == 1 else 2)
    ]
    return found[:most]


def spread(sweep: Sweep, name: str) -> list[Staged]:
    """One config and its neighbours."""
    space = sweep.arm(name)
    changes = [(key, value) for key, axis in space.searched.items() for value in some_values(axis)]
    for base in some_configs(sweep, name, most=1):
        neighbours = [
            base.with_value(key, value)
            for key, value in changes
            if value != base.values[key] and key not in ("training.lr", "training.epochs")
        ]
        return [base, *(each for each in neighbours[: _MOST_CONFIGS - 1] if each.costs())]
    return []


def some_values(axis: Choice | Range) -> list[Any]:
    """A range's ends, or a choice's first few values."""
    return [axis.min, axis.max] if isinstance(axis, Range) else axis.values[:6]


@torch.no_grad()
def scores_of(model: Model, images: Tensor) -> Tensor:
    return model.eval()(images)
