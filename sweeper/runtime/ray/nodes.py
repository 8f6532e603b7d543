"""Small questions put to one node of the cluster."""

from collections.abc import Callable
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_T = TypeVar("_T")


def ask(node: str, question: Callable[..., _T], *arguments: Any, timeout: float) -> _T | None:
    """Calls `question` there, in a process of its own. None if the node gives no answer."""
    task = ray.remote(max_calls=1)(question).options(
        num_cpus=0, max_retries=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)
    )
    try:
        return ray.get(task.remote(*arguments), timeout=timeout)
    except ray.exceptions.RayError:
        return None
