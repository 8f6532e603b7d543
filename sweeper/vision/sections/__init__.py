"""What the report says of image classifiers. It works from the record, and needs no torch."""

from sweeper.record.snapshot import Snapshot
from sweeper.report.blocks import Section
from sweeper.spec.metrics import Metric
from sweeper.vision.sections import predictions, probes, robustness, scores
from sweeper.vision.sections.confusions import confusions
from sweeper.vision.sections.levels import by_level


def image_sections(snapshot: Snapshot, metric: Metric) -> list[Section]:
    if snapshot.sweep.settings:
        return [by_level(snapshot, metric), confusions(snapshot, metric)]
    probed = probes.read_probes(snapshot)
    return [
        scores.severity(snapshot, probed),
        by_level(snapshot, metric),
        robustness.matched(snapshot),
        robustness.effective(snapshot),
        scores.calibration(snapshot),
        probes.where_it_breaks(snapshot, probed),
        confusions(snapshot, metric),
        predictions.image_by_image(snapshot, probed),
        predictions.majority_vote(snapshot, metric),
        probes.inside_the_winners(snapshot, probed),
        scores.learning_curves(snapshot),
    ]
