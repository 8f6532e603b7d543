"""A model with its optimiser: one training step, and the state that a checkpoint holds."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor

from sweeper.models.model import Model
from sweeper.spec.optimizers import OPTIMIZERS
from sweeper.spec.training_options import TrainingOptions
from sweeper.task import Batch
from sweeper.trial.process import place


class Learner:
    def __init__(
        self, model: Model, options: TrainingOptions, steps_per_epoch: int, device: torch.device
    ) -> None:
        self.model = place(model, device)
        self.scored_model = copy.deepcopy(model) if options.weight_averaging else model
        self.steps = 0
        self._options, self._steps_per_epoch, self._device = options, steps_per_epoch, device
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        self._optimizer = _optimizer(self._parameters, options, fused=device.type != "meta")
        self._loss = model.loss
        if options.compile:
            # Earlier trials of this worker would use up torch's allowance of recompilations.
            torch.compiler.reset()
            self._loss = torch.compile(model.loss)
        self._progress = torch.zeros((), device=device)
        self.mixed_precision = options.precision == "bfloat16" or (
            options.precision == "auto"
            and device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )

    def step(self, batch: Batch) -> Tensor:
        """Returns the loss, still on the device: nothing here waits for it."""
        rate = self._options.learning_rate(self.steps, self._steps_per_epoch)
        self._optimizer.param_groups[0]["lr"] = rate
        self._progress.fill_(self.steps / (self._options.epochs * self._steps_per_epoch))
        kind = "cuda" if self._device.type == "cuda" else "cpu"
        with torch.autocast(kind, torch.bfloat16, enabled=self.mixed_precision):
            loss = self._loss(batch, self._progress)
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.steps += 1
        if self._options.weight_averaging:
            self._average(self._options.weight_averaging)
        return loss.detach()

    @torch.no_grad()
    def _average(self, decay: float) -> None:
        # Starting fast keeps the random initial weights out of a short run's average.
        decay = min(decay, self.steps / (self.steps + 9))
        averages, latest = _floats(self.scored_model), _floats(self.model)
        torch._foreach_lerp_(averages, latest, 1 - decay)

    def state(self) -> dict[str, Tensor]:
        state = {"steps": torch.tensor(self.steps)}
        for group, model in self._models().items():
            state |= {f"{group}/{name}": value for name, value in model.state_dict().items()}
        for index, parameter in enumerate(self._parameters):
            moments = self._optimizer.state.get(parameter, {})
            state |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        for group, model in self._models().items():
            model.load_state_dict(_below(state, group))
        for index, parameter in enumerate(self._parameters):
            for name, value in _below(state, f"optimizer/{index}").items():
                # A fused step walks memory, so each moment needs its parameter's layout.
                like = value.to(self._device) if name == "step" else parameter
                self._optimizer.state[parameter][name] = torch.empty_like(like).copy_(value)

    def _models(self) -> dict[str, Model]:
        averaged = {"average": self.scored_model} if self._options.weight_averaging else {}
        return {"model": self.model, **averaged}


def _optimizer(
    parameters: list[torch.nn.Parameter], options: TrainingOptions, fused: bool
) -> torch.optim.Optimizer:
    optimizer = OPTIMIZERS[options.optimizer]
    keywords = {name: getattr(options, name) for name in ("lr", *optimizer.keywords)}
    return optimizer.kind(parameters, fused=fused, **keywords)


def _floats(model: Model) -> list[Tensor]:
    return [t for t in (*model.parameters(), *model.buffers()) if t.is_floating_point()]


def _below(state: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    prefix = f"{group}/"
    return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}
