"""All that capturing asks of CUDA. The tests put a stand-in for the CPU beside it."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial

import torch
from torch import Tensor

_FAILED: list[torch.cuda.CUDAGraph] = []
"""Graphs that must never be freed, because torch's allocator of pinned memory points to them."""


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
                return self._captured(self._graph, work)
            except Exception:
                # In some versions of torch, the generator is unusable until a capture ends well.
                trifle = partial(torch.ones, 1, device=self._stream.device)
                self._captured(torch.cuda.CUDAGraph(), trifle)
                raise

    def replay(self) -> None:
        self._graph.replay()

    def _captured(self, graph: torch.cuda.CUDAGraph, work: Callable[[], Tensor]) -> Tensor:
        pool = torch.cuda.graph_pool_handle()
        with _own_cublas_workspace():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                return work()
            finally:
                self._end_capture(graph, pool)

    def _end_capture(self, graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # Before torch 2.14 the allocator takes a failed capture to be going on for ever, which
            # makes eager work fail too. A torch that has already told it raises here.
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self._stream.device.index, pool)
                _FAILED.append(graph)
            raise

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


@contextmanager
def _own_cublas_workspace() -> Iterator[None]:
    """A graph keeps the address of the stream's cuBLAS workspace, which torch frees along with any
    other graph of that stream. One that is made during the capture lies in the graph's own memory,
    and is forgotten afterwards so that nothing else uses it."""
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all of a worker's trials, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


def _set_sync_mode(mode: int | str) -> None:
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode(mode)
