"""All that capturing asks of CUDA. The tests put a stand-in for the CPU beside it."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from torch import Tensor


class CudaGraph:
    def __init__(self, device: torch.device) -> None:
        current = torch.cuda.current_stream(device)
        # The default stream can't be captured.
        is_default = current == torch.cuda.default_stream(device)
        self._stream = _side_stream(current.device) if is_default else current
        self._graph = torch.cuda.CUDAGraph()

    def warm_up(self, work: Callable[[], Tensor]) -> None:
        """Lets libraries set up for the stream. Waiting for the device is an ordinary error here,
        whereas it would spoil a capture."""
        with self._on_stream(), ExitStack() as undo:
            undo.callback(_set_sync_mode, torch.cuda.get_sync_debug_mode())
            _set_sync_mode("error")
            work()

    def capture(self, work: Callable[[], Tensor]) -> Tensor:
        """Returns the tensor that each replay writes its result to."""
        with self._on_stream(), ExitStack() as undo:
            torch.cuda.empty_cache()
            if gc.isenabled():
                # Collecting an earlier graph in the middle of a capture would spoil it.
                undo.callback(gc.enable)
                gc.disable()
            try:
                return _captured(self._graph, work)
            except Exception:
                # In some versions of torch, the generator is unusable until a capture ends well.
                _captured(torch.cuda.CUDAGraph(), lambda: torch.ones(1, device=self._stream.device))
                raise

    def replay(self) -> None:
        self._graph.replay()

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        torch.cuda.synchronize(self._stream.device)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.synchronize(self._stream.device)


GRAPHS: dict[str, Callable[[torch.device], CudaGraph]] = {"cuda": CudaGraph}
"""By type of device."""


def _captured(graph: torch.cuda.CUDAGraph, work: Callable[[], Tensor]) -> Tensor:
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        return work()
    finally:
        graph.capture_end()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all of a worker's trials, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


def _set_sync_mode(mode: int | str) -> None:
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode(mode)
