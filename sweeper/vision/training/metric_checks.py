"""Checks of the metrics that `data.metrics` and the objective ask for, before any trial."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.metrics import Declaration
from sweeper.user_code import import_reference, is_well_formed
from sweeper.user_code.provenance import PresentCode
from sweeper.user_code.syntax import digest_of
from sweeper.vision.data import Data
from sweeper.vision.measures import blind_answers
from sweeper.vision.metrics import figure_name
from sweeper.vision.problem import Problem
from sweeper.vision.training.scoring import measure_asked


def own_declarations(entries: Iterable[str], declared: Mapping[str, Any]) -> dict[str, Any]:
    """A function is declared once, on any set, and that holds for all."""
    found = {}
    for reference in filter(is_well_formed, entries):
        import_reference(reference)
        name = figure_name(reference)
        own = (each for metric, each in declared.items() if metric.split("/")[2:] == [name])
        if (declaration := next(own, None)) is None:
            raise InputError(
                f"data.metrics: nothing says whether more {name} is better. Declare it at the top "
                f"of the spec, as in `metrics: {{val/clean/{name}: {{goal: max}}}}`."
            )
        found[name] = Declaration.parse(declaration).model_dump()
    return found


def metric_traces(problem: Problem) -> dict[str, str]:
    """Scores from before and after an edit to a function never count together."""
    own = {name: problem.measured[name] for name in problem.own_metrics}
    code = PresentCode(own.values()).definitions
    return {f"metrics/{name}": f"{each}={digest_of(code[each])}" for name, each in own.items()}


def try_metrics(problem: Problem, data: Data) -> Iterator[str]:
    """Measures random answers on each set. Raises where a trial would, and yields warnings."""
    for metric, scored in data.scored.items() if problem.measured else ():
        name, labels = metric.partition("/")[2], scored.labels.numpy()
        if "/" in name and name.partition("/")[2] in problem.measured:
            raise InputError(f"data.score: the level {name} has the name of a metric. Rename it.")
        # A set's levels have the same labels.
        levels = problem.suite.members.get(name.partition("/")[0], [name])
        if scored.attack or labels.shape[1] > 1 or name != levels[0]:
            continue
        answers = blind_answers(labels[:, 0], scored.source.numpy(), data.task.classes, seed=1)
        found = measure_asked(problem, metric, answers)
        if absent := sorted(set(range(data.task.classes)) - set(labels[:, 0].tolist())):
            more = f" or {len(absent) - 1} more" * (len(absent) > 1)
            lacking = " or ".join(each for each in problem.measured if each not in found)
            yield (
                f"{metric} has no image of the class {data.class_names[absent[0]]!r}{more}, so "
                "means over classes cover only the others."
            ) + f" It has no {lacking}." * bool(lacking)
