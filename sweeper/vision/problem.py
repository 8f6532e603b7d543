"""What a sweep's `data` and `facts` say of its images. Reading it needs no torch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic import Field

from sweeper.errors import InputError
from sweeper.record.trials import Trial
from sweeper.spec.metrics import SPLITS, Declaration, Metric, is_scored
from sweeper.spec.options import Frozen
from sweeper.spec.sweep import Sweep
from sweeper.vision.layers import kernels
from sweeper.vision.metrics import (
    CALIBRATION,
    CLEAN,
    GRADIENT_CHECKS,
    GRADIENTS,
    OVER_CLASSES,
    UNSEEN,
    figure_name,
    is_calibration,
    set_of,
)
from sweeper.vision.suite import Suite
from sweeper.vision.task import Task


class Problem(Frozen):
    data: dict[str, Any]
    objectives: list[str]
    task: Task
    class_names: list[str] = []
    """By number, if they were recorded."""
    accuracies: list[str]
    """Those that trials are scored on."""
    zero_shot: list[str] = []
    """Scored sets of overlapping pairs, where training saw single objects only."""
    weight_files: dict[str, str] = {}
    """The SHA-256 of each file that `training.weights` names."""
    loss_requests: dict[str, list[str]] = {}
    """For each of the user's losses, which of `own_loss` and `to_logits` it asks for."""
    fast_kernels: bool = Field(default_factory=kernels.are_wanted)
    """Whether its trials use them, on every worker. If none is stored, the next run chooses."""
    precision: str = ""
    """What `auto` means for all its trials, once a driver has seen the workers."""
    later_sets: list[dict[str, Any]] = []
    """Those that kept models were scored on afterwards."""
    later_zero_shot: list[str] = []
    unchecked_sets: list[str] = []
    """Those whose stored scores count copies of training images, and which so keep them."""
    old_reading: bool = False
    """Whether it began when a Dataset's `Normalize` was dropped, its random transforms were drawn
    once, and all images were padded to the largest."""
    has_uneven_classes: bool = False
    has_majority_class: bool = False
    own_metrics: dict[str, Declaration] = {}
    """What the spec declares of each function in `data.metrics`, by its name."""

    @cached_property
    def measured(self) -> dict[str, str]:
        """The entries of `data.metrics` and the objective's, by the last word of their metrics."""
        # Until the objective is read, it may be any of them.
        chosen = [
            figure
            for figure in OVER_CLASSES
            if not self.objectives
            or any(m.endswith(f"/{figure}") and m not in self.accuracies for m in self.objectives)
        ]
        return {figure_name(entry): entry for entry in (*self.data.get("metrics", ()), *chosen)}

    @cached_property
    def suite(self) -> Suite:
        return Suite([*self.data["score"], *self.later_sets], self.measured)

    @property
    def zero_shot_sets(self) -> list[str]:
        return [*self.zero_shot, *self.later_zero_shot]

    @property
    def score(self) -> str:
        """What the search looks at, or the clean accuracy if that is a cost or a calibration."""
        return next((m for m in self.objectives if is_scored(m) and not is_calibration(m)), CLEAN)

    @property
    def validation_metric(self) -> str:
        """The accuracy on the images that the search looks at."""
        return self.suite.accuracy_of(self.score)

    @property
    def tested_accuracy(self) -> str:
        """The search's accuracy on test data, if its set has any."""
        if self.data.get("hold_out"):
            return UNSEEN
        tested = self.validation_metric.replace("val/", "test/", 1)
        return tested if tested in self.accuracies else self.validation_metric

    @property
    def curves(self) -> list[str]:
        """The shifted accuracies that `data.curves` asks for at every evaluation."""
        suite, curves = self.suite, self.data.get("curves", "all")
        if curves not in ("auto", "all"):
            return [f"val/{name}" for name in curves]
        shifted = [m for m in self.accuracies if m.startswith("val/") and m != CLEAN]
        if curves == "all":
            return shifted
        # Matched accuracy needs one shifted curve, and only a plain set is always cheap.
        plain = [m for m in suite.overview(shifted) if suite.behind(m) == [set_of(m)]]
        is_needed = all(set_of(metric) in ("", "clean") for metric in self.objectives)
        return [metric for metric in plain if not suite.is_attack(metric)][:is_needed]

    @property
    def followed(self) -> list[str]:
        """The accuracies of the single sets that are scored at every evaluation."""
        suite, metrics = self.suite, (CLEAN, *self.objectives, *self.curves)
        return list(dict.fromkeys(f"val/{name}" for m in metrics for name in suite.behind(m)))

    def scores(self) -> Iterator[Metric]:
        return map(self._accuracy, self.accuracies)

    def figures(self) -> Iterator[Metric]:
        """Attacks and pairs have none."""
        for metric in self.accuracies if self.task.labels_per_image == 1 else ():
            name = metric.partition("/")[2]
            is_whole = name in self.suite.entries and name not in self.zero_shot
            if is_whole and not self.suite.is_attack(metric):
                yield from (self._figure(metric, figure) for figure in self.suite.figures)

    def further_metrics(self) -> Iterator[Metric]:
        """Those that some trials may have: of later sets, and the checks of attacks."""
        suite = self.suite
        for name in suite.entries:
            for split in SPLITS:
                yield from map(self._accuracy, suite.accuracies(name, split))
                yield from (self._figure(f"{split}/{name}", figure) for figure in suite.figures)
        for name in (name for name in suite.singles if suite.is_attack(f"val/{name}")):
            yield from (Metric(f"{GRADIENTS}/{name}/{check}", "min") for check in GRADIENT_CHECKS)

    def _accuracy(self, name: str) -> Metric:
        is_brief = bool(self.suite.overview([name]))
        return Metric(name, "max", "share", note=self._note(name), is_brief=is_brief)

    def _figure(self, accuracy: str, figure: str) -> Metric:
        name, note = f"{accuracy}/{figure}", self._note(accuracy)
        if figure in CALIBRATION:
            return Metric(name, "min", least=0, worst=CALIBRATION[figure], note=note)
        declared = self.own_metrics.get(figure, Declaration(goal="max", unit="share"))
        is_brief = bool(self.suite.overview([accuracy]))
        return Metric(name, declared.goal, declared.unit, note=note, is_brief=is_brief)

    def _note(self, name: str) -> str:
        if self.suite.is_flawed(name):
            return "flawed attack"
        return "zero-shot" if set_of(name) in self.zero_shot_sets else ""


def auto_precision_of(trial: Trial) -> str | None:
    """What `training.precision: auto` meant for a trial, if it has begun to train."""
    if device := trial.environment.get("device"):
        return trial.environment.get("auto_precision", "float32" if device == "cpu" else "bfloat16")
    return None


def problem_of(sweep: Sweep) -> Problem:
    if not sweep.data:
        raise InputError(f"{sweep.name!r} has no `data`, so it has no images and no predictions.")
    return sweep.derived(_read)


def _read(sweep: Sweep) -> Problem:
    problem = Problem(data=sweep.data, objectives=sweep.objectives, **sweep.facts)
    if problem.old_reading:
        return problem.model_copy(update={"task": replace(problem.task, mean=(), std=())})
    return problem
