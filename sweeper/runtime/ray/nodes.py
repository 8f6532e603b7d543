"""The cluster's nodes: how many trials they hold as they come and go, and questions put to one."""

import math
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeper.errors import InputError
from sweeper.runtime.ray import internals
from sweeper.spec.sweep import Resources
from sweeper.trainer import Trainer, Workers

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


_REFRESH_S, _ASKING_S = 1.0, 60
_AUTOSCALER_DEMAND = 16
"""With `resources.wait`, this many trials beyond the cluster's size ask for room."""


class Capacity:
    """Raises InputError if no node fits a trial, unless the spec waits for an autoscaler."""

    def __init__(
        self, resources: Resources, trainers: list[Trainer], notify: Callable[[str], None]
    ) -> None:
        self._trainers = trainers
        self._waits, self._notify = resources.wait, notify
        nodes = _nodes()
        self._asked: set[str] = set()
        gpu = resources.gpu
        if gpu == "auto":
            gpu = float((self._waits and internals.autoscaler_offers_gpus()) or self._finds_gpu())
        self.request = {"CPU": resources.cpu} | ({} if gpu in (0, "none") else {"GPU": float(gpu)})
        self._awaits_gpu = self._waits and resources.gpu == "auto" and not gpu
        self._slots, self._counted_at = -1, -math.inf
        if not (self._waits or self._count(nodes)):
            sizes = Counter(_describe(node) for node in nodes)
            has = "; ".join(f"{count} × ({size})" for size, count in sizes.items())
            raise InputError(
                f"resources: each trial asks for {_describe(self.request)}, and no node has that. "
                f"The cluster's nodes: {has}. Ask for less, or set `resources.wait: true` "
                "if an autoscaler will add larger ones."
            )

    def slots(self) -> int:
        if time.monotonic() - self._counted_at > _REFRESH_S:
            if self._awaits_gpu and self._finds_gpu():
                self.request, self._awaits_gpu, self._slots = self.request | {"GPU": 1.0}, False, -1
            slots, self._counted_at = self._count(_nodes()), time.monotonic()
            if slots != self._slots:
                room = f"{slots} can run at a time" if slots else "Sweeper waits for such a node"
                self._notify(f"Each trial takes {_describe(self.request)}, and {room}.")
            self._slots = slots
        return self._slots + (_AUTOSCALER_DEMAND if self._waits else 0)

    def workers(self) -> Workers:
        return Workers("GPU" in self.request, self._all_have)

    def _all_have(self, ability: Callable[[], bool]) -> bool:
        nodes = {n["NodeID"] for n in ray.nodes() if n["Alive"] and self._count([n["Resources"]])}
        if not nodes:
            return "GPU" in self.request  # An autoscaler's cards are likely to be recent.
        here = ray.get_runtime_context().get_node_id()
        if here in nodes and not ability():
            return False
        with ThreadPoolExecutor() as pool:
            return all(pool.map(lambda n: ask(n, ability, timeout=_ASKING_S), nodes - {here}))

    def _finds_gpu(self) -> bool:
        """Among the nodes not yet asked. Ray also counts cards that trials can't use."""
        nodes = {n["NodeID"] for n in ray.nodes() if n["Alive"] and "GPU" in n["Resources"]}
        fresh, self._asked = nodes - self._asked, self._asked | nodes
        if not fresh:
            return False
        if ray.get_runtime_context().get_node_id() in fresh and _can_use_gpu(self._trainers):
            return True
        if any(ask(n, _can_use_gpu, self._trainers, timeout=_ASKING_S) is not False for n in fresh):
            return True
        self._notify("Ray lists a GPU that these trials' libraries can't use, so they take none.")
        return False

    def _count(self, nodes: list[dict[str, float]]) -> int:
        return sum(min(_fit(node, *need) for need in self.request.items()) for node in nodes)


def _can_use_gpu(trainers: list[Trainer]) -> bool:
    return all(trainer.can_use_gpu() for trainer in trainers)


def _fit(node: dict[str, float], resource: str, amount: float) -> int:
    has = node.get(resource, 0)
    # A share of a GPU can't span two.
    is_share = resource == "GPU" and amount < 1
    return int(has) * int(1 / amount + 1e-6) if is_share else int(has / amount + 1e-6)


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _describe(resources: dict[str, float]) -> str:
    return f"{resources.get('CPU', 0):g} CPU, {resources.get('GPU', 0):g} GPU"
