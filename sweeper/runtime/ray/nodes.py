"""Small questions put to one node of the cluster."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_T = TypeVar("_T")
_TAIL_BYTES = 20_000


def ask(node: str, question: Callable[..., _T], *arguments: Any, timeout: float) -> _T | None:
    """Calls `question` there, in a process of its own. None if the node gives no answer."""
    task = ray.remote(max_calls=1)(question).options(
        num_cpus=0, max_retries=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)
    )
    try:
        return ray.get(task.remote(*arguments), timeout=timeout)
    except ray.exceptions.RayError:
        return None


def end_of_file(node: str, path: str, timeout: float) -> str | None:
    """None if it can't be read."""
    # On a private Ray, every new process imports the trials' libraries before it answers.
    if node == ray.get_runtime_context().get_node_id():
        return _tail(path)
    return ask(node, _tail, path, timeout=timeout)


def _tail(path: str) -> str | None:
    with suppress(OSError), Path(path).open("rb") as file:
        file.seek(max(0, Path(path).stat().st_size - _TAIL_BYTES))
        return file.read().decode(errors="replace")
    return None
