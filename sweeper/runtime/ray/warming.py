"""On a private Ray, the workers import their libraries while the driver imports its own.

Tune would start them only afterwards. Here a task warms each process, which Ray then keeps idle
and hands to the next actor.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

import ray

from sweeper.runtime.garbage import collect_garbage_lazily
from sweeper.runtime.ray import internals

# The last two are imported by any optimiser, and by the first scoring.
_FOR_WORKERS = ("sweeper.runtime.ray.worker", "torch._dynamo", "scipy.optimize")
_FOR_THE_DRIVER = ("sweeper.runtime.ray.placement", "scipy.stats")
_LONGEST_WAIT_S = 60


def start_warming(workers: int, request: dict[str, float]) -> list[ray.ObjectRef]:
    """None for GPU trials: a process that has looked for cards can't be given another one."""
    if "GPU" in request:
        return []
    task = ray.remote(num_cpus=request["CPU"], max_retries=0)(_warm)
    return [task.remote() for _ in range(workers)]


@contextmanager
def warmed(tasks: list[ray.ObjectRef], check: Callable[[], None]) -> Iterator[None]:
    """Tune's actors go to the warm processes in this block. A failed import is left to them."""
    if not tasks:
        yield
        return
    for name in _FOR_THE_DRIVER:
        import_module(name)
    deadline = time.monotonic() + _LONGEST_WAIT_S
    while ray.wait(tasks, num_returns=len(tasks), timeout=0.1)[1] and time.monotonic() < deadline:
        check()
    with internals.actors_taking_idle_processes():
        yield


def _warm() -> None:
    collect_garbage_lazily()
    for name in _FOR_WORKERS:
        import_module(name)
