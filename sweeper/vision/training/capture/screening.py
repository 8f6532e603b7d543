"""Finds what a graph can't hold: Python state that changes, and certain operations.

A graph replays the device's operations and runs no Python, and comparing a few replays can't show
that a counter would have flipped a switch in the ninth epoch. But if one run leaves all that its
code can reach as it was, then so does the next, and every run issues the same operations. So
`PythonState` follows attributes, containers, closures and globals, and refuses what it can't see.
"""

import builtins
import dis
import sys
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from itertools import zip_longest
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_PYTHONS = {"builtins", "abc", "collections", "functools", "itertools", "math", "typing"}
_STEADY = _PYTHONS | {"operator", "_operator", "pydantic", "sweeper", "torch", "torchvision"}
"""Packages whose code depends only on its arguments and on the global random generators."""
_COMPILED = ("torch.jit", "torch._dynamo", "torch.fx")
_REACH_OUTSIDE = (open, print, input, breakpoint, eval, exec, globals, id, __import__)
_CONSTANTS = (type(None), int, float, complex, str, bytes, range, slice, Enum, PurePath, np.number)
_TORCH_CONSTANTS = (torch.dtype, torch.device, torch.memory_format)
_UNNAMED = ("_modules", "_parameters", "_buffers")
_Members = Iterator[tuple[object, object]]
_KNOWN_LIBRARIES = ("aten", "prim", "prims", "profiler", "torchvision")


class Uncapturable(Exception):
    """Says why the work can't be a graph."""


class PythonState:
    def __init__(self, roots: Mapping[str, object], device: torch.device) -> None:
        self.tensors: list[Tensor] = []
        self._modes: list[tuple[torch.nn.Module, bool]] = []
        self._device = device
        self._objects: dict[int, object] = {}  # kept alive, so that no id is used twice
        self._values: list[tuple[str, object]] = []
        hooks = {k: v for k, v in vars(torch.nn.modules.module).items() if k.startswith("_global")}
        waiting = deque({**roots, "torch.nn": hooks}.items())
        while waiting:
            path, value = waiting.popleft()
            self._values.append((path, self._summary(path, value)))
            if not _is_constant(value) and id(value) not in self._objects:
                self._objects[id(value)] = value
                if isinstance(value, torch.nn.Module):
                    self._modes.append((value, value.training))
                waiting += ((_joined(path, key), member) for key, member in _members(path, value))
        self._gradients = [(tensor, tensor.grad) for tensor in self.tensors if tensor.is_leaf]

    def restore_modes_and_gradients(self) -> None:
        """What a step that was cut short leaves behind."""
        for module, is_training in self._modes:
            module.training = is_training
        for tensor, gradient in self._gradients:
            tensor.grad = gradient

    def difference(self, later: "PythonState") -> str | None:
        """The name of the first thing that has changed."""
        pairs = zip_longest(self._values, later._values)
        return next(((new or old)[0] for old, new in pairs if old != new), None)

    def _summary(self, path: str, value: object) -> object:
        if _is_constant(value):
            return repr(value)
        if isinstance(value, Tensor):
            if value.device.type != self._device.type or value.layout is not torch.strided:
                raise Uncapturable(f"{path} is not a dense tensor on the device")
            self.tensors.append(value)
            return id(value), value.data_ptr(), value.shape, value.stride(), value.requires_grad
        return (type(value), len(value)) if isinstance(value, dict | list | tuple) else id(value)


def _members(path: str, value: Any) -> _Members:
    if isinstance(value, ModuleType | BuiltinFunctionType):
        yield from _of_library(path, value)
    elif isinstance(value, FunctionType):
        yield from _of_function(value)
    elif isinstance(value, type):
        yield from _of_class(value)
    elif isinstance(value, MethodType):
        yield from (("", value.__self__), ("", value.__func__))
    elif isinstance(value, staticmethod | classmethod):
        yield "", value.__func__
    elif isinstance(value, property):
        yield from (("", value.fget), ("", value.fset))
    elif isinstance(value, partial):
        yield from (("", value.func), ("", value.args), ("", value.keywords))
    elif isinstance(value, weakref.ref):
        yield "", value()
    else:
        yield from _of_instance(path, value)


def _of_library(path: str, value: Any) -> _Members:
    owner = getattr(value, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType) and not value.__module__:
        yield "", owner  # of a method such as `[].append`
    elif isinstance(value, ModuleType):
        if not _is_steady(value.__name__):
            raise Uncapturable(f"{path.rpartition('.')[0]} uses the module {value.__name__}")
    elif value in _REACH_OUTSIDE or not _is_steady(value.__module__ or "torch"):
        raise Uncapturable(f"{path.rpartition('.')[0]} calls {value.__name__}")


def _of_function(function: FunctionType) -> _Members:
    # A library's decorator holds the user's function in its closure.
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            if name != "__class__":
                yield name, cell.cell_contents
    if _is_steady(function.__globals__.get("__name__", "")):
        return
    yield from vars(function).items()
    yield from (("defaults", function.__defaults__), ("defaults", function.__kwdefaults__))
    for name, is_import in _outer_names(function.__code__):
        if is_import:
            yield name, sys.modules.get(name) or ModuleType(name)
        else:
            yield name, function.__globals__.get(name, getattr(builtins, name, None))


def _of_class(kind: type, is_built: bool = False) -> _Members:
    for base in kind.__mro__:
        if _is_steady(base.__module__):
            continue
        for name, member in vars(base).items():
            is_bookkeeping = name.startswith(("__", "_abc_")) and not callable(member)
            if not (is_bookkeeping or name == "__repr__" or (is_built and name == "__init__")):
                yield name, member


def _of_instance(path: str, value: Any) -> _Members:
    kind = type(value)
    if isinstance(value, dict):
        for number, (key, member) in enumerate(value.items()):
            yield from [(key, member)] if _is_constant(key) else [(number, key), (number, member)]
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from enumerate(value)
    elif isinstance(value, Tensor):
        yield "grad", value.grad if value.is_leaf else None
        yield from (("hooks", value._backward_hooks), ("hooks", value._post_accumulate_grad_hooks))
    elif not hasattr(value, "__dict__") or kind.__module__.startswith((*_COMPILED, "functools")):
        raise Uncapturable(f"{path} is a {kind.__name__}, whose state can't be watched")
    yield from getattr(value, "__dict__", {}).items()
    yield from _of_class(kind, is_built=True)


@cache
def _outer_names(code: CodeType) -> list[tuple[str, bool]]:
    """The globals that code names, and the modules that it imports."""
    names = [
        (each.argval, each.opname == "IMPORT_NAME")
        for each in dis.get_instructions(code)
        if each.opname.endswith(("_GLOBAL", "_NAME"))
    ]
    inner = (_outer_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return list(dict.fromkeys(sum(inner, names)))


def _is_constant(value: object) -> bool:
    return isinstance(value, _CONSTANTS + _TORCH_CONSTANTS) or value is Ellipsis


def _is_steady(module: str) -> bool:
    return module.partition(".")[0] in _STEADY


def _joined(path: str, key: object) -> str:
    return path if key == "" or key in _UNNAMED else f"{path}.{key}"


class Screening(TorchDispatchMode):
    """Watches one run of the work for operations that a graph can't hold."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.borrowed: list[Tensor] = []
        """The tensors that the work found ready. A graph knows only their addresses, so they must
        outlive it, even if they fall out of a cache."""
        self._device = device
        self._addresses: set[int] = set()
        self._complaint = ""

    def raise_complaint(self) -> None:
        if self._complaint:
            raise Uncapturable(self._complaint)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = _tensors((args, kwargs))
        self.borrowed += [tensor for tensor in inputs if self._is_new(tensor)]
        outputs: list[Tensor] = []
        try:
            result = func(*args, **kwargs or {})
            outputs = _tensors(result)
        finally:
            if not self._complaint and (fault := self._fault(func, inputs, outputs)):
                self._complaint = f"{func.overloadpacket} {fault}"
        for tensor in outputs:
            self._is_new(tensor)
        return result

    def _is_new(self, tensor: Tensor) -> bool:
        known = len(self._addresses)
        if tensor.layout is torch.strided:
            self._addresses.add(tensor.untyped_storage().data_ptr())
        return len(self._addresses) > known

    def _fault(self, func: Any, inputs: list[Tensor], outputs: list[Tensor]) -> str | None:
        here = [t for t in inputs + outputs if t.device.type == self._device.type]
        elsewhere = [t for t in inputs + outputs if t.device.type != self._device.type]
        if func.namespace not in _KNOWN_LIBRARIES:
            return "is not one of torch's own operations"
        if not here:
            is_random = elsewhere and torch.Tag.nondeterministic_seeded in func.tags
            return "draws random numbers on the CPU" if is_random else None
        if any(tensor.numel() > 1 for tensor in elsewhere):
            return "uses a tensor on the CPU"
        if func is torch.ops.aten.index.Tensor:
            has_open_shape = any(index.dtype == torch.bool for index in inputs[1:])
        else:
            has_open_shape = torch.Tag.dynamic_output_shape in func.tags
        if has_open_shape or torch.Tag.data_dependent_output in func.tags:
            return "reads a value back from the device"
        return None


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]
