"""What this build of torch can use of the machine that it runs on."""

import os
import re
import shutil

import torch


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
