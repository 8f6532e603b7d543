"""The section on whether a vote of the kept models helps."""

from contextlib import suppress

from sweeper.record.snapshot import Snapshot
from sweeper.report.blocks import Section, Sheet
from sweeper.vision.analysis.ensemble import NoModelsError, ensemble
from sweeper.vision.metrics import is_accuracy
from sweeper.vision.problem import problem_of

_CLEAN = "test/clean"


def voting(snapshot: Snapshot, metric: str) -> Section:
    section = Section("Ensemble", "")
    with suppress(NoModelsError):
        suite = problem_of(snapshot.sweep).suite
        # A row for each image of a whole group would make a table of millions.
        is_plain = is_accuracy(metric) and len(suite.behind(metric)) == 1
        vote = ensemble(snapshot, metric if is_plain and not suite.is_attack(metric) else _CLEAN)
        if sum(vote.agreement.runs.values()) == 1:
            return section
        by_image = vote.agreement.images.join(vote.agreement.by_arm.add_prefix("right in "))
        section.sheets.append(Sheet("agreement", vote.table(), by_image))
        section.lead = vote.sentence
    return section
