"""The work in each row of the GPU's table, done the usual way and by Sweeper."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from benchmarks import baselines, epoch, matrix_capsules, routing, steps
from benchmarks.harness import Settings, Work
from benchmarks.plain_em_routing import with_plain_routing
from sweeper.vision.data.batches import TrainingSet
from sweeper.vision.layers.routing import RoutedCapsules
from sweeper.vision.layers.squash import squash
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.capture.replaying import CALLS_TO_SETTLE, Replayer
from sweeper.vision.training.capture.stepping import Stepper
from sweeper.vision.training.learner import Learner

Wrap = Callable[[Callable], Callable]
"""Either `torch.compile`, or nothing."""


@dataclass(frozen=True)
class Row:
    usual: Callable[[torch.device, Wrap], Work]
    sweeper: Callable[[torch.device, bool], Callable[[], str]]
    """With capture on or off. The work returns the path that it has taken."""
    first_calls: int = CALLS_TO_SETTLE + 1
    """That hold all the capturing or compiling."""
    calls_in_a_trial: int = 10_000


def rows(is_tiny: bool) -> dict[str, Row]:
    """Those with a target come first, in case the time runs out."""
    if is_tiny:
        digits = epoch.DATA | {"train_size": 7 * epoch.BATCH, "score_size": 8}
        return {
            "step": _step_row("cnn", Task(), 2),
            "EM step": _step_row("em_capsnet_small", matrix_capsules.SMALLNORB, 2),
            "routing": _routing_row(True, 2),
            "epoch": _epoch_row("cnn", digits),
        }
    by_step = [
        (f"a step of `{name}`, {size}×{size}, batch {batch}", _step_row(name, Task(size), batch))
        for name, size, batch in reversed(steps.CASES)
    ]
    by_step += [
        (f"a step of `{name}`, batch {batch}", _step_row(name, matrix_capsules.SMALLNORB, batch))
        for name, batch in matrix_capsules.BATCH_SIZES.items()
    ]
    epochs = {
        f"an epoch and scoring, a tuned `{f}`": _epoch_row(f, epoch.DATA) for f in epoch.WINNERS
    }
    layers = {
        f"routing alone, {kind}": _routing_row(kind == "shared", routing.BATCH)
        for kind in ("unshared", "shared")
    }
    return dict(by_step[:2]) | epochs | layers | dict(by_step[2:])


class TrialSteps:
    """A trial's steps as a worker takes them, the assembly of each batch included."""

    def __init__(
        self, name: str, task: Task, batch_size: int, device: torch.device, capture: bool
    ) -> None:
        shape = (batch_size, task.channels, task.image_size, task.image_size)
        images = torch.randint(256, shape, dtype=torch.uint8)
        labels = torch.randint(task.classes, (batch_size,))
        train = TrainingSet(images, labels, task.image_size, task.image_size, shift=0).to(device)
        precision = steps.precision_on(device, name, task, batch_size)
        options = TrainingOptions(batch_size=batch_size, capture=capture, precision=precision)
        self.learner = Learner(registry.build(name, {}, task), options, 10**6, device)
        self._stepper = Stepper(self.learner, train, options, device)
        [self._plan] = train.plans(batch_size, 0, options.augment, other_view=False)

    def __call__(self) -> str:
        self._stepper.step(self._plan)
        return self._stepper.paths()["capture.training"]


def _step_row(name: str, task: Task, batch_size: int) -> Row:
    def usual(device: torch.device, wrap: Wrap) -> Work:
        shape = (batch_size, task.channels, task.image_size, task.image_size)
        images = torch.rand(shape, device=device)
        labels = torch.randint(task.classes, (batch_size,), device=device)
        if name in matrix_capsules.BATCH_SIZES:
            model = with_plain_routing(registry.build(name, {}, task))
            arguments = (Batch(images, labels[:, None], images[:, None]), images.new_zeros(()))
        else:
            model, arguments = getattr(baselines, name)(task.image_size), (images, labels)
        optimizer, loss = torch.optim.Adam(model.to(device).parameters()), wrap(model.loss)

        def step() -> None:
            optimizer.zero_grad()
            loss(*arguments).backward()
            optimizer.step()

        return step

    return Row(usual, partial(TrialSteps, name, task, batch_size))


def _routing_row(shared: bool, batch_size: int) -> Row:
    sizes = (routing.POSITIONS, routing.TYPES, routing.CHILD_DIM)

    def there_and_back(route: Callable, weight: Tensor) -> Callable[..., Tensor]:
        children = torch.randn(batch_size, *sizes, device=weight.device, requires_grad=True)
        return lambda *_: torch.autograd.grad(
            route(children).norm(dim=-1).sum(), (children, weight)
        )[1]

    def usual(device: torch.device, wrap: Wrap) -> Work:
        layer = baselines.Routing(*sizes[:2], shared).to(device)
        return there_and_back(wrap(layer), layer.weight)

    def sweeper(device: torch.device, capture: bool) -> Callable[[], str]:
        """Replayed, as the layer is inside a trial's step."""
        layer = RoutedCapsules(*sizes, 10, 16, shared=shared).to(device)
        work = there_and_back(lambda children: squash(layer(children)), layer.weight)
        replayer = Replayer(work, {"layer": layer}, device)

        def once() -> str:
            (replayer if capture else work)({})
            return replayer.path

        return once

    return Row(usual, sweeper)


def _epoch_row(family: str, digits: dict) -> Row:
    def usual(device: torch.device, wrap: Wrap) -> Work:
        return epoch.usual_epoch(family, Settings(device.type), digits, wrap)

    def sweeper(device: torch.device, capture: bool) -> Callable[[], str]:
        settings = Settings(device.type, torch.get_num_threads())
        return epoch.sweeper_epoch(family, settings, digits, capture)

    return Row(usual, sweeper, first_calls=1, calls_in_a_trial=20)
