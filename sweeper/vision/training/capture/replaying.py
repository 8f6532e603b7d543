"""A function of tensors that turns into a graph, once the graph has given the very same results."""

import random
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sweeper.errors import SweeperError
from sweeper.vision.training.capture.cuda_graph import GRAPHS
from sweeper.vision.training.capture.screening import PythonState, Screening, Uncapturable

Inputs = Mapping[str, Tensor]
_FIRST_CHECKS = 3
CALLS_TO_SETTLE = 2 + _FIRST_CHECKS
"""With the least patience, the call after so many is the first that is only replayed."""


class Replayer:
    """Calls with the shapes and strides of the first are replayed, and the others run eagerly.

    `roots` must lead to all the state that `work` has. The first `patience` calls, two at least,
    are eager: the first may set things up, and the last shows whether Python's state stays put.
    """

    def __init__(
        self,
        work: Callable[[Inputs], Tensor],
        roots: Mapping[str, object],
        device: torch.device,
        patience: int = 2,
    ) -> None:
        self.refusal = ""
        """Why every call is eager from now on."""
        self.replays = 0
        self._work, self._roots, self._device, self._patience = work, roots, device, patience
        self._shapes: list[object] | None = None
        self._state: PythonState | None = None
        self._recording: _Recording | None = None
        self._checks_due, self._was_interrupted = _FIRST_CHECKS, False

    @property
    def path(self) -> str:
        if self.refusal:
            return f"eager: {self.refusal}"
        return "graph" if self.replays else "eager: too few batches"

    def interrupt(self) -> None:
        """Say that other code has had the roots in hand, so that Python's state is looked at."""
        self._was_interrupted = True

    def recheck(self) -> None:
        """The same, and the next replay is compared with an eager run as well."""
        self._was_interrupted, self._checks_due = True, max(self._checks_due, 1)

    def __call__(self, inputs: Inputs) -> Tensor:
        shapes: list[object] = [(tensor.shape, tensor.stride()) for tensor in inputs.values()]
        self._shapes = self._shapes or shapes
        if self.refusal or shapes != self._shapes:
            self.interrupt()
            return self._work(inputs)
        if self._patience:
            self._patience -= 1
            return self._work(inputs) if self._patience else self._watched(inputs)
        if self._was_interrupted:
            self._was_interrupted = False
            self._watch("between two batches")
            return self(inputs)
        if self._checks_due:
            self._checks_due -= 1
            return self._checked(inputs)
        assert self._recording
        self.replays += 1
        return self._recording.replay(inputs)

    def _watched(self, inputs: Inputs) -> Tensor:
        self._watch("")
        before = _host_generators()
        output = self._work(inputs)
        self._watch("from batch to batch")
        if not self.refusal and _host_generators() != before:
            self._refuse("it draws from `random` or `np.random`")
        return output

    def _watch(self, when: str) -> None:
        if self.refusal:
            return
        try:
            state = PythonState(self._roots, self._device)
        except Uncapturable as error:
            return self._refuse(str(error))
        except Exception as error:  # The user's objects may do anything when they are looked at.
            return self._refuse(_described("looking at Python's state", error))
        self._state = self._state or state
        if changed := self._state.difference(state):
            self._refuse(f"{changed} changes {when}")

    def _checked(self, inputs: Inputs) -> Tensor:
        state, start = self._state, None
        assert state
        try:
            start = _Saved(state.tensors)
            return self._both_ways(inputs, state.tensors, start)
        except Uncapturable as error:
            self._refuse(str(error))
        except torch.OutOfMemoryError:
            self._refuse("the device has no room for the graph")
        except Exception as error:
            self._refuse(_described("capturing", error))
        if start:
            start.restore()
        del start
        state.restore_modes_and_gradients()
        if changed := state.difference(PythonState(self._roots, self._device)):
            raise SweeperError(
                f"A CUDA graph was given up ({self.refusal}), and the attempt changed {changed}. "
                "Set `training.capture: false`."
            )
        return self._work(inputs)

    def _both_ways(self, inputs: Inputs, tensors: list[Tensor], start: "_Saved") -> Tensor:
        """Goes on from the eager run, which also shows that one has room beside the graph."""
        if self._recording is None:
            self._recording = _Recording(self._work, inputs, self._device)
            start.restore()
        replayed = _Saved([*tensors, self._recording.replay(inputs)])
        start.restore()
        output = self._work(inputs)
        if not replayed.matches([*tensors, output.clone()]):
            self._refuse("a replay gave other numbers than an eager run from the same state")
        return output

    def _refuse(self, reason: str) -> None:
        self.refusal, self._recording, self._state = reason, None, None


class _Recording:
    """Making one may change the work's tensors."""

    def __init__(
        self, work: Callable[[Inputs], Tensor], inputs: Inputs, device: torch.device
    ) -> None:
        self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        self._graph, screening = GRAPHS[device.type](device), Screening(device)
        try:
            with screening:
                self._graph.warm_up(partial(work, self._inputs))
        finally:
            screening.raise_complaint()
        self._borrowed = screening.borrowed
        self._output = self._graph.capture(partial(work, self._inputs))

    def replay(self, inputs: Inputs) -> Tensor:
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
        return self._output.clone()


class _Saved:
    """The bytes behind some tensors, off the device, and the state of the random generators."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._memory = _memory_of(tensors)
        self._bytes, device = torch.cat(self._memory).cpu(), self._memory[0].device
        generators = [torch.default_generator]
        if device.type == "cuda":
            generators.append(torch.cuda.default_generators[device.index])
        self._generators = {each: each.get_state() for each in generators}

    def restore(self) -> None:
        pieces = self._bytes.to(self._memory[0].device).split([len(m) for m in self._memory])
        torch._foreach_copy_(self._memory, pieces)
        for generator, state in self._generators.items():
            generator.set_state(state)

    def matches(self, tensors: list[Tensor]) -> bool:
        return torch.equal(self._bytes, torch.cat(_memory_of(tensors)).cpu()) and all(
            torch.equal(each.get_state(), state) for each, state in self._generators.items()
        )


def _described(deed: str, error: Exception) -> str:
    return f"{deed} raised {type(error).__name__}: {error}".splitlines()[0][:300]


def _host_generators() -> object:
    return random.getstate(), [np.asarray(part).tobytes() for part in np.random.get_state()]


def _memory_of(tensors: list[Tensor]) -> list[Tensor]:
    storages = {each.data_ptr(): each for each in (t.untyped_storage() for t in tensors)}
    return [torch.empty(0, dtype=torch.uint8, device=s.device).set_(s) for s in storages.values()]
