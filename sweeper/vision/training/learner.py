"""A model with its optimiser: one training step, and the state that a checkpoint holds."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from sweeper.spec.components import component_of
from sweeper.spec.metrics import Goal
from sweeper.user_code import is_reference
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.adapter import CustomModel, KeptModes
from sweeper.vision.models.parts import freeze, rates_by_weight
from sweeper.vision.models.with_priors import without_priors
from sweeper.vision.spec.schedulers import Scheduler
from sweeper.vision.spec.shipped_losses import Numbers
from sweeper.vision.spec.training_options import OPTIMIZERS, SCHEDULES, TrainingOptions
from sweeper.vision.task import Batch
from sweeper.vision.training.checkpoints import Attributes, nested, save_state
from sweeper.vision.training.optimizing import Optimizing
from sweeper.vision.training.precision import arithmetic
from sweeper.vision.training.process import place
from sweeper.vision.training.training_loss import TrainingLoss
from sweeper.vision.training.transforming import BatchTransform

_BATCHES_FOR_STATISTICS = 20


class Learner:
    def __init__(
        self,
        model: Model,
        options: TrainingOptions,
        steps_per_epoch: int,
        device: torch.device,
        class_weights: Tensor | None = None,
        goal: Goal | None = None,
    ) -> None:
        own_loss, own_optimizer = (
            is_reference(component_of(component)[0])
            for component in (options.loss, options.optimizer)
        )
        if own_loss or own_optimizer:
            # They may flatten a weight or its gradient with `view`, as torch's own LBFGS does.
            model.takes_channels_last = False
        self.model = place(model, device)
        self.steps = 0
        self.scores: list[float] = []
        """Of each epoch on validation data, by a metric with this `goal`. The loop adds them."""
        self.mixed_precision = options.precision == "bfloat16"
        self._options, self._steps_per_epoch, self._device = options, steps_per_epoch, device
        self._clipped_steps = torch.zeros((), dtype=torch.long, device=device)
        if options.epochs == 0:
            return  # A model that is only scored may have nothing to optimise.
        rates = rates_by_weight(model, options.part_lr.canonical().keywords)
        if frozen := {weight for weight, rate in rates.items() if rate == 0}:
            freeze(model, frozen)
        if isinstance(own := without_priors(model), CustomModel):
            KeptModes.install(own.module)
        elif own_loss or frozen:
            KeptModes.install(model)
        model.train()
        self._average = MovingAverage(model) if options.weight_averaging else None
        self._optimizing = Optimizing(model, options, rates)
        self._optimizer = self._optimizing.optimizer
        self._peak_rates = [group["lr"] for group in self._optimizer.param_groups]
        self._scheduler = None
        if options.schedule not in SCHEDULES:
            length = options.epochs, steps_per_epoch
            self._scheduler = Scheduler(options.schedule, self._optimizer, *length, goal)
        self._loss = TrainingLoss(model, options, device, class_weights)
        owners: dict[str, object] = {}
        if own_loss or isinstance(own, CustomModel):
            owners |= dict(model.named_modules(prefix="model")) | self._loss.stateful_objects
        if own_optimizer:
            owners |= {f"optimizer.{n}": each for n, each in enumerate(nested(self._optimizer))}
        self._attributes = Attributes(owners, self._stored_tensors() if owners else {})

    def step(self, batch: Batch) -> Tensor:
        """Returns the loss, still on the device: nothing here waits for it."""
        if self._options.transform:
            if self.steps % self._steps_per_epoch == 0:
                # Afresh for each epoch, so that a checkpoint needs none of its state.
                self._transform = BatchTransform(self._options.transform)
            batch = self._transform(batch)
        return self.update(batch, self.advance())

    def advance(self) -> dict[str, float]:
        """Counts a step, and returns all the numbers that differ from one step to the next."""
        options = self._options
        numbers = self._loss.numbers(self._progress)
        # Groups keep their ratios. An optimiser that sets its own rates is left to do so.
        if self._scheduler:
            scheduled = self._scheduler.settings(self.steps, self.scores)
            for group, settings in zip(self._optimizer.param_groups, scheduled, strict=False):
                group.update(settings)
        elif options.schedule != "constant":
            rate = options.learning_rate(self.steps, self._steps_per_epoch)
            for number, peak in enumerate(self._peak_rates):
                numbers[f"lr{number}"] = rate * (peak / options.lr)
        self.steps += 1
        if options.weight_averaging:
            # Starting fast keeps the random initial weights out of a short run's average.
            numbers["averaging"] = 1 - min(options.weight_averaging, self.steps / (self.steps + 9))
        return numbers

    def update(self, batch: Batch, numbers: Numbers) -> Tensor:
        """The device's share of a step. It can be captured if the numbers come as tensors."""
        with self._rates_set(numbers), arithmetic(self._options, self._device):
            # Once, so that an optimiser which asks for the loss again gets that of the same batch.
            batch = self._loss.prepared(batch, numbers)
            loss, clipped = self._backpropagate(batch, numbers)
            self._optimizing.step(loss, lambda: self._backpropagate(batch, numbers)[0])
        self._optimizing.zero_gradients()
        if clipped is not None:
            self._clipped_steps += clipped
        if self._average:
            self._average.update(numbers["averaging"])
        return loss

    @contextmanager
    def scoring(self, batches: Iterable[Batch]) -> Iterator[Model]:
        """The model in eval mode, with the weights that are scored and kept.

        Training `batches` are read only if those weights have no batch norm statistics yet.
        """
        model = self.model
        if not self._options.epochs:
            yield model.eval()
            return
        with ExitStack() as undo:
            for layer in model.modules():
                undo.callback(setattr, layer, "training", layer.training)
            if self._average or self._optimizing.has_modes:
                undo.enter_context(weights_put_back(model))
            if self._average:
                self._average.put_in()
            elif self._optimizing.has_modes:
                undo.enter_context(self._optimizing.in_eval_mode())
                if norms := learning_norms(model):
                    measure_statistics(model, norms, self._as_trained_on(batches))
            undo.callback(model.train)
            yield model.eval()

    def graph_roots(self) -> dict[str, object]:
        """All that `update` reads or changes."""
        models = {"model": self.model, "average": self._average}
        others = {"optimizer": self._optimizer, "clipped": self._clipped_steps}
        return {**models, "loss": self._loss, **others}

    @property
    def has_fused_optimizer(self) -> bool:
        is_known = any(type(self._optimizer) is each.kind for each in OPTIMIZERS.values())
        return is_known and all(group["fused"] for group in self._optimizer.param_groups)

    def figures(self) -> dict[str, float]:
        """What to log besides the loss."""
        if self._options.max_grad_norm is None or not self.steps:
            return {}
        return {"train/clipped": self._clipped_steps.item() / self.steps}

    @contextmanager
    def _rates_set(self, numbers: Numbers) -> Iterator[None]:
        """What only a graph needs is taken back, so that a checkpoint holds none of it."""
        is_capturing = self._device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        with ExitStack() as undo:
            for number, group in enumerate(self._optimizer.param_groups):
                if isinstance(rate := numbers.get(f"lr{number}"), Tensor):
                    undo.callback(group.update, lr=group["lr"])
                if rate is not None:
                    group["lr"] = rate
                if is_capturing and "capturable" in group:
                    undo.callback(group.update, capturable=group["capturable"])
                    group["capturable"] = True
            yield

    @property
    def _progress(self) -> float:
        return self.steps / (self._options.epochs * self._steps_per_epoch)

    def _as_trained_on(self, batches: Iterable[Batch]) -> Iterator[Tensor]:
        transform = BatchTransform(self._options.transform) if self._options.transform else None
        for batch in islice(batches, _BATCHES_FOR_STATISTICS):
            numbers = self._loss.numbers(self._progress)
            yield self._loss.prepared(transform(batch) if transform else batch, numbers).images

    def _backpropagate(self, batch: Batch, numbers: Numbers) -> tuple[Tensor, Tensor | None]:
        """The loss, and whether its gradient was clipped."""
        kind = "cuda" if self._device.type == "cuda" else "cpu"
        # Weights that a user's loss first casts under `no_grad` would be cached without a gradient,
        # and torch supports no such cache in a graph.
        cached = self._options.loss is None and not isinstance(numbers["progress"], Tensor)
        with torch.autocast(kind, torch.bfloat16, self.mixed_precision, cache_enabled=cached):
            loss = self._loss(batch)
        # Only now, as a loss that attacks the model with `backward` leaves gradients behind.
        self._optimizing.zero_gradients()
        if self._optimizing.is_second_order:
            # Of a cycle of references, which ends as the gradients are dropped after the step.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                loss.backward(create_graph=True)
        else:
            loss.backward()
        if (limit := self._options.max_grad_norm) is None:
            return loss.detach(), None
        norm = torch.nn.utils.clip_grad_norm_(self._optimizing.weights, limit)
        return loss.detach(), norm > limit

    def state(self) -> dict[str, Tensor]:
        state = {"steps": torch.tensor(self.steps), "clipped_steps": self._clipped_steps}
        if not self._options.epochs:
            return state | _within("model", self.model.state_dict())
        if self.scores:
            state["scores"] = torch.tensor(self.scores, dtype=torch.float64)
        if self._average:
            with weights_put_back(self.model):
                self._average.put_in()
                averaged = {name: t.clone() for name, t in self.model.state_dict().items()}
            state |= _within("average", averaged)
        state["is_free"] = torch.tensor([w.requires_grad for w in self._optimizing.weights])
        stored = self._stored_tensors()
        state |= _within("attributes", self._attributes.save(stored))
        return state | {name: tensor.detach() for name, tensor in stored.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        self.scores = state["scores"].tolist() if "scores" in state else []
        self._clipped_steps.fill_(state.get("clipped_steps", 0))
        if self._options.epochs and self._average:
            self.model.load_state_dict(_below(state, "average"))
            self._average.restart()
        self.model.load_state_dict(_below(state, "model"))
        if not self._options.epochs:
            return
        self._optimizing.restore(_below(state, "optimizer"), "is_free" in state)
        for index, is_free in enumerate(state.get("is_free", ())):
            self._optimizing.weights[index].requires_grad_(bool(is_free))
        self._attributes.restore(_below(state, "attributes"), self._stored_tensors(), self._device)

    def _stored_tensors(self) -> dict[str, Tensor]:
        weights = _within("model", self.model.state_dict(keep_vars=True))
        return weights | _within("optimizer", save_state(self._optimizer))


def _within(group: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{group}/{name}": tensor for name, tensor in tensors.items()}


def _below(state: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    prefix = f"{group}/"
    return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}


class MovingAverage:
    """Of the weights and the norms' statistics. A mask or a counter has no meaningful average."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.restart()

    def restart(self) -> None:
        self.tensors = {name: t.detach().clone() for name, t in _averaged(self._model).items()}

    @torch.no_grad()
    def update(self, share: float | Tensor) -> None:
        latest = _averaged(self._model)
        for name, tensor in latest.items():
            if name not in self.tensors or self.tensors[name].shape != tensor.shape:
                self.tensors[name] = tensor.clone()  # Training gave it its shape.
        averages, weights = [self.tensors[name] for name in latest], list(latest.values())
        if isinstance(share, Tensor):
            for average, weight in zip(averages, weights, strict=True):
                average.lerp_(weight, share)
        else:
            torch._foreach_lerp_(averages, weights, share)

    @torch.no_grad()
    def put_in(self) -> None:
        for name, tensor in _averaged(self._model).items():
            tensor.copy_(self.tensors[name])


@contextmanager
def weights_put_back(model: nn.Module) -> Iterator[None]:
    """To the bit, so that training doesn't depend on how often it is evaluated."""
    counts = [b for name, b in model.named_buffers() if name.endswith("num_batches_tracked")]
    trained = [(t, t.detach().clone()) for t in (*_averaged(model).values(), *counts)]
    try:
        yield
    finally:
        for tensor, values in trained:
            tensor.detach().copy_(values)


def learning_norms(model: nn.Module) -> list[_BatchNorm]:
    norms = (layer for layer in model.modules() if isinstance(layer, _BatchNorm))
    return [norm for norm in norms if norm.training and norm.track_running_stats]


@torch.no_grad()
def measure_statistics(model: nn.Module, norms: list[_BatchNorm], images: Iterable[Tensor]) -> None:
    """Sets the norms' statistics to their means over these batches, at the present weights."""
    with ExitStack() as undo:
        for norm in norms:
            undo.callback(vars(norm).update, momentum=norm.momentum, training=False)
        for count, batch in enumerate(images, 1):
            model.eval()
            for norm in norms:
                norm.momentum, norm.training = 1 / count, True
            model(batch)


def _averaged(model: nn.Module) -> dict[str, Tensor]:
    statistics = {n: b for n, b in model.named_buffers() if "running_" in n.rpartition(".")[2]}
    return {
        name: tensor
        for name, tensor in (dict(model.named_parameters()) | statistics).items()
        if tensor.layout is torch.strided and (tensor.is_floating_point() or tensor.is_complex())
    }
