"""A model's accuracy, other figures and predictions on scored sets, and checks of the attacks."""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

import numpy as np
import scipy
import torch
from torch import Tensor

from sweeper.errors import Diverged, InputError
from sweeper.runtime import heartbeat
from sweeper.spec.metrics import split_of
from sweeper.vision import measures
from sweeper.vision.data import ScoredSet
from sweeper.vision.data.adversary import Attack, log_odds, margin, slope
from sweeper.vision.metrics import CALIBRATION, CLEAN, GRADIENTS, set_of
from sweeper.vision.models.model import Model
from sweeper.vision.problem import Problem
from sweeper.vision.suite import Suite
from sweeper.vision.task import GROUP

BINS = 15
_LEAST_PROBABILITY = 1e-12
"""A model that rules the right class out altogether still gets a finite loss."""
_LOWEST_LOGIT = math.log(1e-37)
_BATCH = {"cpu": 128, "cuda": 256}
_KEPT_PROBABILITIES = 1_000_000
"""In one file, unless `data.probabilities` is `all`. They take 4 MB."""
_T = TypeVar("_T")
TRANSFERRED_IMAGES = 200


def _as_they_are(scores: Tensor) -> Tensor:
    return scores.nan_to_num(neginf=_LOWEST_LOGIT)


def _logarithm(scores: Tensor) -> Tensor:
    return scores.clamp(min=0).log().clamp(min=_LOWEST_LOGIT)


@dataclass(frozen=True)
class Calibration:
    """Probabilities from any model's scores.

    Capsule lengths are not probabilities, and logits are on whatever scale training left them. So
    one temperature is fitted on clean validation data, and then held fixed under every shift.
    """

    to_logits: Callable[[Tensor], Tensor]
    temperature: float

    @classmethod
    def fitted(cls, scores: Tensor, labels: Tensor) -> Self:
        """With the least log loss on these scores [N, classes] and labels [N, K].

        Probabilities are read through their logarithm. Other scores that can't be negative might
        be lengths, sigmoids or logits, so they get the reading that fits best.
        """
        scores, labels = scores.cpu().double(), labels.cpu()
        readings: list[Callable[[Tensor], Tensor]] = [_as_they_are]
        if scores.min() >= 0:
            readings.append(log_odds if scores.max() <= 1 else _logarithm)
            if (scores.sum(1) - 1).abs().max() < 1e-3:
                readings = [_logarithm]
        fits = {reading: _fit(reading(scores), labels) for reading in readings}
        best = min(fits, key=fits.__getitem__)
        return cls(best, fits[best][1])

    def logits(self, scores: Tensor) -> Tensor:
        return self.to_logits(scores.double()) / self.temperature

    def probabilities(self, scores: Tensor) -> Tensor:
        return self.logits(scores).softmax(1)


def _fit(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """The least loss, and the temperature that gives it."""
    logits = logits - logits.amax(1, keepdim=True)
    scale = -float(logits.mean()) or 1.0
    right = float(logits.gather(1, labels).mean())
    if right == 0:
        # With no mistake the best temperature is zero. As in Platt scaling, one is allowed for.
        right = float(logits.mean()) / (len(logits) + 2)

    def loss(log_temperature: float) -> float:
        temperature = scale * math.exp(log_temperature)
        return float((logits / temperature).logsumexp(1).mean()) - right / temperature

    best = scipy.optimize.minimize_scalar(loss, bounds=(-12, 6), options={"xatol": 1e-4})
    return float(best.fun), scale * math.exp(best.x)


def measure(probabilities: Tensor, predicted: Tensor, labels: Tensor) -> dict[str, float]:
    """Log loss in nats, and the expected calibration error. Classes are [N, 1]."""
    probabilities, predicted, labels = probabilities.cpu(), predicted.cpu(), labels.cpu()
    log_loss = -probabilities.gather(1, labels).clamp(min=_LEAST_PROBABILITY).log().mean()
    confidence, is_right = probabilities.amax(1), (predicted == labels)[:, 0]
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    error = bins.bincount(confidence - is_right.double()).abs().sum() / len(bins)
    return dict(zip(CALIBRATION, (float(log_loss), float(error)), strict=True))


def measure_asked(problem: Problem, name: str, answers: measures.Answers) -> dict[str, float]:
    """The figures that the spec names. One may lack a value only where the set lacks a class."""
    found, lacks_class = {}, len(np.unique(answers.labels)) < problem.task.classes
    for figure, entry in problem.measured.items():
        value, declared = measures.value_of(entry, answers), problem.own_metrics.get(figure)
        if math.isfinite(value):
            if declared and declared.unit == "share" and not 0 <= value <= 1:
                raise InputError(f"data.metrics: {entry} gave {value:g}, but a share is 0 to 1.")
            found[figure] = value
        elif not lacks_class:
            raise InputError(f"data.metrics: {entry} gave {value} on {name}. Return a number.")
        elif split_of(name) == "val" and any(
            m.endswith(f"/{figure}") and name.removeprefix("val/") in problem.suite.behind(m)
            for m in problem.objectives
        ):
            raise InputError(
                f"objective: {figure} has no value on {name}, which lacks a class. Give it images "
                "of every class, or choose another objective."
            )
    return found


@dataclass(frozen=True)
class Scored:
    scored_set: ScoredSet
    predicted: Tensor
    """[N, K]: the top classes, best first."""
    calibration: Calibration | None
    """As fitted on `val/clean`, if that was scored."""
    confidence: Tensor | None
    """[N]: the calibrated probability of the top class."""
    figures: dict[str, float]
    """By the last word of their names."""
    answers: measures.Answers | None = None

    @property
    def accuracy(self) -> float:
        right = is_right(self.predicted, self.scored_set.labels)
        return int(right.sum()) / len(right)


def top_classes(scores: Tensor, labels: Tensor) -> Tensor:
    """As many for each image as it has labels."""
    order = scores.argsort(dim=1, descending=True, stable=True)
    return order[:, : labels.shape[1]].to(torch.int32)


def is_right(predicted: Tensor, labels: Tensor) -> Tensor:
    return (predicted.sort().values == labels.sort().values).all(dim=1)


@torch.no_grad()
def score(
    model: Model,
    sets: Mapping[str, ScoredSet],
    split: str,
    earlier: Mapping[str, Scored] | None = None,
    forward_pass: Callable[[], Callable[[Tensor], Tensor]] | None = None,
    problem: Problem | None = None,
) -> dict[str, Scored]:
    """Score the sets of one split, in float32, and add them to these weights' `earlier` results.

    `forward_pass` gives a faster way to call the model on a set. Leaves the model in eval mode.
    Without a `problem`, only accuracy and calibration are measured.
    """
    model.eval()
    results = dict(earlier or {})
    for name in sorted(sets, key=lambda name: name != CLEAN):
        if not name.startswith(f"{split}/") or name in results:
            continue
        heartbeat.beat(f"scoring {name}")
        scored_set, labels = sets[name], sets[name].labels
        # An attack runs the model itself between batches, and takes nearly all the time.
        forward = forward_pass() if forward_pass and scored_set.attack is None else model
        scores = in_batches_that_fit(partial(_scores, model, forward, scored_set), labels.device)
        # Minus infinity is a fair log-probability; the others can't be ranked.
        if (scores.isnan() | scores.isposinf()).any():
            raise Diverged(f"the model's scores on {name} are not finite")
        calibration = results[CLEAN].calibration if CLEAN in results else None
        if name == CLEAN:
            calibration = Calibration.fitted(scores, labels)
        predicted, confidence, figures, answers = top_classes(scores, labels), None, {}, None
        if calibration:
            probabilities = calibration.probabilities(scores)
            confidence = probabilities.amax(1).half()
            # An attack stops at the first mistake, so its confidence says nothing of the model.
            if labels.shape[1] == 1 and scored_set.attack is None:
                figures = measure(probabilities, predicted, labels)
                if problem and (problem.measured or _may_keep_probabilities(problem, name)):
                    truth, named = (each[:, 0].cpu().numpy() for each in (labels, predicted))
                    odds = measures.log_odds_of(calibration.logits(scores).cpu().numpy())
                    answers = measures.Answers(truth, named, odds)
                    figures |= measure_asked(problem, name, answers)
        results[name] = Scored(scored_set, predicted, calibration, confidence, figures, answers)
    return results


def _scores(
    model: Model, forward: Callable[[Tensor], Tensor], scored_set: ScoredSet, batch_size: int
) -> Tensor:
    scores = []
    for images in scored_set.batches(batch_size, model):
        heartbeat.beat()
        scores.append(forward(images))
    return torch.cat(scores)


def in_batches_that_fit(work: Callable[[int], _T], device: torch.device) -> _T:
    """Calls `work` with the largest batch size that the device has room for."""
    size = _BATCH[device.type]
    while True:
        try:
            return work(size)
        except torch.OutOfMemoryError:
            if (size := size // 2) == 0:
                raise


def figures(
    results: Mapping[str, Scored], suite: Suite, known: Mapping[str, float] | None = None
) -> dict[str, float]:
    """The metrics of these results, and of the groups that they and the `known` ones complete."""
    found = {name: scored.accuracy for name, scored in results.items()}
    for name, scored in results.items():
        found |= {f"{name}/{figure}": value for figure, value in scored.figures.items()}
    found |= suite.summaries({**(known or {}), **found})
    # A level's figure counts only towards its set's.
    return {name: value for name, value in found.items() if name.count("/") < 3}


def pack_predictions(results: Mapping[str, Scored], problem: Problem) -> bytes:
    """A level with the objects of an earlier set names that set, as `like`, and repeats nothing."""
    arrays: dict[str, np.ndarray] = {}
    first_of: dict[tuple[bytes, ...], str] = {}
    for name, scored in results.items():
        scored_set = scored.scored_set
        tensors = {"labels": scored_set.labels.int(), "source": scored_set.source.int()}
        tensors |= {f"group/{key}": values for key, values in scored_set.groups.items()}
        own = {key: tensor.cpu().numpy() for key, tensor in tensors.items()}
        first = first_of.setdefault(tuple(array.tobytes() for array in own.values()), name)
        if first != name and name.count("/") > 1:
            own = {"like": np.array(first)}
        own["predicted"] = scored.predicted.cpu().numpy()
        if scored.confidence is not None:
            own["confidence"] = scored.confidence.cpu().numpy()
        arrays |= {f"{name}/{key}": array for key, array in own.items()}
    if any(split_of(name) == "test" for name in results):
        arrays |= dict(_bootstraps(results, problem)) | dict(_probabilities(results, problem))
    return pack_arrays(arrays)


def _bootstraps(
    results: Mapping[str, Scored], problem: Problem
) -> Iterator[tuple[str, np.ndarray]]:
    """Made here, since a query may neither import the user's code nor count on probabilities."""
    for name, scored in results.items():
        unit = scored.scored_set.groups.get(GROUP, scored.scored_set.source).cpu().numpy()
        for figure, entry in problem.measured.items():
            if scored.answers and figure in scored.figures:
                heartbeat.beat(f"resampling {name}")
                arguments = entry, scored.answers, unit
                yield f"resampled/{name}/{figure}", measures.resampled(*arguments)
                if figure in problem.own_metrics:
                    yield f"guessed/{name}/{figure}", measures.guessed(*arguments)


def _probabilities(
    results: Mapping[str, Scored], problem: Problem
) -> Iterator[tuple[str, np.ndarray]]:
    room = math.inf if problem.data["probabilities"] == "all" else _KEPT_PROBABILITIES
    first = (set_of(problem.score), "clean")
    for name in sorted(results, key=lambda m: (set_of(m) not in first, split_of(m) != "test")):
        answers = results[name].answers
        if answers and _may_keep_probabilities(problem, name) and answers.log_odds.size <= room:
            room -= answers.log_odds.size
            yield f"log_odds/{name}", answers.log_odds


def _may_keep_probabilities(problem: Problem, name: str) -> bool:
    return name.count("/") == 1 or problem.data["probabilities"] == "all"


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()


def check_attacks(model: Model, results: Mapping[str, Scored]) -> dict[str, float]:
    """Signs that an attack failed for want of good gradients, not because the model is robust.

    They are shares of the validation images. `unmoved` ones withstood it and have no gradient.
    `noise_lead` is how many more fall to noise of the same size than to the attack.
    """
    found = {}
    for name, attacked in _attacks({name: each.scored_set for name, each in results.items()}):
        scored = results[f"val/{name}"]
        is_flat = attacked.each(
            lambda x, y, _: slope(model, x, y, margin)[1].flatten(1).any(1) == 0
        )
        is_unmoved = is_flat & is_right(scored.predicted, scored.scored_set.labels)
        found[f"{GRADIENTS}/{name}/unmoved"] = _share(is_unmoved)
        under_noise = attacked.accuracy(model, attacked.with_noise)
        found[f"{GRADIENTS}/{name}/noise_lead"] = scored.accuracy - under_noise
    return found


def check_transfer(
    model: Model, rivals: Sequence[Model], sets: Mapping[str, ScoredSet]
) -> dict[str, float]:
    """`transfer_lead`: how many more images fall when made for a rival than for the model."""
    found = {}
    for name, whole in _attacks(sets):
        # Evenly spaced, as a user's images may be sorted by class.
        rows = slice(None, None, -(-len(whole.scored_set) // TRANSFERRED_IMAGES))
        attacked = _Target(whole.scored_set.take(rows), whole.attack)
        own = attacked.accuracy(model, partial(whole.attack, model))
        others = [attacked.accuracy(model, partial(attacked.made_for, each)) for each in rivals]
        found[f"{GRADIENTS}/{name}/transfer_lead"] = own - min(others)
    return found


_PerImage = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From a batch's images, labels and sources."""


@dataclass(frozen=True)
class _Target:
    scored_set: ScoredSet
    attack: Attack

    @torch.no_grad()
    def each(self, work: _PerImage) -> Tensor:
        def in_batches(size: int) -> Tensor:
            starts = range(0, len(self.scored_set), size)
            batches = (self.scored_set.take(slice(start, start + size)) for start in starts)
            return torch.cat([work(b.cut(slice(None)), b.labels, b.source) for b in batches])

        return in_batches_that_fit(in_batches, self.scored_set.labels.device)

    def accuracy(self, model: Model, change: _PerImage) -> float:
        return _share(
            self.each(lambda x, y, keys: is_right(top_classes(model(change(x, y, keys)), y), y))
        )

    def with_noise(self, images: Tensor, labels: Tensor, keys: Tensor) -> Tensor:
        return self.attack.strongest_noise(images, keys)

    def made_for(self, rival: Model, images: Tensor, labels: Tensor, keys: Tensor) -> Tensor:
        """Climbed to the end, since an image that only just fools one model fools no other."""
        return self.attack.ascend(rival, images, labels)


def _attacks(sets: Mapping[str, ScoredSet]) -> Iterator[tuple[str, _Target]]:
    for metric, each in sets.items():
        if metric.startswith("val/") and isinstance(each.attack, Attack) and each.attack.epsilon:
            yield metric.removeprefix("val/"), _Target(each, each.attack)


def _share(flags: Tensor) -> float:
    return int(flags.sum()) / len(flags)
