"""On a private Ray, the workers import their libraries while the driver imports its own.

Tune would start them only afterwards. Here Ray starts them with itself, keeps them idle, and hands
them to the first actors. A task can't warm them, as a process that ran one is given no actor.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sweeper.runtime.ray import internals
from sweeper.spec.sweep import Resources
from sweeper.tracking.environment import environment
from sweeper.vision.training.machine import has_usable_gpu

# Not Sweeper itself: an idle process lacks the driver's import path, and might find another copy.
_LIBRARIES = ("torch", "torch._dynamo", "ray.tune", "scipy.optimize")


@contextmanager
def warming(resources: Resources, cores: int, demand: int) -> Iterator[None]:
    """For a Ray that is started in this block, and that has `demand` trials waiting."""
    # A process that has looked for cards can't be given another one.
    takes_gpu = has_usable_gpu() if resources.gpu == "auto" else resources.gpu not in (0, "none")
    workers = 0 if takes_gpu else min(int(cores / resources.cpu), demand)
    settings = {
        "RAY_enable_worker_prestart": "1",
        "RAY_prestart_worker_first_driver": "0",
        # Otherwise they would be ended just as Tune reserves the cores for their trials.
        "RAY_num_workers_soft_limit": str(workers),
        "RAY_preload_python_modules": ",".join(_LIBRARIES if workers else ()),
    }
    with environment(settings), internals.starting_idle_processes(workers):
        yield
