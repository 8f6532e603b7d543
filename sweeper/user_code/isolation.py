"""What the user's code changes for the whole process, kept to the code that changed it.

That is the global random generators, and switches such as torch's TF32. Arms share a process, and
Python runs a module only once. So the switches that each module sets are noted as it runs, and set
again wherever it is imported again: each arm finds what a process of its own would.

Torch need not be installed. It takes part from the moment that anything else imports it.
"""

import builtins
import importlib
import io
import pdb
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from itertools import accumulate
from operator import attrgetter
from types import ModuleType
from typing import Any

import numpy as np

from sweeper.user_code.tracebacks import is_users_file

Switches = dict[str, Any]
_Accessors = dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]
"""By switch, the functions that read it and write it."""

_OF_THE_LOOP = ("grad_enabled", "default_dtype", "default_device", "autocast.")
"""A script sets these for its own loop. Sweeper's loop takes them from the spec."""
_EXACT = {"cudnn.allow_tf32": False, "cudnn.deterministic": True}
"""Or float32 would have ten bits of precision, and a seed would not fix the weights."""
_SET_BY: dict[str, Switches] = {}
"""By module, for the few that set any."""
_usual: ContextVar[Switches | None] = ContextVar("usual", default=None)
"""What all arms start from. None outside `kept_apart`, and in other threads."""
_awaiting_torch: ContextVar[tuple[Callable[[Any], None], ...]] = ContextVar("awaiting", default=())
aloud: ContextVar[bool] = ContextVar("aloud", default=False)
"""Set while what would run `quietly` is being debugged."""


def loaded_torch() -> Any:
    """None unless something has imported it. If another thread is doing so, this waits."""
    return importlib.import_module("torch") if sys.modules.get("torch") else None


@contextmanager
def once_torch_is_loaded(action: Callable[[Any], None]) -> Iterator[None]:
    """Inside `kept_apart`: calls `action` with torch now, or as soon as the block imports it."""
    with ExitStack() as undo:
        if torch := loaded_torch():
            action(torch)
        else:
            undo.enter_context(_set(_awaiting_torch, (*_awaiting_torch.get(), action)))
        yield


def seed_generators(seed: int, *, cuda: bool = True) -> None:
    """Torch's, NumPy's and Python's."""
    if torch := loaded_torch():
        (torch.manual_seed if cuda else torch.default_generator.manual_seed)(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def forked_generators(seed: int | None = None, device: Any = None) -> Iterator[None]:
    """Draws inside, from `seed` if one is given, leave the caller's numbers as they were."""
    on_gpu = device is not None and device.type == "cuda"
    with ExitStack() as undo:
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        if torch := loaded_torch():
            undo.enter_context(torch.random.fork_rng([device] if on_gpu else []))
        if seed is not None:
            seed_generators(seed, cuda=on_gpu)
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """For Sweeper's own passes through the user's code, which should leave no trace."""
    with kept_apart(), ExitStack() as undo:
        if not aloud.get():
            undo.enter_context(redirect_stdout(io.StringIO()))
            undo.enter_context(breakpoints_replaced(lambda *_, **__: None))
        yield


@contextmanager
def breakpoints_replaced(stand_in: Callable[..., Any]) -> Iterator[None]:
    with replaced(sys, "breakpointhook", stand_in), replaced(pdb, "set_trace", stand_in):
        yield


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def kept_apart(own: Switches | None = None) -> Iterator[None]:
    """Whatever is switched inside is undone. `own`, empty at first, carries it to a next block."""
    with ExitStack() as undo:
        if _usual.get() is None:
            undo.enter_context(_usual_switches())
        undo.callback(_restore, _read())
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
    _restore({})
    _set_again(_packages(name.rpartition(".")[0]))
    start = _read()
    try:
        yield
        _remember(name, _changes(start))
    finally:
        _restore(before)
    _set_again([name])


def switched() -> Switches:
    """Inside `kept_apart`, what the user's code has changed."""
    return _changes({})


def make_cudnn_exact() -> None:
    """Inside `kept_apart` it was so from the start, and the user's code has the last word."""
    if _usual.get() is None:
        _write(_EXACT)


@contextmanager
def _usual_switches() -> Iterator[None]:
    usual = _read()

    def add_those_of(torch: Any) -> None:
        undo.callback(_write, _read(_accessors_of(torch)))
        _write(_EXACT)
        usual.update(_read(_accessors_of(torch)))

    with (
        ExitStack() as undo,
        _set(_usual, usual),
        _watching_imports(),
        once_torch_is_loaded(add_those_of),
    ):
        yield


@contextmanager
def _watching_imports() -> Iterator[None]:
    run, load = SourceFileLoader.exec_module, builtins.__import__

    def run_and_note(loader: SourceFileLoader, module: ModuleType) -> None:
        if _usual.get() is None:
            run(loader, module)
        elif module.__name__ == "torch":
            with _set(_usual, None):  # Its switches can't be read until it is whole.
                run(loader, module)
            for action in _awaiting_torch.get():
                action(module)
        elif is_users_file(loader.path):
            with noting_switches(module.__name__):
                run(loader, module)
        else:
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
        replaced(SourceFileLoader, "exec_module", run_and_note),
        replaced(builtins, "__import__", load_and_set),
    ):
        yield


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _packages(module: str) -> Iterator[str]:
    return accumulate(module.split("."), "{}.{}".format)


def _remember(name: str, switches: Switches) -> None:
    _SET_BY.pop(name, None)
    if kept := {key: value for key, value in switches.items() if not key.startswith(_OF_THE_LOOP)}:
        _SET_BY[name] = kept


def _set_again(names: Iterable[str]) -> None:
    for switches in filter(None, map(_SET_BY.get, names)):
        wanted = _read() | switches
        if most := (_usual.get() or _read()).get("threads"):
            # More threads than a trial was given would take the cores of other trials.
            wanted["threads"] = min(most, wanted["threads"])
        _write(wanted)


def _changes(before: Switches) -> Switches:
    now = _read()
    before = now | (_usual.get() or {}) | before
    return {name: value for name, value in now.items() if value != before[name]}


def _restore(before: Switches) -> None:
    """Those that it lacks, as torch was loaded since, get their usual values."""
    _write((_usual.get() or {}) | before)


def _read(accessors: _Accessors | None = None) -> Switches:
    return {name: _value(read) for name, (read, _) in (accessors or _all_accessors()).items()}


def _value(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except RuntimeError:  # Torch won't read an older TF32 switch once a newer one disagrees.
        return None


def _write(switches: Switches) -> None:
    accessors = _all_accessors()
    for name, value in switches.items():
        read, write = accessors[name]
        if value is not None and _value(read) != value:
            write(value)


def _all_accessors() -> _Accessors:
    of_numpy: _Accessors = {"numpy_errors": (np.geterr, lambda errors: np.seterr(**errors))}
    torch = loaded_torch()
    return _accessors_of(torch) | of_numpy if torch else of_numpy


@cache
def _accessors_of(torch: Any) -> _Accessors:
    """Setting one may change those after it, so the order matters."""
    cuda, mha = torch.backends.cuda, torch.backends.mha

    def attribute(path: str) -> tuple[Any, Any]:
        owner, _, name = f"backends.{path}".rpartition(".")
        found = attrgetter(owner)(torch)
        return partial(getattr, found, name), partial(setattr, found, name)

    def precision(backend: str, operation: str) -> tuple[Any, Any]:
        # Not all of these have a public name, and mkldnn's own sets that of every backend.
        read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
        return partial(read, backend, operation), partial(write, backend, operation)

    def default_device() -> str:
        # `torch.get_default_device` would open a CUDA context, and counts `with torch.device` too.
        context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        return str(context.device) if context else ""

    attributes = (
        *("cudnn.allow_tf32", "cudnn.benchmark", "cudnn.deterministic", "cudnn.enabled"),
        *("mkldnn.deterministic", "mkldnn.enabled", "opt_einsum.enabled"),
        "cuda.matmul.allow_fp16_accumulation",
        "cuda.matmul.allow_fp16_reduced_precision_reduction",
        "cuda.matmul.allow_bf16_reduced_precision_reduction",
    )
    autocast = {
        "enabled": (torch.is_autocast_enabled, torch.set_autocast_enabled),
        "dtype": (torch.get_autocast_dtype, torch.set_autocast_dtype),
    }
    return {
        "float32_matmul_precision": (
            torch.get_float32_matmul_precision,
            torch.set_float32_matmul_precision,
        ),
        **{path: attribute(path) for path in attributes},
        "fp32_precision": precision("generic", "all"),
        **{
            f"{backend}.{operation}.fp32_precision": precision(backend, operation)
            for backend in ("cuda", "mkldnn")
            for operation in ("all", "matmul", "conv", "rnn")
        },
        **{
            kind: (getattr(cuda, f"{kind}_enabled"), getattr(cuda, f"enable_{kind}"))
            for kind in ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp")
        },
        "mha_fastpath": (mha.get_fastpath_enabled, mha.set_fastpath_enabled),
        "deterministic_algorithms": (
            torch.get_deterministic_debug_mode,
            torch.set_deterministic_debug_mode,
        ),
        "detect_anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "flush_denormal": (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
        "threads": (torch.get_num_threads, torch.set_num_threads),
        "grad_enabled": (torch.is_grad_enabled, torch.set_grad_enabled),
        "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "default_device": (default_device, lambda name: torch.set_default_device(name or None)),
        **{
            f"autocast.{device}.{name}": (partial(read, device), partial(write, device))
            for device in ("cpu", "cuda")
            for name, (read, write) in autocast.items()
        },
    }
