"""A majority vote over a sweep's kept models, whose members are chosen on validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeper.errors import InputError, SweeperError
from sweeper.record.snapshot import Snapshot
from sweeper.spec.metrics import Metric, in_split
from sweeper.text import terminal, wording
from sweeper.text.tables import Table
from sweeper.verdict.intervals import Interval
from sweeper.verdict.query import choose_metric
from sweeper.vision.analysis.by_image import Agreement, agreement
from sweeper.vision.analysis.predictions import Predictions, matches, read_predictions
from sweeper.vision.analysis.sampling_error import gap_in_answers
from sweeper.vision.problem import problem_of


@dataclass(frozen=True, repr=False, eq=False)
class Ensemble:
    metric: Metric
    chosen_on: Metric
    members: list[str]
    """The trials' keys, best on validation first."""
    accuracy: float
    best_single: float
    """The first member's accuracy alone."""
    gain: Interval
    """The vote less the first member, with its interval over source objects."""
    agreement: Agreement
    """Among all the models that could have been members."""
    sentence: str

    def __repr__(self) -> str:
        missed = wording.counted(len(self.agreement.always_wrong), "image")
        members = f"Members: {', '.join(self.members)}."
        blocks = [terminal.paragraphs([text], indent="") for text in (self.sentence, members)]
        return "\n\n".join([*blocks, str(self.table()), f"Every run gets {missed} wrong."])

    def table(self) -> Table:
        rows = [
            [contestant, str(runs), *(wording.score(share, self.metric) for share in shares)]
            for contestant, runs, *shares in self.agreement.summary().itertuples(index=False)
        ]
        columns = ["Arm", "Runs", "All right", "Some right", "None right"]
        caption = f"Agreement among each arm's runs, in % of the images of {self.metric}."
        return Table(caption, columns, rows)

    def to_json(self) -> dict[str, Any]:
        always_wrong = self.agreement.always_wrong.drop(columns="wrong").reset_index(names="image")
        return vars(self) | {
            "gain": self.gain._asdict(),
            "agreement": self.agreement.summary().to_dict("records"),
            "always_wrong": always_wrong.to_dict("records"),
        }


class NoModelsError(SweeperError):
    """No kept model has the predictions that a vote needs."""


def ensemble(
    snapshot: Snapshot,
    metric: str | None = None,
    *,
    arm: str | None = None,
    size: int | None = None,
) -> Ensemble:
    """The vote of the `size` best models on validation; by default, of as many as do best there."""
    sweep, problem = snapshot.sweep, problem_of(snapshot.sweep)
    metric = choose_metric(snapshot, metric or problem.suite.accuracy_of(snapshot.verdict_metric))
    if not metric.is_share or problem.suite.figure_of(metric):
        raise InputError(
            f"metric: a vote has an accuracy only, such as test/clean; got {metric!r}."
        )
    if problem.suite.is_attack(metric):
        raise InputError(
            f"metric: each model was attacked with images of its own, so there is no vote on "
            f"{metric}. Choose another set, such as test/clean."
        )
    contestants = sweep.contestants_of(arm)
    # A vote needs only predictions, so freeing disk does not change it.
    dropped = set(snapshot.header.dropped_weights)
    kept = [
        trial
        for trial in sorted(snapshot.trials, key=lambda trial: (trial.contestant, trial.number))
        if trial.state == "complete" and trial.contestant in contestants
        if trial.has_weights or trial.key in dropped
    ]
    scored = {run.trial.key: run for run in read_predictions(snapshot, kept, metric)}
    trials = [run.trial for run in scored.values()]
    chosen_on = sweep.metric(in_split(metric, "val"))
    if not any(chosen_on in trial.metrics for trial in trials):
        chosen_on = sweep.metric(problem.validation_metric)
    merit = _balanced_accuracy if problem.has_uneven_classes else Predictions.accuracy
    pool = read_predictions(snapshot, trials, chosen_on)
    pool.sort(key=lambda run: -merit(run, run.is_right))
    if not pool:
        raise NoModelsError(
            f"{sweep.name!r} has no kept model that was scored on {metric}. Test sets are scored "
            "on confirmations or, with `confirm: 0`, on every complete trial."
        )
    if size is None:
        size = 1 + int(np.argmax([merit(pool[0], is_right) for is_right in _growing_vote(pool)]))
    elif not 1 <= size <= len(pool):
        raise InputError(
            f"size: choose from 1 to {len(pool)}, the models that can vote; got {size}."
        )

    members = [scored[run.trial.key] for run in pool[:size]]
    *_, is_right = _growing_vote(members)
    accuracy, single = members[0].accuracy(is_right), members[0].accuracy()
    gain = gap_in_answers(members[0], [is_right], [members[0].is_right])
    result = f"{wording.level(accuracy, metric)} on {metric.label}"
    sentence = (
        f"Of {wording.counted(len(pool), 'kept model')} trained on {sweep.training_set}, a vote of "
        f"the best {size} on {chosen_on.label} scores {result}, against "
        f"{wording.level(single, metric)} for the best alone (the gain's 95% interval over "
        f"images is {wording.span(gain.low, gain.high, metric, '+')} points)."
        if size > 1
        else f"Of {wording.counted(len(pool), 'kept model')} trained on {sweep.training_set}, the "
        f"best on {chosen_on.label} is used by itself. It scores {result}."
    )
    if problem.has_uneven_classes:
        sentence += " The classes are uneven, so each counted equally in that choice."
    if chosen_on == metric:
        sentence += " The members were chosen on these same images, so the score leans high."
    return Ensemble(
        metric=metric,
        chosen_on=chosen_on,
        members=[run.trial.key for run in members],
        accuracy=accuracy,
        best_single=single,
        gain=gain,
        agreement=agreement(list(scored.values())),
        sentence=sentence,
    )


def _balanced_accuracy(run: Predictions, is_right: np.ndarray) -> float:
    labels = run.labels[:, 0]
    by_set = {
        name: np.mean([is_right[rows][labels[rows] == each].mean() for each in set(labels[rows])])
        for name, rows in run.sets.items()
    }
    return float(run.combine(by_set))


def _growing_vote(members: list[Predictions]) -> Iterator[np.ndarray]:
    """Which images the vote gets right as each member joins. A tie goes to the earlier member."""
    labels = members[0].labels
    classes = 1 + max(int(run.predicted.max()) for run in members)
    # The last column is for the -1 that stands beside a single object's class.
    votes, rows = np.zeros((len(labels), classes + 1)), np.arange(len(labels))[:, None]
    for place, member in enumerate(members, start=1):
        # Each bonus outweighs all later ones, and together they are less than one vote.
        votes[rows, member.predicted] += 1 + 0.5**place
        leading = np.argsort(-votes[:, :-1], axis=1)[:, : labels.shape[1]]
        yield matches(np.where(labels < 0, labels, leading), labels)
