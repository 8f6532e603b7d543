"""White-box attacks on any model that maps images in 0..1 to scores, of which higher is likelier.

They never climb a training loss, which is flat wherever the model is sure. They climb the gap
between the wrong classes' scores and the right one's, which has a slope however sure it is.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from sweeper.runtime import heartbeat
from sweeper.vision.data.operations.exact import draws_for, random_shares

Norm = Literal["linf", "l2"]
Scorer = Callable[[Tensor], Tensor]
Goal = Callable[[Tensor, Tensor], Tensor]
"""What an attack raises: [B], from scores [B, classes] and labels [B, K]."""


def log_odds(shares: Tensor) -> Tensor:
    """Undoes a sigmoid or a squash. Unlike `torch.logit`, it keeps a slope far below 1e-7."""
    return shares.clamp(min=1e-37).log() - (1 - shares).clamp(min=1e-7).log()


def margin(scores: Tensor, labels: Tensor, rival: int = 0) -> Tensor:
    """The strongest wrong class's score minus the weakest right one's; or a later `rival`'s."""
    wrong, right = _wrong_and_right(scores, labels)
    rival %= scores.shape[1] - labels.shape[1]
    return wrong.topk(rival + 1).values[:, rival] - right


def odds_against(scores: Tensor, labels: Tensor) -> Tensor:
    """The log odds of all the wrong classes together. It rises and falls with cross-entropy."""
    wrong, right = _wrong_and_right(scores, labels)
    return wrong.logsumexp(1) - right


def _wrong_and_right(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    # Probabilities, lengths and activations flatten towards 0 and 1, and their log odds don't.
    is_bounded = ((scores >= 0) & (scores <= 1)).all(1, keepdim=True)
    scores = torch.where(is_bounded, log_odds(scores), scores)
    return scores.scatter(1, labels, -math.inf), scores.gather(1, labels).amin(1)


class _Squashings(TorchFunctionMode):
    """Notes what went into each softmax and sigmoid. A sure enough one rounds to exactly 0 and 1,
    and then no function of its result has a slope."""

    def __init__(self) -> None:
        super().__init__()
        self._last: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if args and getattr(func, "__name__", "") in ("softmax", "sigmoid"):
            self._last = (args[0], result)
        return result

    def before(self, scores: Tensor) -> Tensor:
        return self._last[0] if self._last and self._last[1] is scores else scores


class _Uncut(TorchFunctionMode):
    """Lets the images' gradient through `no_grad` and `detach`, as around a frozen body.

    These only spare the training some work, and would not stop anyone who has the weights.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = (each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor))
        if all(each.is_leaf for each in tensors):
            return func(*args, **kwargs or {})
        if func in (Tensor.detach, Tensor.detach_, torch.detach, Tensor.data.__get__):  # type: ignore[attr-defined]
            return args[0].clone()
        if func in (Tensor.numpy, Tensor.__array__):
            args = (args[0].detach(), *args[1:])
        with torch.inference_mode(False), torch.enable_grad():
            return func(*args, **kwargs or {})


def _uncut(model: Scorer, images: Tensor) -> Tensor:
    with _Uncut():
        return model(images)


def slope(model: Scorer, images: Tensor, labels: Tensor, goal: Goal) -> tuple[Tensor, Tensor]:
    """The scores, and the goal's gradient in the images. No parameter's gradient is touched."""
    heartbeat.beat()
    scores, gradient = _slope(model, images, labels, goal)
    if gradient is None:
        try:
            gradient = _slope(partial(_uncut, model), images, labels, goal)[1]
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # The model had a reason for its cut, so it stays without a gradient.
            pass
    return scores, torch.zeros_like(images) if gradient is None else gradient.nan_to_num()


def _slope(
    model: Scorer, images: Tensor, labels: Tensor, goal: Goal
) -> tuple[Tensor, Tensor | None]:
    # In half precision small gradients round to zero, and a model would look robust.
    with torch.enable_grad(), torch.autocast("cuda" if images.is_cuda else "cpu", enabled=False):
        images = images.detach().requires_grad_()
        with _Squashings() as squashings:
            scores = model(images.clone())  # a model may normalise its input in place
        height = goal(squashings.before(scores), labels).sum()
        if not height.requires_grad:
            return scores, None
        return scores.detach(), torch.autograd.grad(height, images, allow_unused=True)[0]


def beyond_pixels(size: float) -> str:
    """The complaint about an `epsilon` that was probably meant in grey levels."""
    return f"as pixels run from 0 to 1. For {size:g} grey levels of 255, write {size / 255:.4f}."


@dataclass(frozen=True)
class Attack:
    """Steps of gradient ascent, which together stay within `epsilon` of each image."""

    epsilon: float
    steps: int
    step_size: float
    norm: Norm = "linf"
    restarts: int = 0
    """Random starts for each of the two goals. With none, the margin is climbed from the image."""

    def ascend(
        self, model: Scorer, images: Tensor, labels: Tensor, start: Tensor | None = None
    ) -> Tensor:
        """Every step up the margin, for labels [B, K]. Nothing is read back from the device."""
        moved = images if start is None else start
        for step in range(self.steps):
            moved = self._step(images, moved, slope(model, moved, labels, margin)[1], step)
        return moved

    def __call__(self, model: Scorer, images: Tensor, labels: Tensor, keys: Tensor) -> Tensor:
        """For each image, the first version found that the model gets wrong, or else the last.

        An image's key [B] decides its random starts, so they are the same in any batch.
        """
        found, standing = images.clone(), torch.arange(len(images), device=images.device)
        for goal, start, steps in self._runs(images, keys):
            moved = start[standing]
            for step in range(steps + 1):
                if step < steps:
                    scores, gradient = slope(model, moved, labels[standing], goal)
                else:
                    with torch.no_grad():
                        scores = model(moved.clone())
                is_right = margin(scores, labels[standing]) <= 0
                found[standing] = moved
                standing, moved = standing[is_right], moved[is_right]
                if not len(standing):
                    return found
                if step < steps:
                    moved = self._step(images[standing], moved, gradient[is_right], step)
        return found

    def random_start(self, images: Tensor, shares: Tensor | None = None) -> Tensor:
        """Noise within reach of the attack, from `shares` in 0..1 or torch's own generator."""
        noise = 2 * (torch.rand_like(images) if shares is None else shares) - 1
        return self._within(images, self.epsilon * (noise if self.norm == "linf" else _unit(noise)))

    def strongest_noise(self, images: Tensor, keys: Tensor) -> Tensor:
        """As large a change as the attack may make, in a random direction."""
        return self.random_start(images, _shares("noise", images, keys).round())

    def _runs(self, images: Tensor, keys: Tensor) -> Iterator[tuple[Goal, Tensor, int]]:
        # Noise can put a mistake right, so the images are always tried as they are.
        yield margin, images, 0 if self.restarts else self.steps
        for restart in range(self.restarts):
            goals: list[Goal] = [partial(margin, rival=restart), odds_against]
            for number, goal in enumerate(goals):
                shares = _shares(f"{restart}/{number}", images, keys)
                yield goal, self.random_start(images, shares), self.steps

    def _step(self, images: Tensor, moved: Tensor, gradient: Tensor, step: int) -> Tensor:
        size = self.step_size
        if self.restarts:
            size *= 1 - step / self.steps
        if self.norm == "linf":
            return self._within(images, moved - images + size * gradient.sign())
        # A pixel that is already black or white would waste its share of the step.
        is_stuck = torch.where(gradient < 0, moved <= 0, moved >= 1)
        return self._within(images, moved - images + size * _unit(gradient * ~is_stuck))

    def _within(self, images: Tensor, change: Tensor) -> Tensor:
        if self.norm == "linf":
            return (images + change.clamp(-self.epsilon, self.epsilon)).clamp(0, 1)
        change = (images + change).clamp(0, 1) - images
        return images + change * (self.epsilon / _length(change).clamp(min=1e-12)).clamp(max=1)


def _shares(purpose: str, images: Tensor, keys: Tensor) -> Tensor:
    return random_shares(draws_for(f"attack/{purpose}", keys), *images.shape[1:])


def _length(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)


def _unit(images: Tensor) -> Tensor:
    # Scaled up first, or the squares of a faint gradient would round to zero.
    images = images / images.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-37)
    return images / _length(images).clamp(min=1e-12)
