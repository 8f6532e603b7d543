"""Train and score one config with one seed."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import safetensors.torch
import torch

from sweeper.record.trials import PREDICTIONS, WEIGHTS, Evaluation
from sweeper.runtime import heartbeat
from sweeper.spec.metrics import SCORING_SECONDS, SECONDS
from sweeper.spec.seeds import derive_seed
from sweeper.trainer import Assignment, Host, Report
from sweeper.user_code.isolation import forked_generators, seed_generators
from sweeper.vision.data import Data, ScoredSet
from sweeper.vision.layers.kernels import compiled
from sweeper.vision.metrics import CLEAN, is_calibration
from sweeper.vision.models.parts import head_of
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import split_training
from sweeper.vision.spec.shipped_losses import shipped_loss
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.spec.weight_files import load_into, state_dicts_in
from sweeper.vision.task import Batch
from sweeper.vision.training.capture.stepping import Stepper
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.precision import with_precision
from sweeper.vision.training.process import has_compiler, run_on
from sweeper.vision.training.scoring import (
    Diverged,
    Scored,
    check_attacks,
    figures,
    pack_predictions,
    score,
)
from sweeper.vision.training.weights import build, serialise

_STEPS_BETWEEN_NAN_CHECKS = 100
_DIAGNOSED_IMAGES = 128
_BEST = "best/"


def train(job: Assignment, host: Host) -> Iterator[Report]:
    # A debugger needs every step to run in Python.
    may_capture = not host.is_debugged
    return run_on(host, job, lambda data, device: _Loop(job, data, device, may_capture).reports())


class _Loop:
    def __init__(
        self, job: Assignment, data: Data, device: torch.device, may_capture: bool
    ) -> None:
        self._job, self._data, self._device = job, data, device
        options = TrainingOptions.parse(split_training(job.options)[1])
        self._options = with_precision(options, job.sweep, device)
        if not may_capture:
            self._options = self._options.model_copy(update={"capture": False})
        self._problem, self._notice = problem_of(job.sweep), ""
        compiled.begin_trial()
        if self._options.compile and not has_compiler():
            self._options = self._options.model_copy(update={"compile": False})
            self._notice = "Training is not compiled, because the worker has no C++ compiler."
        self._epoch_steps = data.train.steps(self._options.batch_size)
        self._total_steps = self._epoch_steps * self._options.epochs
        model = build(job.sweep, job.trial)
        if job.checkpoint is None and (path := self._options.weights):
            find_head = partial(head_of, model) if self._total_steps else dict
            state_dicts = state_dicts_in(job.files[WEIGHTS], path)
            self._notice += " " + load_into(model, state_dicts, path, find_head)
        loss = shipped_loss(self._options.loss)
        if loss and self._total_steps and job.checkpoint is None:
            loss.check(model)
        seed_generators(derive_seed(job.trial.seed, "learner"))
        validated = (name for name in job.sweep.objectives if name.startswith("val/"))
        self._watched = job.sweep.metric(next(validated, CLEAN))
        self._best: dict[str, torch.Tensor] = {}
        """The scored weights of the best epoch so far, if those are to be kept."""
        self._learner = Learner(
            model,
            self._options,
            self._epoch_steps,
            device,
            data.train.class_weights,
            self._watched.goal,
        )
        self._followed = {name: data.scored[name] for name in self._problem.followed}
        self._seconds = {str(SECONDS): 0.0, str(SCORING_SECONDS): 0.0}
        if job.checkpoint is not None:
            self._learner.restore(state := safetensors.torch.load(job.checkpoint))
            self._best = {key: tensor for key, tensor in state.items() if key.startswith(_BEST)}
            self._seconds = {name: job.trial.metrics[name] for name in self._seconds}
        self._stepper = Stepper(self._learner, data.train, self._options, device)

    def reports(self) -> Iterator[Report]:
        try:
            for report in self._reports():
                notices = self._notice, self._stepper.notice(), compiled.notice()
                tags = self._stepper.paths() | compiled.tags()
                notice = " ".join(each.strip() for each in notices if each)
                yield replace(report, environment=tags, notice=notice.strip())
        except Exception:
            # A trial that goes wrong has used its time all the same.
            yield Report(metrics=dict(self._seconds))
            raise

    def _reports(self) -> Iterator[Report]:
        learner, stop_at = self._learner, self._options.stop_at
        for images, trained in self._stretches():
            began = time.perf_counter()
            self._stepper.recheck()
            ends_epoch = learner.steps % self._epoch_steps == 0
            # Evaluating must not shift the random numbers that training goes on with.
            with forked_generators(device=self._device), learner.scoring(self._some_batches()):
                results = self._score(self._followed, "val", {})
                reached = stop_at is not None and results[CLEAN].accuracy >= stop_at
                is_stale = ends_epoch and self._end_epoch(results)
                is_last = reached or is_stale or learner.steps == self._total_steps
                if is_last and self._best:
                    trained["train/kept_epoch"] = self._best_epoch
                    if self._best_epoch < len(learner.scores):
                        kept = {key.removeprefix(_BEST): t for key, t in self._best.items()}
                        learner.model.load_state_dict(kept)
                        results = {}
                metrics = trained | self._diagnose()
                if is_last:
                    for split in ("val", "test") if self._job.scores_test else ("val",):
                        results = self._score(self._data.scored, split, results)
                    metrics |= check_attacks(learner.model, results)
                    weights = serialise(learner.model.state_dict())
            if is_last and stop_at is not None:
                metrics["train/reached_stop_at"] = float(reached)
            self._seconds[SCORING_SECONDS] += time.perf_counter() - began
            metrics |= self._figures(results, is_last) | self._seconds
            percent = 100 * learner.steps // self._total_steps if self._total_steps else 100
            evaluation = Evaluation(images, percent, time.time(), metrics)
            if is_last:
                files = {WEIGHTS: weights, PREDICTIONS: pack_predictions(results, self._problem)}
                yield Report("complete", evaluation=evaluation, files=files)
                return
            checkpoint = serialise(learner.state() | self._best) if ends_epoch else None
            yield Report(evaluation=evaluation, checkpoint=checkpoint)

    def _end_epoch(self, results: dict[str, Scored]) -> bool:
        """Notes its score, and its weights if they are the best. Whether patience has run out."""
        learner, options = self._learner, self._options
        learner.scores.append(self._figures(results, is_last=False).get(self._watched, math.nan))
        since_best = len(learner.scores) - self._best_epoch
        if options.keeps_best and options.epochs and not since_best:
            state = learner.model.state_dict().items()
            self._best = {_BEST + key: tensor.to("cpu", copy=True) for key, tensor in state}
        return since_best == options.patience

    @property
    def _best_epoch(self) -> int:
        """Counted from 1. The first of equals, or the latest while none has a score."""
        scores, pick = self._learner.scores, min if self._watched.is_minimised else max
        measured = [score for score in scores if not math.isnan(score)]
        return scores.index(pick(measured)) + 1 if measured else len(scores)

    def _stretches(self) -> Iterator[tuple[int, dict[str, float]]]:
        """Train from one evaluation to the next; yields the images seen and `train/` figures."""
        learner, options, train = self._learner, self._options, self._data.train
        seed, every = self._job.trial.seed, options.eval_every
        if options.epochs == 0:
            yield 0, {}
        for epoch in range(learner.steps // self._epoch_steps, options.epochs):
            # Each epoch has its own seeds, so a checkpoint needs no random state.
            seed_generators(derive_seed(seed, "model", epoch))
            plans = train.plans(
                options.batch_size,
                derive_seed(seed, "data", epoch),
                options.augment,
                learner.model.needs_other_view,
                options.balance == "sampling",
            )
            images, steps = epoch * len(train), 0
            total, began = torch.zeros((), device=self._device), time.perf_counter()
            learner.model.train()
            for plan in plans:
                heartbeat.beat(f"training step {learner.steps + 1:,} of {self._total_steps:,}")
                total += self._stepper.step(plan)
                began = self._count_time(began)
                images, steps = images + len(plan["labels"]), steps + 1
                due = learner.steps % self._epoch_steps == 0 or (
                    every and learner.steps % every == 0
                )
                if (due or steps % _STEPS_BETWEEN_NAN_CHECKS == 0) and not total.isfinite():
                    raise Diverged(f"the loss was {total.item()} by step {learner.steps}")
                if due:
                    self._count_time(began)
                    yield images, {"train/loss": total.item() / steps, **learner.figures()}
                    total, steps, began = total.zero_(), 0, time.perf_counter()

    def _count_time(self, since: float) -> float:
        self._seconds[SECONDS] += (now := time.perf_counter()) - since
        return now

    def _some_batches(self) -> Iterator[Batch]:
        options, seed = self._options, derive_seed(self._job.trial.seed, "statistics")
        evenly = options.balance == "sampling"
        return self._data.train.batches(options.batch_size, seed, options.augment, evenly=evenly)

    def _score(
        self, sets: Mapping[str, ScoredSet], split: str, earlier: dict[str, Scored]
    ) -> dict[str, Scored]:
        return score(
            self._learner.model, sets, split, earlier, self._stepper.forward_pass, self._problem
        )

    def _figures(self, results: dict[str, Scored], is_last: bool) -> dict[str, float]:
        sweep = self._job.sweep
        found = figures(results, problem_of(sweep).suite).items()
        return {
            m: value
            for m, value in found
            if is_last or not is_calibration(m) or m in sweep.objectives
        }

    @torch.no_grad()
    def _diagnose(self) -> dict[str, float]:
        model = self._learner.model
        batch = next(self._data.train.batches(_DIAGNOSED_IMAGES, 0, None, model.needs_other_view))
        probed = {f"probe/{name}": value for name, value in model.diagnostics(batch).items()}
        return {name: value for name, value in probed.items() if math.isfinite(value)}
