"""The capsule non-linearity, and the length that stands for a probability."""

import torch
from torch import Tensor

# Keeps the square root's gradient finite at zero; far below float32's resolution near one.
_TINY = 1e-18


def length(vectors: Tensor, dim: int = -1) -> Tensor:
    """Euclidean length in at least float32, with a finite gradient at zero."""
    return (full_precision(vectors).square().sum(dim) + _TINY).sqrt()


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """Keep each vector's direction and map its length n to n² / (1 + n²), in at least float32."""
    vectors = full_precision(vectors)
    squared = vectors.square().sum(dim, keepdim=True)
    return vectors * ((squared + _TINY).sqrt() / (1 + squared))


def full_precision(values: Tensor) -> Tensor:
    """Half-precision values as float32; wider ones as they are."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
