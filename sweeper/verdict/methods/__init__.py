"""The methods paragraph of a paper, written from the record alone.

It counts the trials that there are, not those that the spec planned. What the record lacks is left
out: nothing here may look at this machine, or at today's defaults.
"""

from sweeper.errors import SweeperError
from sweeper.record.snapshot import Snapshot
from sweeper.text import prose
from sweeper.verdict.judge import Judge
from sweeper.verdict.methods import course, design, measuring, search
from sweeper.verdict.query import choose_metric


def methods(snapshot: Snapshot, metric: str | None = None, latex: bool = False) -> str:
    """`metric` is the one that the paper reports, by default that of the verdict."""
    if not any(trial.is_over for trial in snapshot.trials):
        raise SweeperError(f"No trial of {snapshot.sweep.name!r} has ended, so it has no methods.")
    judge = Judge(snapshot, choose_metric(snapshot, metric))
    sentences = [
        *design.arms(snapshot),
        *(each for trainer in snapshot.sweep.trainers for each in trainer.methods(snapshot)),
        *design.settings(snapshot.sweep),
        *design.spaces(snapshot.sweep),
        *search.searches(judge),
        *search.selection(judge),
        *measuring.scores(judge),
        *measuring.intervals(judge),
        *course.changes(snapshot),
        *course.outcomes(judge),
        *course.compute(snapshot),
        *course.hardware(snapshot),
        *course.software(snapshot),
    ]
    return prose.paragraph(dict.fromkeys(sentences), latex)
