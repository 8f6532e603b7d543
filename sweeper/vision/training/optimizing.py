"""Any optimiser, driven as the PyTorch loop that its authors describe would drive it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sweeper.errors import InputError
from sweeper.spec.components import component_of
from sweeper.user_code.isolation import forked_generators, quietly
from sweeper.vision.spec.components import make_optimizer
from sweeper.vision.spec.training_options import OPTIMIZERS, TrainingOptions
from sweeper.vision.training.checkpoints import nested, restore_state


class Optimizing:
    def __init__(
        self, model: nn.Module, options: TrainingOptions, rates: Mapping[nn.Parameter, float]
    ) -> None:
        """`rates` are of the weights that don't take `lr`."""
        trained = (weight for weight in model.parameters() if rates.get(weight) != 0)
        # Those that the model itself froze too, since they may be unfrozen on the way.
        self.weights = [p for p in trained if p.is_floating_point() or p.is_complex()]
        self._rates = rates
        self._free_at_first = [p for p in self.weights if p.requires_grad]
        self._options, self._left_out = options, list[nn.Parameter]()
        given, differentiates = self.weights, None
        if component_of(options.optimizer)[0] not in OPTIMIZERS:
            differentiates = self._differentiates(given)
            if differentiates is None and len(self._free_at_first) < len(given):
                differentiates = self._differentiates(self._free_at_first)
                if differentiates is not None:  # It only trips over weights without a gradient.
                    self._left_out = [p for p in given if not p.requires_grad]
                    given = self._free_at_first
        self.optimizer = self._made(given)
        declared = (getattr(each, "is_second_order", False) for each in nested(self.optimizer))
        self.is_second_order = bool(differentiates) or any(declared)
        self.has_modes = bool(_with_modes(self.optimizer))
        self._takes_closure = _takes_closure(self.optimizer)

    def step(self, loss: Tensor, backpropagate: Callable[[], Tensor]) -> None:
        """The weights hold the gradient of `loss`, and `backpropagate` works both out again."""
        if any(weight.requires_grad for weight in self._left_out):
            raise InputError(
                "training.optimizer: a weight was unfrozen, but this optimiser fails on frozen "
                "ones or moves them, so it was not given them. Have it skip each weight whose "
                "`grad` is None."
            )
        if self._takes_closure:
            self.optimizer.step(closure=_closure(self.weights, loss, backpropagate))  # type: ignore[arg-type]
        else:
            self.optimizer.step()

    def zero_gradients(self) -> None:
        """Of all weights, as the user's optimiser may hold only some."""
        for weight in self.weights:
            weight.grad = None

    @contextmanager
    def in_eval_mode(self) -> Iterator[None]:
        """A schedule-free optimiser then shows other weights than it takes its gradients at."""
        for each in _with_modes(self.optimizer):
            each.eval()
        try:
            yield
        finally:
            for each in _with_modes(self.optimizer):
                each.train()

    def restore(self, tensors: Mapping[str, Tensor], had_frozen_weights: bool) -> None:
        """A stored optimiser that lacked the frozen weights had those that were free at first."""
        if had_frozen_weights or len(self._free_at_first) == len(self.weights):
            return restore_state(self.optimizer, tensors)
        restore_state(stored := self._made(self._free_at_first), tensors)
        for new, old in zip(nested(self.optimizer), nested(stored), strict=True):
            new.state.update(old.state)
            for group, values in zip(new.param_groups, old.param_groups, strict=False):
                group.update(values, params=group["params"])

    def _made(self, weights: list[nn.Parameter]) -> Optimizer:
        fused = not any(weight.is_meta or weight.is_complex() for weight in weights)
        groups: dict[float | None, list[nn.Parameter]] = {}
        for weight in weights:
            groups.setdefault(self._rates.get(weight), []).append(weight)
        given: list[Any] = list(weights)
        if any(groups):
            given = [{"params": own, "lr": r or self._options.lr} for r, own in groups.items()]
        optimizer = make_optimizer(given, self._options, fused)
        for each in _with_modes(optimizer):
            each.train()
        return optimizer

    def _differentiates(self, weights: list[nn.Parameter]) -> bool | None:
        """Whether a step on copies differentiates their gradients.

        None if it fails or moves a frozen weight, as Muon's weight decay does.
        """
        copies = [nn.Parameter(each.detach().clone(), each.requires_grad) for each in weights]
        free, reached = [each for each in copies if each.requires_grad], list[None]()

        @torch.enable_grad()
        def backpropagate() -> Tensor:
            for each in free:
                each.grad = each + 1
                each.grad.register_hook(lambda _: reached.append(None))
            return sum((each.detach() + 1).abs().square().sum() / 2 for each in free)  # type: ignore[return-value]

        try:
            with forked_generators(device=copies[0].device), quietly():
                optimizer = self._made(copies)
                backpropagate()
                keywords: Any = {"closure": backpropagate} if _takes_closure(optimizer) else {}
                optimizer.step(**keywords)
        except Exception:  # The first real step will say what is wrong.
            return None
        finally:
            for each in free:
                each.grad = None  # It refers to its own weight, and neither would be freed.
        frozen = (pair for pair in zip(weights, copies, strict=True) if not pair[0].requires_grad)
        if not all(weight.is_meta or torch.equal(weight, copy) for weight, copy in frozen):
            return None
        return bool(reached)


def _with_modes(optimizer: Optimizer) -> list[Any]:
    return [
        each
        for each in nested(optimizer)
        if all(callable(getattr(each, name, None)) for name in ("train", "eval"))
    ]


def _takes_closure(optimizer: Optimizer) -> bool:
    """Even an optional one may be needed, as in SAM. Only torch's own are known to do without."""
    for each in nested(optimizer):
        parameters = inspect.signature(each.step).parameters
        if closure := parameters.get("closure"):
            is_torchs = each.step.__module__.startswith("torch.optim.")
            return not is_torchs or closure.default is closure.empty
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            break  # Otherwise it passes its keywords on.
    return False


def _closure(
    weights: list[nn.Parameter], loss: Tensor, backpropagate: Callable[[], Tensor]
) -> Callable[[], Tensor]:
    """Some optimisers expect a gradient before they call this, and others begin by calling it.

    So a first call at unmoved weights repeats the known answer. Neither kind then makes a pass,
    with its dropout and its update of batch norms, that a plain loop would not.
    """
    start = [(w, w.detach().clone(), w.grad.clone()) for w in weights if w.grad is not None]

    def closure() -> Tensor:
        known = start.copy()
        start.clear()
        if known and all(torch.equal(weight, before) for weight, before, _ in known):
            for weight, _, gradient in known:
                weight.grad = gradient
            return loss
        with torch.enable_grad():
            return backpropagate()

    return closure
