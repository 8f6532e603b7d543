"""How many trials the cluster can hold, as nodes come and go."""

import math
import time
from collections import Counter
from collections.abc import Callable

import ray

from sweeper.errors import InputError
from sweeper.spec.sweep import Resources

_REFRESH_S = 1.0
_AUTOSCALER_DEMAND = 16
"""With `resources.wait`, this many trials beyond the cluster's size ask for room."""


class Capacity:
    """Raises InputError if no node fits a trial, unless the spec waits for an autoscaler."""

    def __init__(self, resources: Resources, notify: Callable[[str], None]) -> None:
        self._waits, self._notify = resources.wait, notify
        nodes = _nodes()
        gpu = resources.gpu
        if isinstance(gpu, str):
            gpu = float(gpu == "auto" and any("GPU" in node for node in nodes))
        self.request = {"CPU": resources.cpu} | ({"GPU": gpu} if gpu else {})
        self._slots, self._counted_at = -1, -math.inf
        self._warned = False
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
            slots, self._counted_at = self._count(_nodes()), time.monotonic()
            if slots != self._slots:
                room = f"{slots} can run at a time" if slots else "Sweeper waits for such a node"
                self._notify(f"Each trial takes {_describe(self.request)}, and {room}.")
            self._slots = slots
        return self._slots + (_AUTOSCALER_DEMAND if self._waits else 0)

    def check_device(self, device: str) -> None:
        if "GPU" in self.request and device == "cpu" and not self._warned:
            self._warned = True
            self._notify(
                "Warning: a trial was given a GPU, but torch finds no CUDA on its node, so it "
                "trains on the CPU. Install a CUDA build of torch, or set `resources.gpu: 0`."
            )

    def _count(self, nodes: list[dict[str, float]]) -> int:
        return sum(min(_fit(node, *need) for need in self.request.items()) for node in nodes)


def _fit(node: dict[str, float], resource: str, amount: float) -> int:
    has = node.get(resource, 0)
    # A share of a GPU can't span two.
    return int(has) * int(1 / amount + 1e-6) if resource == "GPU" else int(has / amount + 1e-6)


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _describe(resources: dict[str, float]) -> str:
    return f"{resources.get('CPU', 0):g} CPU, {resources.get('GPU', 0):g} GPU"
