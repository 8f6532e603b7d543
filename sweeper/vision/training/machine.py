"""What this process may really use of the machine that it runs on."""

import os
import re
import shutil

import psutil
import torch


def allowed_cores() -> int:
    """Within what `taskset` or Slurm gave it."""
    process = psutil.Process()
    # macOS has no affinity.
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))


def has_usable_gpu() -> bool:
    """Whether there is a CUDA card, and this build of torch has kernels for it."""
    if not torch.cuda.is_available():
        return False
    major, minor = torch.cuda.get_device_capability()
    built = [int(n) for name in torch.cuda.get_arch_list() for n in re.findall(r"^sm_(\d+)", name)]
    return 10 * major + minor >= min(built, default=0)


def has_compiler() -> bool:
    """`torch.compile` builds its kernels with one."""
    names = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++"]
    return any(map(shutil.which, names))
