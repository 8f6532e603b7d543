"""Fair hyperparameter and robustness sweeps over capsule networks and CNNs."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sweeper.errors import InputError, SweeperError
from sweeper.programs.current import current

if TYPE_CHECKING:
    from sweeper.api import compare, debug, delete, load, prune, rename, run
    from sweeper.cluster.client import Cluster, Job
    from sweeper.results import Best, Results
    from sweeper.vision.models.registry import build_model

# Imported on first use, so that a query never pays for torch or Ray.
_LAZY = {
    "Best": "sweeper.results",
    "Cluster": "sweeper.cluster.client",
    "Job": "sweeper.cluster.client",
    "Results": "sweeper.results",
    "build_model": "sweeper.vision.models.registry",
    "compare": "sweeper.api",
    "debug": "sweeper.api",
    "delete": "sweeper.api",
    "load": "sweeper.api",
    "prune": "sweeper.api",
    "rename": "sweeper.api",
    "run": "sweeper.api",
}

__all__ = [
    "Best",
    "Cluster",
    "InputError",
    "Job",
    "Results",
    "SweeperError",
    "build_model",
    "compare",
    "current",
    "debug",
    "delete",
    "load",
    "prune",
    "rename",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'sweeper' has no attribute {name!r}")
    if name in ("run", "debug", "delete", "rename", "prune"):
        _refuse_windows()
    return getattr(import_module(_LAZY[name]), name)


def _refuse_windows() -> None:
    """The workspace and the guards around users' code need POSIX's files and signals."""
    if sys.platform == "win32":
        raise InputError("This needs Linux or macOS. On Windows, install Sweeper under WSL 2.")


def __dir__() -> list[str]:
    return __all__
