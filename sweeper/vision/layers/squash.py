"""The capsule non-linearity, and the length that stands for a probability."""

from typing import Any

import torch
from torch import Tensor

from sweeper.vision.layers.kernels.switch import takes_written_gradient

# Keeps the square root's gradient finite at zero; far below float32's resolution near one.
_TINY = 1e-18


def length(vectors: Tensor, dim: int = -1) -> Tensor:
    """Euclidean length in at least float32, with a finite gradient at zero."""
    return _squared_length(full_precision(vectors), dim).sqrt().squeeze(dim)


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """Keep each vector's direction and map its length n to n² / (1 + n²), in at least float32."""
    vectors = full_precision(vectors)
    if takes_written_gradient(vectors):
        return _Squash.apply(vectors, dim)
    return vectors / _divisors(vectors, dim)[1]


def squashed_length(vectors: Tensor) -> Tensor:
    """`length(squash(vectors))`, in half the operations."""
    vectors = full_precision(vectors)
    if takes_written_gradient(vectors):
        return _SquashedLength.apply(vectors)
    return _squashed_length(vectors)[0]


def full_precision(values: Tensor) -> Tensor:
    """Half-precision values as float32; wider ones as they are."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _squared_length(vectors: Tensor, dim: int) -> Tensor:
    return vectors.square().sum(dim, keepdim=True) + _TINY


def _divisors(vectors: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """1 / n, and (1 + n²) / n, which the squash divides by."""
    squared = _squared_length(vectors, dim)
    inverse = squared.rsqrt()
    return inverse, inverse.addcmul(squared, inverse)


def _squashed_length(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """n² / (1 + n²), and its denominator."""
    squared = vectors.square().sum(-1)
    denominator = squared + 1
    return squared / denominator, denominator


class _SquashedLength(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        lengths, denominator = _squashed_length(vectors)
        ctx.save_for_backward(vectors, denominator)
        return lengths

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        vectors, denominator = ctx.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative
            denominator = _squashed_length(vectors)[1]
        return vectors * (2 * gradient / denominator.square()).unsqueeze(-1)


class _Squash(torch.autograd.Function):
    """Its gradient takes half the operations that autograd's would."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, dim: int) -> Tensor:
        inverse, divisor = _divisors(vectors, dim)
        ctx.save_for_backward(vectors, inverse, divisor)
        ctx.dim = dim
        return vectors / divisor

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        vectors, inverse, divisor = ctx.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative
            inverse, divisor = _divisors(vectors, ctx.dim)
        direct = gradient / divisor
        along = (direct * vectors).sum(ctx.dim, keepdim=True)
        # (1 - n²) / (n² (1 + n²))
        bend = inverse.square().addcdiv(inverse, divisor, value=-2)
        return direct.addcmul(vectors, along * bend), None
