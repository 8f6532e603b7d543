"""Snapshots made by hand, without training anything."""

import io
import zlib
from dataclasses import asdict

import numpy as np

from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import PREDICTIONS, WEIGHTS, Evaluation, Trial
from sweeper.spec.contestants import expand, varied_axes
from sweeper.spec.metrics import Declaration
from sweeper.spec.search import Search
from sweeper.spec.space import Choice, Range, Space, Varied, arm_of
from sweeper.spec.sweep import Resources, Sweep
from sweeper.verdict.audit import audit
from sweeper.vision.problem import problem_of
from sweeper.vision.task import Task

COSTS = {"cost/params": 5e4, "cost/inference_params": 5e4, "cost/flops": 3e6, "cost/seconds": 9.0}
WHOLE = {"train_size": "all", "hold_out": None, "folds": None}
METRICS = ["val/clean", "val/affnist", "test/clean", "test/affnist"]


def arm(family="cnn", **options):
    """Options are written as in a spec, with `training__lr` for `training.lr`."""
    fixed, searched = {}, {}
    for name, value in options.items():
        key = name.replace("__", ".")
        if isinstance(value, Varied):
            searched[key] = value
        elif isinstance(value, list):
            searched[key] = Choice(values=value)
        elif isinstance(value, dict):
            searched[key] = Range(**value)
        else:
            fixed[key] = value
    return Space(target=family, family=family, fixed=fixed, searched=searched)


def sweep(
    arms=("a", "b"), objective="val/affnist", metrics=METRICS, zero_shot=(), score=(), **search
):
    return Sweep(
        name="study",
        data={"train": "mnist-sample", "canvas": 40, "shift": 6, "score": list(score)} | WHOLE,
        objectives=[objective],
        search=Search(**search),
        resources=Resources(),
        probes=True,
        contestants=arms if isinstance(arms, dict) else {name: arm() for name in arms},
        facts={"task": asdict(Task()), "accuracies": metrics, "zero_shot": list(zero_shot)},
    )


def varying(arms, **search):
    """A sweep whose arms may hold `vary(...)`."""
    design = search.get("design", "full")
    contestants = {c: a for name in arms for c, a in expand(name, arms[name], design).items()}
    varied = {name: axes for name in arms if (axes := varied_axes(arms[name]))}
    return sweep(contestants, **search).model_copy(update={"varied": varied})


def program(command="python train.py", **options):
    return arm(command, **options).model_copy(update={"kind": "command"})


def programs(arms=("a", "b"), objective="val/loss", metrics=None, **search):
    """A sweep without data. `metrics` are declared as in a spec."""
    arms = arms if isinstance(arms, dict) else {name: program() for name in arms}
    metrics = metrics or {objective: {"goal": "min"}}
    declared = {name: Declaration(**each) for name, each in metrics.items()}
    changes = {"data": {}, "facts": {}, "declared": declared, "objectives": [objective]}
    return varying(arms, **search).model_copy(update=changes)


def vary(*values):
    return Varied(values=list(values))


def npz(arrays):
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def predictions(by_metric, labels, source=None, groups=None):
    """The files of a kept model that predicted `by_metric[metric]`."""
    labels = np.reshape(labels, (len(labels), -1))
    arrays = {}
    for metric, predicted in by_metric.items():
        arrays[f"{metric}/predicted"] = np.reshape(predicted, labels.shape)
        arrays[f"{metric}/labels"] = labels
        arrays[f"{metric}/source"] = np.arange(len(labels)) if source is None else source
        arrays |= {f"{metric}/group/{name}": values for name, values in (groups or {}).items()}
    return {PREDICTIONS: npz(arrays), WEIGHTS: b""}


def curve(*points):
    """From (val/clean, val/affnist) pairs."""
    return tuple(
        Evaluation(1000 * at, 100 * at // len(points), at, {"val/clean": x, "val/affnist": y})
        for at, (x, y) in enumerate(points, 1)
    )


class Study:
    def __init__(self, sweep):
        self.sweep, self.trials, self.stored = sweep, [], {}

    def add(self, arm, score, point=None, *, stage="search", metrics=None, files=None, **fields):
        """A trial that scores `score` on every metric that its stage is scored on."""
        is_tested = stage == "confirm" or not self.sweep.search.confirm
        sweep, costs = self.sweep, COSTS if self.sweep.data else {"cost/seconds": 9.0}
        names = problem_of(sweep).accuracies if sweep.data else sweep.declared
        scores = {m: score for m in names if is_tested or not m.startswith("test/")}
        number = sum(arm_of(trial.contestant) == arm_of(arm) for trial in self.trials)
        trial = Trial(
            **{"state": "complete", "repeat": 0, "seed": number, **fields},
            contestant=arm,
            number=number,
            stage=stage,
            config_id=f"{zlib.crc32(repr(point or {}).encode()):08x}",
            point=point or {},
            metrics=costs | scores | (metrics or {}),
            files={name: zlib.crc32(content) for name, content in (files or {}).items()},
        )
        self.trials.append(trial)
        self.stored[trial.key] = files
        return trial

    def confirm(self, arm, scores, point=None, **fields):
        """A search trial that wins by luck, and its confirmations."""
        lucky = 0.001 if self.sweep.objective.is_minimised and not self.sweep.data else 0.999
        self.add(arm, lucky, point, metrics=fields.get("metrics"))
        for repeat, score in enumerate(scores):
            self.add(arm, score, point, stage="confirm", repeat=repeat, **fields)
        return self

    def snapshot(self, state="finished", **fields):
        header = Header(id="0", sweep=self.sweep, fingerprint="f" * 64, state=state)
        return Snapshot(header, self.trials, lambda t, name: self.stored[t.key][name], **fields)


def confirmed(**scores):
    study = Study(sweep(list(scores)))
    for name, values in scores.items():
        study.confirm(name, values)
    return study.snapshot()


def warnings_of(subject):
    """Of a sweep or a snapshot."""
    return [finding.message for finding in audit(subject)]
