"""The compiled convolution, batch norm and routing, as operations that autograd knows."""

import math
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.grad import conv2d_input

from sweeper.vision.layers.kernels import compiled
from sweeper.vision.layers.kernels.switch import by_plain_form, fast_forms_apply
from sweeper.vision.layers.kernels.winograd import Geometry

# Less work than this doesn't repay building the kernels, so a rehearsal or a toy never waits.
_LEAST_MULTIPLICATIONS, _LEAST_VALUES = 2**22, 2**16
# As fitted to timed layers: transforming a number costs so many multiplications, and beyond these
# sizes the transformed kernels, or an image's patches, leave the cache.
_COST_OF_A_VALUE, _MARGIN = 12, 1.1
_MOST_KERNEL_VALUES, _MOST_VALUES_OF_A_MAP = 2**20, 2**15
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def convolves(maps: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    """Whether `narrow_conv2d` can, and should."""
    inputs, outputs, kernel = geometry.in_channels, geometry.out_channels, geometry.kernel
    fits = weight.shape == (outputs, inputs, kernel, kernel) and min(geometry.output) > 0
    return fits and pays(geometry, maps.shape[0]) and _are_within_reach(maps, weight)


def normalises(maps: Tensor, norm: nn.Module, pool: nn.Module) -> bool:
    """Whether `normalise` may stand in for these two, so that neither is called."""
    if not fast_forms_apply(maps) or type(norm) is not nn.BatchNorm2d or norm.momentum is None:
        return False
    own = norm.weight, norm.bias, norm.running_mean, norm.running_var
    return (
        (norm.training or not torch.is_grad_enabled())
        and maps.ndim == 4
        and maps.numel() >= _LEAST_VALUES
        and maps.shape[1] % compiled.LANES == 0
        and min(maps.shape[2:]) > 1
        and all(t is not None and t.shape == maps.shape[1:2] and t.is_contiguous() for t in own)
        and norm.track_running_stats
        and not any(getattr(layer, hooks) for layer in (norm, pool) for hooks in _HOOKS)
        and not nn.modules.module._has_any_global_hook()
        and _are_within_reach(maps, *own)
    )


def routes(children: Tensor, weight: Tensor) -> bool:
    """Whether `coupled_sums` can, and should, for the tensors of `SharedVotes`."""
    return (
        fast_forms_apply(children)
        and children.numel() >= _LEAST_VALUES
        and children.shape[3] >= compiled.LANES
        and children.shape[1:3] == weight.shape[1:3]
        and _are_within_reach(children, weight)
    )


def narrow_conv2d(
    maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
) -> Tensor:
    """`F.conv2d`, where `convolves` allows it. The result is channels-last."""
    _, channels, height, width = maps.shape
    geometry = Geometry(channels, len(weight), height, width, weight.shape[-1], stride, padding)
    result = _Convolution.apply(_channels_last(maps), weight, geometry)
    return result if bias is None else result.add_(bias[:, None, None])


def normalise(maps: Tensor, norm: Any, rectifies: bool, window: int = 1) -> Tensor:
    """`norm`, max pooling over a `window` of 1 or 2, and a ReLU, where `normalises` allows it."""
    if norm.training:
        norm.num_batches_tracked.add_(1)
    return _Norm.apply(_channels_last(maps), norm.weight, norm.bias, norm, window, rectifies)


def coupled_sums(wanted: Tensor, children: Tensor, none_slot: bool) -> Tensor:
    """[B, T, J, d]: the children [B, T, d, P], weighted by the softmax of `wanted @ children`."""
    return _Round.apply(wanted.contiguous(), children.contiguous(), none_slot)


def _are_within_reach(*tensors: Any) -> bool:
    """Compiled code reads memory itself, unseen by `vmap`, tangents or a counter of operations."""
    return (
        all(
            type(each) in (Tensor, nn.Parameter) and each.is_cpu and each.dtype == torch.float32
            for each in tensors
        )
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and forward_ad._current_level < 0
        and compiled.is_available()
    )


def _needs_plain_form(gradient: Tensor) -> bool:
    """For a second derivative, or a batch of gradients."""
    return torch.is_grad_enabled() or not torch._C._has_storage(gradient)


@lru_cache
def pays(geometry: Geometry, batch: int) -> bool:
    """By a count of operations and not by timing, so that a resumed trial chooses as before."""
    inputs, outputs, pixels = geometry.in_channels, geometry.out_channels, geometry.output
    direct = math.prod(pixels) * geometry.kernel**2 * inputs * outputs
    if outputs % compiled.LANES or batch * direct < _LEAST_MULTIPLICATIONS:
        return False
    if not _has_tiles(geometry):
        # oneDNN is slow only on the few channels of an image.
        return inputs < compiled.LANES and math.prod(pixels) * outputs <= _MOST_VALUES_OF_A_MAP
    points = (compiled.TILE + geometry.kernel - 1) ** 2
    tiles = math.prod(math.ceil(size / compiled.TILE) for size in pixels)
    transformed = points * tiles * (inputs * outputs + _COST_OF_A_VALUE * (inputs + outputs))
    return points * inputs * outputs <= _MOST_KERNEL_VALUES and _MARGIN * transformed < direct


def _has_tiles(geometry: Geometry) -> bool:
    """Whether Winograd's transform can do it. Any other is a product with the maps' patches."""
    return (
        geometry.kernel in compiled.POINTS
        and geometry.stride == 1
        and geometry.padding < geometry.kernel
        and geometry.in_channels % compiled.LANES == 0
    )


def _channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


def _empty_maps(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


@cache
def _to_points(kernel: int) -> Tensor:
    along_an_axis = compiled.powers(kernel, kernel)
    return torch.from_numpy(np.kron(along_an_axis, along_an_axis).astype(np.float32))


def _convolve(
    maps: Tensor,
    results: Tensor,
    weight: Tensor,
    geometry: Geometry,
    finds_weight: bool = False,
    is_adjoint: bool = False,
) -> None:
    """The adjoint is a convolution too: with the kernel turned round, and its channels swapped."""
    (images, inputs, height, width), kernel = maps.shape, geometry.kernel
    start, padding, strides = weight.data_ptr(), geometry.padding, weight.stride()
    if is_adjoint:
        start, padding = start + 4 * (kernel - 1) * sum(strides[2:]), kernel - 1 - padding
        strides = strides[1], strides[0], -strides[2], -strides[3]
    compiled.call(
        "convolve",
        finds_weight,
        *(images, height, width, inputs, results.shape[1], kernel, geometry.stride, padding),
        _to_points(kernel) if _has_tiles(geometry) else None,
        maps,
        results,
        start,
        *strides,
    )


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
        results = _empty_maps(maps.shape[0], geometry.out_channels, *geometry.output)
        _convolve(maps, results, weight, geometry)
        ctx.save_for_backward(maps, weight)
        ctx.geometry = geometry
        return results

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), geometry = ctx.saved_tensors, ctx.geometry
        shape = {"stride": geometry.stride, "padding": geometry.padding}
        if _needs_plain_form(gradient):
            return *by_plain_form(partial(torch.conv2d, **shape), (maps, weight), gradient), None
        gradient, for_maps, for_weight = _channels_last(gradient), None, None
        if ctx.needs_input_grad[1]:
            for_weight = torch.empty_like(weight)
            _convolve(_channels_last(maps), gradient, for_weight, geometry, finds_weight=True)
        if ctx.needs_input_grad[0] and _has_tiles(geometry):
            for_maps = _empty_maps(*maps.shape)
            _convolve(gradient, for_maps, weight, geometry, is_adjoint=True)
        elif ctx.needs_input_grad[0]:
            for_maps = conv2d_input(maps.shape, weight, gradient, **shape)
        return for_maps, for_weight, None


def _plain_norm(
    maps: Tensor, weight: Tensor, bias: Tensor, epsilon: float, window: int, rectifies: bool
) -> Tensor:
    maps = F.max_pool2d(F.batch_norm(maps, None, None, weight, bias, True, eps=epsilon), window)
    return maps.relu() if rectifies else maps


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        maps: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: Any,
        window: int,
        rectifies: bool,
    ) -> Tensor:
        images, channels, height, width = maps.shape
        results = _empty_maps(images, channels, height // window, width // window)
        mean, inverse = torch.empty_like(weight), torch.empty_like(weight)
        ctx.sizes, ctx.epsilon = (images, height, width, channels, window, rectifies), norm.eps
        compiled.call(
            "normalise",
            *(*ctx.sizes, norm.training, float(norm.eps), float(norm.momentum)),
            *(maps, results, weight, bias, norm.running_mean, norm.running_var, mean, inverse),
            *(None, None, None),
        )
        ctx.save_for_backward(maps, weight, bias, mean, inverse)
        return results

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, bias, mean, inverse = ctx.saved_tensors
        if _needs_plain_form(gradient):
            *_, window, rectifies = ctx.sizes
            plain = partial(_plain_norm, epsilon=ctx.epsilon, window=window, rectifies=rectifies)
            return *by_plain_form(plain, (maps, weight, bias), gradient), None, None, None
        found = _empty_maps(*maps.shape), torch.empty_like(weight), torch.empty_like(bias)
        compiled.call(
            "normalise",
            *(*ctx.sizes, False, 0.0, 0.0),
            *(_channels_last(maps), _channels_last(gradient), weight, bias, None, None),
            *(mean, inverse, *found),
        )
        return *found, None, None, None


def _plain_round(wanted: Tensor, children: Tensor, none_slot: bool) -> Tensor:
    couplings = F.pad(wanted @ children, (0, 0, 0, none_slot)).softmax(-2)
    return couplings[..., : wanted.shape[2], :] @ children.mT


class _Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wanted: Tensor, children: Tensor, none_slot: bool) -> Tensor:
        images, types, parents, dimension = wanted.shape
        ctx.sizes = images * types, parents, dimension, children.shape[3], none_slot
        ctx.save_for_backward(wanted, children)
        weighted = torch.empty_like(wanted)
        compiled.call("route", *ctx.sizes, wanted, children, weighted, None, None)
        return weighted

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if _needs_plain_form(gradient):
            plain = partial(_plain_round, none_slot=ctx.sizes[-1])
            return *by_plain_form(plain, ctx.saved_tensors, gradient), None
        inputs = [each.contiguous() for each in ctx.saved_tensors]
        found = [torch.empty_like(each) for each in inputs]
        compiled.call("route", *ctx.sizes, *inputs, gradient.contiguous(), *found)
        return *found, None
