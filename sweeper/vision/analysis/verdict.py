"""What the image trainer adds to a verdict: chance, the error over images, notes, and the check
that several sweeps were scored on the same images."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from sweeper.errors import InputError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.metrics import Metric, is_scored, split_of
from sweeper.spec.search import SAMPLERS
from sweeper.spec.space import Range, Space
from sweeper.spec.sweep import Sweep
from sweeper.trainer import Guessing
from sweeper.verdict.intervals import Interval
from sweeper.verdict.judge import Judge
from sweeper.vision.analysis.predictions import Predictions, read_predictions
from sweeper.vision.analysis.sampling_error import gap_in_figure, gap_over_images
from sweeper.vision.measures import chance
from sweeper.vision.metrics import BALANCED, OVER_CLASSES, set_of
from sweeper.vision.problem import problem_of
from sweeper.vision.suite import Suite

_LUCKY = 1.96
"""Standard errors."""
_UNEVEN = 1.5
"""How many times its share the commonest class may have before it is worth naming."""


def _is_of_images(sweep: Sweep, metric: str) -> bool:
    """As against a cost, or a metric that a program measures for itself."""
    if not (sweep.data and is_scored(metric)):
        return False
    return metric not in sweep.declared or bool(_asked_figure(sweep, metric))


def _asked_figure(sweep: Sweep, metric: str) -> str:
    """Such as `auroc`. Nothing for an accuracy or a calibration."""
    figure = problem_of(sweep).suite.figure_of(metric)
    return figure if figure in problem_of(sweep).measured else ""


def guessing(snapshot: Snapshot, trials: Sequence[Trial], metric: Metric) -> Guessing | None:
    """From the labels that one of the trials was scored on, or else from the number of classes."""
    if not _is_of_images(snapshot.sweep, metric):
        return None
    runs = (run for trial in trials for run in read_predictions(snapshot, [trial], metric))
    if figure := _asked_figure(snapshot.sweep, metric):
        return next(filter(None, (_guessing_figure(run, figure, metric) for run in runs)), None)
    if not metric.is_share:
        return None
    problem = problem_of(snapshot.sweep)
    objects = 2 if set_of(metric) in problem.zero_shot_sets else problem.task.labels_per_image
    even = 1 / max(1, math.comb(problem.task.classes, objects))
    if (run := next(runs, None)) is None:
        return Guessing(even, even, "chance")
    labels = np.sort(run.labels, axis=1)
    shares = {
        name: np.unique(labels[rows], axis=0, return_counts=True)[1].max() / len(labels[rows])
        for name, rows in run.sets.items()
    }
    share = float(run.combine(shares))
    luck = _LUCKY * math.sqrt(share * (1 - share) / len(np.unique(run.unit)))
    manner = "always naming the commonest class" if share > _UNEVEN * even else "chance"
    return Guessing(share, share + luck, manner)


def _guessing_figure(run: Predictions, figure: str, metric: Metric) -> Guessing | None:
    if figure in OVER_CLASSES:
        by_set = {
            name: np.array(chance(figure, run.labels[rows, 0], run.unit[rows]))
            for name, rows in run.sets.items()
        }
        score, error = map(float, run.combine(by_set))
        return Guessing(score, score + _LUCKY * error, "chance")
    if run.guessed is None or not np.isfinite(run.guessed).all():
        return None
    sign = -1 if metric.is_minimised else 1
    # Stored as float32, so a model that equals the steady answer may seem to pass it.
    steady, random = float(run.guessed[0]), run.guessed[1:].astype(float)
    lucky = max(sign * steady + 1e-6 * abs(steady), sign * random.mean() + _LUCKY * random.std())
    if sign * steady > sign * random.mean():
        return Guessing(steady, sign * lucky, "always naming the commonest class")
    return Guessing(random.mean(), sign * lucky, "chance")


def sampling_errors(
    judge: Judge, pairs: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], Interval]:
    @cache
    def runs(name: str) -> list[Predictions]:
        evidence = judge.evidence[name]
        # The images that a diverged seed got wrong are not on record.
        if evidence.count("diverged") or evidence.ignores_seed:
            return []
        return read_predictions(judge.snapshot, evidence.complete(), judge.metric)

    if _asked_figure(judge.sweep, judge.metric):
        return {(a, b): gap_in_figure(runs(a), runs(b), judge.metric) for a, b in pairs}
    return {(a, b): gap_over_images(runs(a), runs(b)) for a, b in pairs}


def selection_note(sweep: Sweep, objective: Metric) -> str:
    if objective in sweep.declared and not _is_of_images(sweep, objective):
        return ""
    if sweep.data.get("hold_out") and is_scored(objective):
        return ": on the training domains alone, without a look at the held-out one"
    if set_of(objective) == "clean":
        if _is_steered_by_a_shift(sweep):
            return ": on clean validation data, though a shift steered the search or the training"
        return ": on clean validation data, without a look at any shift"
    if is_scored(objective):
        return ": on shifted validation data, so the search has seen that kind of shift"
    return ", without regard to accuracy"


def _is_steered_by_a_shift(sweep: Sweep) -> bool:
    """A sampler learns from every objective, and a training watches the first that is a score."""
    are_shifted = [set_of(each) != "clean" for each in sweep.objectives if is_scored(each)]
    if SAMPLERS[sweep.search.sampler].learns:
        return any(are_shifted)
    return are_shifted[0] and any(map(_watches_its_score, sweep.contestants.values()))


def _watches_its_score(space: Space) -> bool:
    def may_be(key: str, is_so: Callable[[Any], bool]) -> bool:
        axis = space.axis(f"training.{key}")
        return isinstance(axis, Range) or (axis is not None and any(map(is_so, axis.values)))

    return (
        may_be("patience", bool)
        or may_be("keep", lambda keep: keep == "best")
        or may_be("schedule", lambda schedule: "Plateau" in str(schedule))
    )


def notes(judge: Judge) -> Iterator[str]:
    sweep, metric = judge.sweep, judge.metric
    if not _is_of_images(sweep, metric):
        return
    if set_of(metric) in problem_of(sweep).zero_shot_sets:
        yield "Zero-shot: the models were trained on single objects and are scored on pairs."
    figure, is_uneven = _asked_figure(sweep, metric), problem_of(sweep).has_uneven_classes
    if is_uneven and figure == BALANCED:
        yield "The classes are uneven, and balanced accuracy counts each of them equally."
    if is_uneven and judge.guessing:
        yield "If a model only names the commonest class, try `training: {balance: sampling}`."
    if (metric.is_share or figure) and any(map(judge.can_measure, rival_pairs(sweep))):
        yield (
            "The interval over images is a paired bootstrap over source objects, with the trained "
            "models held fixed. It shows what other test images might give, and plays no part in "
            "the verdict."
        )


def combine(snapshots: Sequence[Snapshot], metric: Metric) -> dict[str, Any]:
    for one, other in combinations(snapshots, 2):
        _check_same_images(one, other, metric)
    first, *others = sweeps = [each.sweep for each in snapshots if each.sweep.data]
    problems = list(map(problem_of, sweeps))
    facts = {
        "loss_requests": {k: v for each in problems for k, v in each.loss_requests.items()},
        "zero_shot": sorted({name for each in problems for name in each.zero_shot_sets}),
        "later_sets": _further_sets(first, others),
    }
    shift = min(sweep.data.get("shift", 0) for sweep in sweeps)
    return {"data": first.data | {"shift": shift}, "facts": first.facts | facts}


def _further_sets(first: Sweep, others: Sequence[Sweep]) -> list[dict[str, Any]]:
    """Every set beyond the first spec's, since the audit warns only of sets that it knows."""
    sets = list(problem_of(first).later_sets)
    for sweep in others:
        for entry in (*sweep.data["score"], *problem_of(sweep).later_sets):
            if not Suite([*first.data["score"], *sets, entry]).repeated:
                sets.append(entry)
    return sets


def _check_same_images(one: Snapshot, other: Snapshot, metric: Metric) -> None:
    are_of_images = [_is_of_images(each.sweep, metric) for each in (one, other)]
    if not any(are_of_images):
        return
    both = f"{one.sweep.name!r} and {other.sweep.name!r}"
    if not all(are_of_images):
        raise InputError(
            f"There is no telling whether {both} were scored on the same images for {metric}: in "
            "one, a program measures it for itself. Give that sweep the same `data`, and let the "
            "program return its model."
        )
    suites = [problem_of(each.sweep).suite for each in (one, other)]
    entries = [list(_entries(suite, suite.subject_of(metric))) for suite in suites]
    digests = [_digests(each, metric) for each in (one, other)]
    if f"metrics/{suites[0].figure_of(metric)}" in one.header.changed_data({}, other.header.traces):
        raise InputError(
            f"{both} measured {metric} with different code, so their scores can't be compared. "
            "Give both the same function, and run the earlier one with `--retrain-changed`."
        )
    if suites[0].is_flawed(metric) != suites[1].is_flawed(metric):
        raise InputError(
            f"{both} can't be compared on {metric}, as one has it from the flawed attack. "
            "Add the same new attack to both with `sweeper score`, and compare on that."
        )
    if not all(digests) and entries[0] == entries[1]:
        if one.header.fingerprint == other.header.fingerprint:
            return
        raise InputError(
            f"There is no telling whether {both} were scored on the same images for {metric}: "
            "their `data` differs, and one has no record of its images. Running a finished sweep "
            "again trains nothing, and makes that record."
        )
    if entries[0] != entries[1] or digests[0] != digests[1]:
        raise InputError(
            f"{both} were not scored on the same images for {metric}, so their scores can't be "
            "compared. Give both the same canvas, shift, score_size and options of that set, and "
            "see whether one left out copies of its training images."
        )
    if digests[0].keys() & one.header.changed_data({}, other.header.traces):
        raise InputError(
            f"{both} were not scored on the same images for {metric}: the function that makes "
            "them was edited in between. Run the earlier one with `--retrain-changed`."
        )


def _entries(suite: Suite, name: str) -> Iterator[Any]:
    """The members of a set or group, and the options of each, wherever their files lie."""
    if name in suite.members:
        yield [list(_entries(suite, member)) for member in sorted(suite.members[name])]
    else:
        entry = suite.singles.get(name, {})
        yield {key: value for key, value in entry.items() if key not in ("path", "val_path")}


def _digests(snapshot: Snapshot, metric: Metric) -> dict[str, str]:
    sets = problem_of(snapshot.sweep).suite.behind(metric)
    wanted = {f"{split_of(metric)}/{name}" for name in sets}
    return {key: digest for key, digest in snapshot.header.digests.items() if key in wanted}
