"""A trial's training steps and forward passes: as graphs where they can be, or else eagerly."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from sweeper.record.compute import CAPTURED
from sweeper.vision.data.batches import Plan, TrainingSet
from sweeper.vision.layers.convolution import Conv2d
from sweeper.vision.spec.training_options import SCHEDULES, TrainingOptions
from sweeper.vision.training.capture.cuda_graph import GRAPHS
from sweeper.vision.training.capture.replaying import Inputs, Replayer
from sweeper.vision.training.learner import Learner

_BATCHES_BEFORE_SCORING_PAYS = 8
"""Capturing and checking cost about as much as so many eager passes."""


class Stepper:
    """Make it after the learner is restored, as restoring replaces the optimiser's tensors."""

    def __init__(
        self, learner: Learner, train: TrainingSet, options: TrainingOptions, device: torch.device
    ) -> None:
        self._learner, self._device = learner, device
        self._assemble = assemble = partial(train.assemble, augment=options.augment)
        self._numbers: dict[str, Tensor] = {}
        self._training: Replayer | None = None
        self._scoring: Replayer | None = None
        self._obstacle = ""
        if not options.capture or device.type not in GRAPHS:
            return
        # These functions don't hold `self`, so the graphs' memory is freed as the trial ends.
        model, numbers = learner.model, self._numbers
        self._scoring = Replayer(
            lambda inputs: model(inputs["images"]),
            {"model": model},
            device,
            _BATCHES_BEFORE_SCORING_PAYS,
        )

        def update(plan: Inputs) -> Tensor:
            return learner.update(assemble(plan), numbers)

        self._obstacle = _obstacle(learner, train, options) if options.epochs else ""
        if self._obstacle or not options.epochs:
            return
        # From here on the steps round alike with a graph and without, since a resumed trial may
        # find more room on the device, or less.
        self._training = Replayer(update, learner.graph_roots(), device)
        for layer in model.modules():
            if isinstance(layer, Conv2d):
                layer.is_replayed = True
        if not isinstance(train.images, Tensor):
            self._training.refusal = "the training images don't fit on the GPU"

    def step(self, plan: Plan) -> Tensor:
        """Assembles a batch and learns from it. Returns the loss, without waiting for it."""
        if self._training is None:
            return self._learner.step(self._assemble(plan))
        # A graph would freeze Python's numbers, so it reads them from tensors.
        for name, value in self._learner.advance().items():
            if name not in self._numbers:
                self._numbers[name] = self._new_number(name)
            self._numbers[name].fill_(value)
        return self._training(plan)

    def forward_pass(self) -> Callable[[Tensor], Tensor]:
        """The scored model, for the batches of one set, in eval mode and without gradients."""
        if (scoring := self._scoring) is None:
            return self._learner.model
        scoring.interrupt()
        return lambda images: scoring({"images": images})

    def recheck(self) -> None:
        """Call between training and scoring, since either may change what the other does."""
        for replayer in (self._training, self._scoring):
            if replayer:
                replayer.recheck()

    def paths(self) -> dict[str, str]:
        """As a run's tags."""
        unreplayed = f"eager: {self._obstacle}" if self._obstacle else "eager"
        return {
            CAPTURED: self._training.path if self._training else unreplayed,
            "capture.scoring": self._scoring.path if self._scoring else "eager",
        }

    def notice(self) -> str:
        reason = self._training.refusal if self._training else self._obstacle
        return reason and f"Training runs eagerly, not as a CUDA graph, because {reason}."

    def _new_number(self, name: str) -> Tensor:
        # A fused optimiser reads its rate as float32 on a GPU, and as float64 on the CPU.
        is_wide = name.startswith("lr") and self._device.type == "cpu"
        return torch.zeros(
            (), dtype=torch.float64 if is_wide else torch.float32, device=self._device
        )


def _obstacle(learner: Learner, train: TrainingSet, options: TrainingOptions) -> str:
    if options.compile:
        return "training.compile is on"
    if options.transform:
        return "training.transform runs on the CPU"
    if train.drawn is not None:
        return "the Dataset's random transforms run on the CPU"
    if options.schedule not in SCHEDULES:
        return "training.schedule is not a built-in one"  # It may change more than the rates.
    if not learner.has_fused_optimizer:
        return "the optimiser is not a fused Adam, AdamW or SGD"
    return ""
