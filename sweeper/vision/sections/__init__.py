"""What the report says of image classifiers. It works from the record, and needs no torch."""

from sweeper.record.snapshot import Snapshot
from sweeper.report.blocks import Section
from sweeper.spec.metrics import Metric
from sweeper.vision.sections import predictions, probes, robustness, scores


def image_sections(snapshot: Snapshot, metric: Metric) -> list[Section]:
    probed = probes.read_probes(snapshot)
    return [
        scores.severity(snapshot, probed),
        robustness.matched(snapshot),
        robustness.effective(snapshot),
        scores.calibration(snapshot),
        probes.where_it_breaks(snapshot, probed),
        predictions.image_by_image(snapshot, probed),
        predictions.majority_vote(snapshot, metric),
        probes.inside_the_winners(snapshot, probed),
        scores.learning_curves(snapshot),
    ]
