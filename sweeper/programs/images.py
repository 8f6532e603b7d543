"""The sweep's images for a program, and scoring its module just as a built-in model is scored."""

import pickle
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from sweeper.programs.current import CurrentTrial
from sweeper.record.trials import PREDICTIONS, WEIGHTS
from sweeper.spec.metrics import SCORING_SECONDS, SPLITS, split_of
from sweeper.trainer import Assignment, Host
from sweeper.user_code.isolation import forked_generators, kept_apart
from sweeper.vision.data import ScoredSet
from sweeper.vision.data.batches import TrainingSet
from sweeper.vision.data.lazy import Images
from sweeper.vision.metrics import CLEAN
from sweeper.vision.models.costs import count_flops
from sweeper.vision.models.model import Model, Standardise
from sweeper.vision.models.own.adapter import CustomModel
from sweeper.vision.models.priors import Priors
from sweeper.vision.models.with_priors import WithPriors
from sweeper.vision.problem import Problem, problem_of
from sweeper.vision.task import Task
from sweeper.vision.training import scoring
from sweeper.vision.training.weights import serialise


@dataclass(frozen=True)
class _Images:
    train: TrainingSet
    scored: dict[str, ScoredSet]
    problem: Problem

    def to(self, device: torch.device) -> "_Images":
        moved: dict[int, Images] = {}
        return replace(self, scored={k: each.to(device, moved) for k, each in self.scored.items()})


_received: dict[bool, _Images] = {}
"""By whether they include the test images. A process serves one sweep, unless it is debugged."""


def for_program(job: Assignment, host: Host) -> bytes:
    """In the worker. No test image reaches the process of a search trial."""
    data = host.data.to("cpu")
    scored = {k: v for k, v in data.scored.items() if job.scores_test or split_of(k) != "test"}
    return cloudpickle.dumps(_Images(data.train, scored, problem_of(job.sweep)))


def dataset(trial: CurrentTrial, split: str) -> Dataset[Any]:
    images = _images(trial)
    if split == "train":
        return _Training(images.train, Standardise(images.problem.task))
    return _Validation(images.scored[CLEAN], Standardise(images.problem.task))


def score(trial: CurrentTrial, module: nn.Module) -> tuple[dict[str, float], dict[str, bytes]]:
    """The metrics, and the files to keep. Training can go on as if this had not happened."""
    began, module = time.perf_counter(), _unwrapped(module)
    device = next(module.parameters(), torch.empty(0)).device
    images, results = _images(trial).to(device), dict[str, scoring.Scored]()
    with ExitStack() as undo:
        for layer in module.modules():
            undo.callback(setattr, layer, "training", layer.training)
        undo.enter_context(kept_apart())
        undo.enter_context(forked_generators(trial.seed, device))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.autocast(device.type, enabled=False))
        sample = images.scored[CLEAN].cut(slice(2))
        model = _as_model(module, sample, images.problem.task)
        for split in SPLITS:
            results = scoring.score(model, images.scored, split, results, problem=images.problem)
        metrics = scoring.figures(results, images.problem.suite) | scoring.check_attacks(
            model, results
        )
        params = sum(parameter.numel() for parameter in module.parameters())
        metrics |= {"cost/params": params, "cost/inference_params": params}
        # A compiled or scripted module may refuse the counter's hooks.
        with suppress(RuntimeError), torch.no_grad():
            metrics["cost/flops"] = count_flops(model, sample, True) // len(sample)
        predictions = scoring.pack_predictions(results, images.problem)
    metrics[str(SCORING_SECONDS)] = time.perf_counter() - began
    return metrics, {PREDICTIONS: predictions}


def keep_weights(module: nn.Module, folder: Path) -> None:
    state = _unwrapped(module).state_dict()
    tensors = {name: value.to_dense() for name, value in state.items() if torch.is_tensor(value)}
    (folder / WEIGHTS).write_bytes(serialise(tensors))


def _images(trial: CurrentTrial) -> _Images:
    if trial.answerer:
        return pickle.loads(trial.ask("images"))
    if (key := trial.details["scores_test"]) not in _received:
        _received.clear()
        _received[key] = pickle.loads(trial.ask("images"))
    return _received[key]


def _unwrapped(module: Any) -> nn.Module:
    """Only one process scores, and a distributed module would wait for the others."""
    is_wrapper = isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel)
    return module.module if is_wrapper else module


@torch.no_grad()
def _as_model(module: nn.Module, sample: Tensor, task: Task) -> Model:
    def taking_pixels(scores_are: str) -> Model:
        model = CustomModel(module, "cross_entropy", scores_are)
        if not task.mean:
            return model
        wrapped = WithPriors(model, Priors(), task, has_softmax=True)
        wrapped.standardise.to(sample.device)
        return wrapped

    scores = taking_pixels("logits").eval()(sample)
    sums_to_one = (scores.sum(1) - 1).abs().max() < 1e-4 and scores.min() >= 0
    return taking_pixels("probabilities" if sums_to_one else "logits")


class _Training(Dataset[Any]):
    """Each reading places an image on the canvas anew, by torch's global generator."""

    def __init__(self, train: TrainingSet, standardise: Standardise) -> None:
        self._train, self._standardise = train, standardise

    def __len__(self) -> int:
        return len(self._train)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: list[int]) -> list[tuple[Tensor, Tensor]]:
        batch = self._train.batch_of(torch.arange(len(self))[list(rows)], torch.default_generator)
        images = self._standardise(batch.images).contiguous()
        return list(zip(images, batch.labels.squeeze(1), strict=True))


class _Validation(Dataset[Any]):
    def __init__(self, scored: ScoredSet, standardise: Standardise) -> None:
        self._scored, self._standardise = scored, standardise

    def __len__(self) -> int:
        return len(self._scored)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        row = range(len(self))[row]
        image = self._standardise(self._scored.cut(slice(row, row + 1)))[0]
        return image, self._scored.labels[row].squeeze(0)
