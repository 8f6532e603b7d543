"""A model with its optimiser: one training step, and the state that a checkpoint holds."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor

from sweeper.models.model import Model
from sweeper.own_code import is_reference
from sweeper.spec.named_parts import make_optimizer
from sweeper.spec.optimizers import OPTIMIZERS
from sweeper.spec.shipped_losses import Numbers
from sweeper.spec.space import split_part
from sweeper.spec.training_options import TrainingOptions
from sweeper.task import Batch
from sweeper.trial.optimizer_state import restore_state, save_state
from sweeper.trial.process import auto_precision, place
from sweeper.trial.training_loss import TrainingLoss
from sweeper.trial.transforming import BatchTransform


class Learner:
    def __init__(
        self, model: Model, options: TrainingOptions, steps_per_epoch: int, device: torch.device
    ) -> None:
        if any(is_reference(split_part(part)[0]) for part in (options.loss, options.optimizer)):
            # They may flatten a weight or its gradient with `view`, as torch's own LBFGS does.
            model.takes_channels_last = False
        self.model = place(model, device)
        self.scored_model = copy.deepcopy(model) if options.weight_averaging else model
        self.steps = 0
        precision = auto_precision(device) if options.precision == "auto" else options.precision
        self.mixed_precision = precision == "bfloat16"
        self._options, self._steps_per_epoch, self._device = options, steps_per_epoch, device
        self._clipped_steps = torch.zeros((), dtype=torch.long, device=device)
        if options.epochs == 0:
            return  # A model that is only scored may have nothing to optimise.
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        fused = device.type != "meta" and not any(p.is_complex() for p in self._parameters)
        self._optimizer = make_optimizer(self._parameters, options, fused)
        self._peak_rates = [group["lr"] for group in self._optimizer.param_groups]
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        self._loss = TrainingLoss(model, options, device)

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
        numbers = self._loss.numbers(self.steps / (options.epochs * self._steps_per_epoch))
        # Groups keep their ratios. An optimiser that sets its own rates is left to do so.
        if options.schedule != "constant":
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
        with self._rates_set(numbers):
            loss, clipped = self._backpropagate(batch, numbers)
            if self._needs_closure:
                self._optimizer.step(partial(self._loss_again, batch, numbers))  # type: ignore[arg-type]
            else:
                self._optimizer.step()
        self._zero_gradients()
        if clipped is not None:
            self._clipped_steps += clipped
        if self._options.weight_averaging:
            self._average(numbers["averaging"])
        return loss

    def parts(self) -> dict[str, object]:
        """All that `update` reads or changes."""
        models = {"model": self.model, "average": self.scored_model}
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

    def _loss_again(self, batch: Batch, numbers: Numbers) -> Tensor:
        return self._backpropagate(batch, self._loss.numbers(float(numbers["progress"])))[0]

    def _backpropagate(self, batch: Batch, numbers: Numbers) -> tuple[Tensor, Tensor | None]:
        """The loss, and whether its gradient was clipped."""
        kind = "cuda" if self._device.type == "cuda" else "cpu"
        # Weights that a user's loss first casts under `no_grad` would be cached without a gradient,
        # and torch supports no such cache in a graph.
        cached = self._options.loss is None and not isinstance(numbers["progress"], Tensor)
        with torch.autocast(kind, torch.bfloat16, self.mixed_precision, cache_enabled=cached):
            loss = self._loss(batch, numbers)
        # Only now, as a loss that attacks the model with `backward` leaves gradients behind.
        self._zero_gradients()
        loss.backward()
        if (limit := self._options.max_grad_norm) is None:
            return loss.detach(), None
        return loss.detach(), torch.nn.utils.clip_grad_norm_(self._parameters, limit) > limit

    def _zero_gradients(self) -> None:
        """Of all parameters, as the user's optimiser may hold only some."""
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def _average(self, share: float | Tensor) -> None:
        averages, latest = _floats(self.scored_model), _floats(self.model)
        if isinstance(share, Tensor):
            for average, weights in zip(averages, latest, strict=True):
                average.lerp_(weights, share)
        else:
            torch._foreach_lerp_(averages, latest, share)

    def state(self) -> dict[str, Tensor]:
        state = {"steps": torch.tensor(self.steps), "clipped_steps": self._clipped_steps}
        groups = {group: model.state_dict() for group, model in self._models().items()}
        if self._options.epochs:
            groups["optimizer"] = save_state(self._optimizer)
        for group, tensors in groups.items():
            state |= {f"{group}/{name}": value for name, value in tensors.items()}
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        self._clipped_steps.fill_(state.get("clipped_steps", 0))
        for group, model in self._models().items():
            model.load_state_dict(_below(state, group))
        if self._options.epochs:
            restore_state(self._optimizer, _below(state, "optimizer"))

    def _models(self) -> dict[str, Model]:
        averaged = {"average": self.scored_model} if self._options.weight_averaging else {}
        return {"model": self.model, **averaged}


def _floats(model: Model) -> list[Tensor]:
    dense = (t for t in (*model.parameters(), *model.buffers()) if t.layout is torch.strided)
    return [t for t in dense if t.is_floating_point() or t.is_complex()]


def _below(state: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    prefix = f"{group}/"
    return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}
