"""A model's size and arithmetic, found without allocating one that is too large.

The arithmetic is that of convolutions and matrix products, with a multiply-add as 2. A layer that
takes a short cut states the plain form's count with a method `textbook_flops(*inputs) -> int`.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode
from torch.utils.weak import WeakTensorKeyDictionary

from sweeper.errors import InputError, UnbuildableError
from sweeper.user_code import describe_error, is_reference
from sweeper.user_code.isolation import forked_generators, quietly
from sweeper.vision.models import registry
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.builder import Builder, construct_within, sample_images
from sweeper.vision.models.registry import split_priors
from sweeper.vision.task import Task

_BYTES_PER_PARAMETER = 12
"""The least that a trial holds: the weights, and their gradients or the copies that save them."""


@dataclass(frozen=True)
class Costs:
    params: int
    inference_params: int
    """Without the parts used only in training."""
    flops: int
    """Textbook forward operations for one image."""


_MEASURED: ContextVar[dict[str, Costs]] = ContextVar("measured")


@contextlib.contextmanager
def measuring_once() -> Iterator[None]:
    """For one command, during which the user's code stays as it is."""
    token = _MEASURED.set({})
    try:
        yield
    finally:
        _MEASURED.reset(token)


def measure(
    name: str,
    options: Mapping[str, Any],
    task: Task,
    max_params: int | None = None,
) -> Costs:
    """Raises UnbuildableError where the options make no model for the task, or too large a one."""
    options, priors = split_priors(registry.resolve(name)[0], options)
    config = name, dict(sorted(options.items())), priors.inner_task(task), max_params
    known, key = _MEASURED.get({}), repr(config)
    if key not in known:
        known[key] = _without_priors(*config)
    return replace(known[key], flops=priors.flops(known[key].flops, task))


def _without_priors(
    name: str, options: Mapping[str, Any], task: Task, max_params: int | None
) -> Costs:
    with forked_generators(seed=0), quietly():
        try:
            # A user's module may read values, which the meta device lacks.
            if is_reference(name):
                model = _own_model(name, options, task, max_params)
                images = sample_images(task, 2)
            else:
                with torch.device("meta"), _WithoutInitialValues():
                    model = registry.build(name, options, task)
                    images = torch.zeros(1, task.channels, task.image_size, task.image_size)
            params = sum(parameter.numel() for parameter in model.parameters())
            _check_limit(params, max_params)
            if (flops := model.flops_for_an_image()) is None:
                with images.device, torch.no_grad():
                    # The built-in families' layers state their own counts.
                    total = count_flops(model.eval(), images, is_reference(name))
                flops = total // len(images)
        except InputError:
            raise
        except Exception as error:
            raise UnbuildableError(f"torch can't make it: {describe_error(error):.300}") from error
    unused = sum(parameter.numel() for parameter in model.training_only_parameters())
    return Costs(params, params - unused, flops)


def lacking_memory(params: float) -> str | None:
    """The complaint about a model that this machine could not train."""
    needed, memory = params * _BYTES_PER_PARAMETER, psutil.virtual_memory().total
    if needed <= memory:
        return None
    return (
        f"{params:,.0f} parameters need at least {needed / 2**30:,.1f} GiB of memory to train, "
        f"and this machine has {memory / 2**30:,.1f} GiB."
    )


class _WithoutInitialValues(TorchFunctionMode):
    """Skips `nn.init`, which is slow on the meta device and has no values to set there."""

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(call, "__module__", None) == torch.nn.init.__name__:
            return kwargs["tensor"]
        return call(*args, **kwargs or {})


def _own_model(name: str, options: Mapping[str, Any], task: Task, max_params: int | None) -> Model:
    def check_size(params: int) -> None:
        _check_limit(params, max_params)
        if complaint := lacking_memory(params):
            raise UnbuildableError(complaint)

    builder = Builder.of(name, registry.resolve(name)[0].options.parse(options), task)
    return builder.prototype(functools.partial(construct_within, max_params, check_size)).model


def _check_limit(params: int, max_params: int | None) -> None:
    if max_params is not None and params > max_params:
        raise UnbuildableError(
            f"{params:,} parameters are over search.max_params ({max_params:,})."
        )


def count_flops(model: nn.Module, images: Tensor, every_product: bool) -> int:
    """Without `every_product`, only the operations that torch's own counter knows are counted."""
    counter = FlopCounterMode(display=False, custom_mapping=_formulas() if every_product else None)
    correction = 0
    totals_on_entry: list[int] = []

    def enter(layer: nn.Module, inputs: Any) -> None:
        totals_on_entry.append(counter.get_total_flops() + correction)

    def leave(layer: Any, inputs: Any, output: Any) -> None:
        nonlocal correction
        total = totals_on_entry.pop() + layer.textbook_flops(*inputs)
        correction = total - counter.get_total_flops()

    with contextlib.ExitStack() as undo:
        for layer in model.modules():
            if hasattr(layer, "textbook_flops"):
                undo.enter_context(layer.register_forward_pre_hook(enter))
                undo.enter_context(layer.register_forward_hook(leave))
        # Frozen, as torch's counter trips over a view of a parameter, such as a class token.
        for parameter in model.parameters():
            undo.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        if every_product:
            # The fast path would run a whole transformer layer as one operation.
            attention = torch.backends.mha
            undo.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
        with counter:
            model(images)
    return counter.get_total_flops() + correction


def _formulas() -> dict[Any, Callable[..., int]]:
    """The multiply-adds of each operation that torch's counter takes to be free."""
    aten, products = torch.ops.aten, WeakTensorKeyDictionary()

    def multiplied(out: Tensor, left: Any, right: Any) -> int:
        if isinstance(right, Tensor) and right is not left and min(left.dim(), right.dim()):
            products[out] = True
        return 0

    def rows(tensor: Tensor) -> int:
        return math.prod(tensor.shape[:-1])

    counts: dict[Any, Callable[..., int]] = {
        aten.mkldnn_rnn_layer: lambda out, x, ih, hh, *_: rows(x) * (ih.numel() + hh.numel()),
        aten._scaled_dot_product_flash_attention_for_cpu: lambda out, q, k, v, *_: (
            rows(q) * k.shape[-2] * (q.shape[-1] + v.shape[-1])
        ),
        aten._trilinear: lambda out, x, weight, y, *_: (
            rows(x) * weight.numel() + out.numel() * y.shape[-1]
        ),
        aten.dot: lambda out, x, y: x.numel(),
        aten.mv: lambda out, matrix, x: matrix.numel(),
        aten.addmv: lambda out, bias, matrix, x: matrix.numel(),
        aten.addbmm: lambda out, bias, x, y: x.numel() * y.shape[-1],
        aten._cdist_forward: lambda out, x, *_: out.numel() * x.shape[-1],
        aten._euclidean_dist: lambda out, x, *_: out.numel() * x.shape[-1],
        # `(a * b).sum(...)` is a matrix product written out, as routing usually is.
        aten.mul: multiplied,
        aten.sum: lambda out, x, *_: x.numel() if products.pop(x, False) else 0,
    }
    if deformable := getattr(torch.ops.torchvision, "deform_conv2d", None):
        counts[deformable] = lambda out, x, weight, *_: out.numel() * weight[0].numel()
    return {operation: _as_formula(count) for operation, count in counts.items()}


def _as_formula(count: Callable[..., int]) -> Callable[..., int]:
    def formula(*arguments: Any, out_val: Any, **keywords: Any) -> int:
        return 2 * count(out_val, *arguments)

    formula._get_raw = True  # type: ignore[attr-defined]  # Tensors, not their shapes.
    return formula
