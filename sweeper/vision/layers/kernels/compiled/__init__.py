"""Builds this folder's C when a process first has a use for it, and calls its functions.

Nothing is kept between processes, so no binary is ever read that this process didn't make.
Without a C compiler, or on another kind of processor, the layers keep to torch's operations.
"""

import ctypes
import shutil
import struct
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

LANES = 8
"""The floats in a vector, of which channels must be a multiple."""
TILE = 5
"""The side of a tile of outputs in Winograd's transform."""
POINTS = {
    3: (0, 1, -1, 0.5, -0.5, 2),
    5: (0, 0.4, -0.4, 0.85, -0.85, 1.5, -1.5, 4),
}
"""Where each size of kernel is evaluated, besides infinity. These amplify rounding little."""
_FILES = ("common", "convolution", "norm", "routing")
# AVX2 even where there are wider vectors, so that there is one form to test.
_FLAGS = "-O2 -mavx2 -mfma -mtune=haswell -ffp-contract=fast -fno-math-errno -fPIC -nostdlib"
_LONGEST_BUILD_SECONDS = 120
_UNSUPPORTED = "they need Linux and a processor with AVX2"
_were_asked_for = False


def begin_trial() -> None:
    """So that its tags and notice are not about the worker's earlier trials."""
    global _were_asked_for
    _were_asked_for = False


def is_available() -> bool:
    global _were_asked_for
    _were_asked_for = True
    return isinstance(_library(), ctypes.CDLL)


def tags() -> dict[str, str]:
    """For a run. Empty until a layer has asked for these kernels."""
    if not _were_asked_for:
        return {}
    return {"compiled_kernels": "on" if is_available() else f"off: {_library()}"}


def notice() -> str:
    """Only of what the user can mend."""
    if not tags() or is_available() or _library() == _UNSUPPORTED:
        return ""
    return (
        "Small networks train at about half their speed on this worker, and round differently, "
        f"because Sweeper's kernels are not compiled: {_library()}."
    )


def call(name: str, *fields: Tensor | float | None) -> None:
    """The fields are those of the function's struct, after the number of threads."""
    values = [each.data_ptr() if isinstance(each, Tensor) else each or 0 for each in fields]
    layout = "".join("d" if isinstance(each, float) else "q" for each in fields)
    if getattr(_library(), name)(struct.pack(f"q{layout}", torch.get_num_threads(), *values)):
        raise MemoryError(f"no memory is left to {name} a batch")


def powers(kernel: int, count: int) -> np.ndarray:
    """[points, count]: evaluates a polynomial, whose value at infinity is its last term."""
    return np.vstack([np.vander(POINTS[kernel], count, increasing=True), np.eye(count)[-1]])


@cache
def _library() -> ctypes.CDLL | str:
    """Or else the reason why there is none."""
    if sys.platform != "linux" or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return _UNSUPPORTED
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        return "there is no C compiler, such as gcc"
    try:
        with tempfile.TemporaryDirectory(prefix="sweeper-kernels-") as folder:
            built = Path(folder, "kernels.so")
            command = [compiler, *_FLAGS.split(), "-shared", "-x", "c", "-", "-o", str(built)]
            subprocess.run(
                command,
                input=_source(),
                capture_output=True,
                check=True,
                timeout=_LONGEST_BUILD_SECONDS,
            )
            library = ctypes.CDLL(str(built))
        # Looked up through torch, since threads of a second OpenMP would spin against its own.
        start_threads = ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p)
    except subprocess.SubprocessError as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace")
        return f"{compiler} failed with {' '.join(said.split())[:200]!r}"
    except (OSError, AttributeError) as error:
        return f"they could not be loaded: {error}"
    ctypes.c_void_p.in_dll(library, "start_threads").value = start_threads.value
    return library


def _source() -> bytes:
    lines = [f"#define TILE {TILE}"]
    for kernel in POINTS:
        # Rounded, so that the entries which should be zero are.
        inputs = np.linalg.inv(powers(kernel, TILE + kernel - 1)).T.round(10)
        for name, matrix in (("INPUTS", inputs), ("POWERS", powers(kernel, TILE))):
            entries = str(matrix.tolist()).replace("[", "{").replace("]", "}")
            lines.append(f"static const float {name}{kernel}[][{matrix.shape[1]}] = {entries};")
    lines += [Path(__file__).with_name(f"{name}.c").read_text("utf-8") for name in _FILES]
    return "\n".join(lines).encode()
