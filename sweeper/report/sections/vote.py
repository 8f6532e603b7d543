"""The section on whether a vote of the kept models helps."""

from contextlib import suppress

from sweeper.analysis.ensemble import NoModelsError, ensemble, is_attack
from sweeper.record.snapshot import Snapshot
from sweeper.report.blocks import Section, Sheet

_CLEAN = "test/clean"


def voting(snapshot: Snapshot, metric: str) -> Section:
    section = Section("Ensemble", "")
    with suppress(NoModelsError):
        vote = ensemble(snapshot, _CLEAN if is_attack(snapshot, metric) else metric)
        if sum(vote.agreement.runs.values()) == 1:
            return section
        by_image = vote.agreement.images.join(vote.agreement.by_arm.add_prefix("right in "))
        section.sheets.append(Sheet("agreement", vote.table(), by_image))
        section.lead = vote.sentence
    return section
