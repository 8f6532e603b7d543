"""What `training.precision: auto` means in a sweep, and bfloat16 on a CPU that lacks it."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from sweeper.record.trials import Trial
from sweeper.spec.configs import Configs
from sweeper.spec.space import Space
from sweeper.spec.sweep import Sweep
from sweeper.trainer import Workers
from sweeper.user_code import is_reference
from sweeper.vision.problem import auto_precision_of, problem_of
from sweeper.vision.spec.training_options import TrainingOptions

WORTHWHILE_FLOPS = 3e9
"""In a batch's forward pass. A smaller step waits for Python, and casts only add to that."""
_SAMPLED_CONFIGS = 4
_aten = torch.ops.aten
_PRODUCTS = {_aten.convolution, _aten.convolution_backward, _aten.mm, _aten.addmm, _aten.bmm}


def choose(sweep: Sweep, trials: Iterable[Trial], workers: Workers) -> str:
    """One precision for all contestants, whichever worker each of their trials lands on."""
    if earlier := next(filter(None, map(auto_precision_of, trials)), None):
        return earlier
    spaces = sweep.contestants.values()
    if any(space.kind != "model" for space in spaces):
        return "float32"  # as a program's own loop is, unless it says otherwise
    stated = (each for space in spaces for each in space.listed("training.precision"))
    if first := next((each for each in stated if each != "auto"), None):
        return first
    suits = (workers.have_gpus or all(map(_suits_a_cpu, spaces))) and _has_large_step(sweep)
    is_used = suits and workers.all_have(_bfloat16_card if workers.have_gpus else _bfloat16_cpu)
    return "bfloat16" if is_used else "float32"


def auto_precision(sweep: Sweep, device: torch.device) -> str:
    """Where no driver has chosen for the sweep, as in debugging, this process is its one worker."""
    return problem_of(sweep).precision or sweep.derived(_chosen_here, device.type)


def with_precision(options: TrainingOptions, sweep: Sweep, device: torch.device) -> TrainingOptions:
    if options.precision != "auto":
        return options
    return options.model_copy(update={"precision": auto_precision(sweep, device)})


def _chosen_here(sweep: Sweep, kind: str) -> str:
    return choose(sweep, (), Workers(kind == "cuda", lambda ability: ability()))


def _suits_a_cpu(space: Space) -> bool:
    """Scores were checked for these families. Larger kernels gain more from Winograd's
    transform, which needs float32."""
    has_own_code = any(is_reference(name) for _, name in space.components)
    is_known = space.family in ("cnn", "capsnet") and not has_own_code
    return is_known and max(space.listed("kernel_size")) <= 3


def _has_large_step(sweep: Sweep) -> bool:
    within = next(iter(sweep.by_setting().values()))
    for name, space in within.contestants.items():
        configs = Configs(within, name)
        for point in islice(configs.buildable(), _SAMPLED_CONFIGS):
            batch = space.values(point)["training.batch_size"]
            if batch * configs.costs(point)["cost/flops"] >= WORTHWHILE_FLOPS:
                return True
    return False


def _bfloat16_card() -> bool:
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def _bfloat16_cpu() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def arithmetic(options: TrainingOptions, device: torch.device) -> AbstractContextManager[Any]:
    """For a step's forward and backward passes."""
    is_lacking = options.precision == "bfloat16" and device.type == "cpu" and not _bfloat16_cpu()
    return _Emulated() if is_lacking and not options.compile else nullcontext()


class _Emulated(TorchDispatchMode):
    """Sums in float32 and rounds the result, as bfloat16 hardware does. Torch's own way is many
    times slower."""

    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if call.overloadpacket not in _PRODUCTS or args[1].dtype != torch.bfloat16:
            return call(*args, **kwargs or {})
        result = call(*_cast(args, torch.float32), **kwargs or {})
        return _cast(result, torch.bfloat16)


def _cast(values: Any, dtype: torch.dtype) -> Any:
    return tree_map_only(torch.Tensor, partial(_aten._to_copy, dtype=dtype), values)
