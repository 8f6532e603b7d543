"""Torch's global switches, such as TF32, kept to the code that set them.

Arms share a process, and Python runs a module only once. So what each module sets is noted as it
runs, and set again wherever it is imported again: each arm finds what a process of its own would.
"""

import builtins
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from importlib.machinery import SourceFileLoader
from itertools import accumulate
from operator import attrgetter
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from sweeper.user_code.tracebacks import is_users_file

Switches = dict[str, Any]
_Access = tuple[Callable[[], Any], Callable[[Any], Any]]


def _attribute(path: str) -> _Access:
    owner, _, name = f"backends.{path}".rpartition(".")
    found = attrgetter(owner)(torch)
    return partial(getattr, found, name), partial(setattr, found, name)


def _precision(backend: str, operation: str) -> _Access:
    # Not all of these have a public name, and mkldnn's own sets that of every backend.
    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    return partial(read, backend, operation), partial(write, backend, operation)


def _attention(kind: str) -> _Access:
    cuda = torch.backends.cuda
    return getattr(cuda, f"{kind}_sdp_enabled"), getattr(cuda, f"enable_{kind}_sdp")


def _autocast(device: str) -> dict[str, _Access]:
    pairs: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
        "enabled": (torch.is_autocast_enabled, torch.set_autocast_enabled),
        "dtype": (torch.get_autocast_dtype, torch.set_autocast_dtype),
    }
    return {
        f"autocast.{device}.{name}": (partial(read, device), partial(write, device))
        for name, (read, write) in pairs.items()
    }


def _default_device() -> str:
    """`torch.get_default_device` would open a CUDA context, and counts `with torch.device` too."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return str(context.device) if context else ""


_OF_THE_LOOP: dict[str, _Access] = {
    "grad_enabled": (torch.is_grad_enabled, torch.set_grad_enabled),
    "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "default_device": (_default_device, lambda name: torch.set_default_device(name or None)),
    **_autocast("cpu"),
    **_autocast("cuda"),
}
"""A script sets these for its own loop. Sweeper's loop takes them from the spec."""
# Setting one may change those after it, so the order matters.
_SWITCHES: dict[str, _Access] = {
    "float32_matmul_precision": (
        torch.get_float32_matmul_precision,
        torch.set_float32_matmul_precision,
    ),
    **{
        path: _attribute(path)
        for path in (
            *("cudnn.allow_tf32", "cudnn.benchmark", "cudnn.deterministic", "cudnn.enabled"),
            *("mkldnn.deterministic", "mkldnn.enabled", "opt_einsum.enabled"),
            "cuda.matmul.allow_fp16_accumulation",
            "cuda.matmul.allow_fp16_reduced_precision_reduction",
            "cuda.matmul.allow_bf16_reduced_precision_reduction",
        )
    },
    "fp32_precision": _precision("generic", "all"),
    **{
        f"{backend}.{operation}.fp32_precision": _precision(backend, operation)
        for backend in ("cuda", "mkldnn")
        for operation in ("all", "matmul", "conv", "rnn")
    },
    **{f"{kind}_sdp": _attention(kind) for kind in ("flash", "mem_efficient", "math", "cudnn")},
    "mha_fastpath": (
        torch.backends.mha.get_fastpath_enabled,
        torch.backends.mha.set_fastpath_enabled,
    ),
    "deterministic_algorithms": (
        torch.get_deterministic_debug_mode,
        torch.set_deterministic_debug_mode,
    ),
    "detect_anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "flush_denormal": (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "numpy_errors": (np.geterr, lambda errors: np.seterr(**errors)),
    **_OF_THE_LOOP,
}
_SET_BY: dict[str, Switches] = {}
"""By module, for the few that set any."""
_usual: ContextVar[Switches | None] = ContextVar("usual", default=None)
"""What all arms start from. None outside `kept_apart`, and in other threads."""


@contextmanager
def kept_apart(own: Switches | None = None) -> Iterator[None]:
    """Whatever is switched inside is undone. `own`, empty at first, carries it to a next block."""
    with ExitStack() as undo:
        undo.callback(_write, _read())
        if _usual.get() is None:
            make_cudnn_exact()
            undo.callback(_usual.reset, _usual.set(_read()))
            undo.enter_context(_watching_imports())
        if own is not None:
            _write(own)
            undo.callback(lambda: own.update(_read()))
        yield


def switch_as_set_by(reference: str) -> None:
    """Inside `kept_apart`, set what importing it did."""
    _set_again([*_packages(reference.partition(":")[0]), reference])


@contextmanager
def noting_switches(name: str) -> Iterator[None]:
    """Inside `kept_apart`: notes what a module sets, whichever file happens to import it first."""
    before = _read()
    _write(_usual.get() or before)
    _set_again(_packages(name.rpartition(".")[0]))
    start = _read()
    try:
        yield
        _remember(name, _changes(start))
    finally:
        _write(before)
    _set_again([name])


def switched() -> Switches:
    """Inside `kept_apart`, what the user's code has changed."""
    return _changes(_usual.get() or _read())


def make_cudnn_exact() -> None:
    """Inside `kept_apart` it was so from the start, and the user's code has the last word."""
    if _usual.get() is None:
        torch.backends.cudnn.allow_tf32 = False  # or float32 would have ten bits of precision
        torch.backends.cudnn.deterministic = True  # or a seed would not fix the weights


@contextmanager
def _watching_imports() -> Iterator[None]:
    run, load = SourceFileLoader.exec_module, builtins.__import__

    def run_and_note(loader: SourceFileLoader, module: ModuleType) -> None:
        if _usual.get() is None:
            return run(loader, module)
        if is_users_file(loader.path):
            with noting_switches(module.__name__):
                return run(loader, module)
        # A library may be imported in the middle of a step, whose state must stay as it is.
        before = _read()
        run(loader, module)
        _remember(module.__name__, _changes(before))

    def load_and_set(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        module = load(name, globals, locals, fromlist, level)
        if _SET_BY and _usual.get() is not None:
            name = module.__name__ if level else name
            _set_again([*_packages(name), *(f"{name}.{each}" for each in fromlist or ())])
        return module

    with (
        patch.object(SourceFileLoader, "exec_module", run_and_note),
        patch.object(builtins, "__import__", load_and_set),
    ):
        yield


def _packages(module: str) -> Iterator[str]:
    return accumulate(module.split("."), "{}.{}".format)


def _remember(name: str, switches: Switches) -> None:
    _SET_BY.pop(name, None)
    if kept := {key: value for key, value in switches.items() if key not in _OF_THE_LOOP}:
        _SET_BY[name] = kept


def _set_again(names: Iterable[str]) -> None:
    for switches in filter(None, map(_SET_BY.get, names)):
        # More threads than a trial was given would take the cores of other trials.
        most = (_usual.get() or _read())["threads"]
        wanted = _read() | switches
        _write(wanted | {"threads": min(most, wanted["threads"])})


def _changes(before: Switches) -> Switches:
    return {name: value for name, value in _read().items() if value != before[name]}


def _read() -> Switches:
    return {name: _value(name) for name in _SWITCHES}


def _value(name: str) -> Any:
    try:
        return _SWITCHES[name][0]()
    except RuntimeError:  # Torch won't read an older TF32 switch once a newer one disagrees.
        return None


def _write(switches: Switches) -> None:
    for name, value in switches.items():
        if value is not None and _value(name) != value:
            _SWITCHES[name][1](value)
