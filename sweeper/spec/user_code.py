"""The user's own model code, which has to travel to a cluster."""

import site
import sys
import sysconfig
from pathlib import Path

from sweeper.spec.sweep import Sweep


def user_modules(sweep: Sweep) -> list[Path]:
    """The top-level files and packages of a resolved sweep's models, unless they are installed."""
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    names = {
        arm.model.split(":")[0].split(".")[0] for arm in sweep.arms.values() if arm.is_users_own
    }
    paths = []
    for name in sorted(names - {"sweeper", "__main__"}):
        module = sys.modules[name]
        path = Path(next(iter(getattr(module, "__path__", [module.__file__])))).resolve()
        if not any(path.is_relative_to(Path(folder).resolve()) for folder in installed):
            paths.append(path)
    return paths
