"""Bringing a cached file from the driver's node to a worker's, a few pieces at a time."""

from collections.abc import Iterator
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeper.runtime import heartbeat
from sweeper.runtime.cache import CachedFile

_PIECE = 32 * 2**20


def _read(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)


def pieces_from(node: str, cached: CachedFile) -> Iterator[bytes]:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    read = ray.remote(_read).options(num_cpus=0, scheduling_strategy=there)
    for start in range(0, cached.size, _PIECE):
        heartbeat.beat(f"fetching the data, {start / cached.size:.0%}")
        yield ray.get(read.remote(cached.origin, start, _PIECE))
    heartbeat.beat("starting")
