"""What the kept predictions show: the images that are missed, and whether a vote helps."""

from contextlib import suppress
from functools import partial

from sweeper.record.snapshot import Snapshot
from sweeper.report.blocks import Panel, Section, Sheet
from sweeper.spec.metrics import Metric
from sweeper.text import wording
from sweeper.vision.analysis.by_image import Agreement, agreement
from sweeper.vision.analysis.confusion import name_of
from sweeper.vision.analysis.ensemble import NoModelsError, ensemble
from sweeper.vision.analysis.predictions import read_predictions
from sweeper.vision.problem import problem_of
from sweeper.vision.sections.pictures import picture, stripes
from sweeper.vision.sections.probes import Probes

_CLEAN = "test/clean"
_MOST_MISSED = 28


def image_by_image(snapshot: Snapshot, probes: Probes) -> Section:
    section = Section("Image by image", "What the test sets hold, and which images runs miss.")
    for name, images in next(iter(probes.values()), {}).items():
        if problem_of(snapshot.sweep).suite.overview([metric := name.removeprefix("examples/")]):
            title = snapshot.sweep.metric(metric).label
            section.panels.append(Panel(title, pictures=list(map(picture, images))))
    seeds = [trial for each in snapshot.evidence.values() for trial in each.complete()]
    if runs := read_predictions(snapshot, seeds, _CLEAN):
        section.panels += _missed(agreement(runs), probes)
    return section


def _missed(found: Agreement, probes: Probes) -> list[Panel]:
    missed = found.images.query("wrong > 0").sort_values("wrong", ascending=False, kind="stable")
    if missed.empty:
        return []
    runs = sum(found.runs.values())
    caption = (
        f"Redder where more of an arm's seeds are wrong. Of {len(found.images):,} images, "
        f"{len(missed):,} are missed at least once, and {len(found.always_wrong):,} by every one "
        f"of {wording.counted(runs, 'run')}."
    )
    chart = stripes(
        1 - found.by_arm.loc[missed.index], f"{_CLEAN} images, most missed first", "seeds wrong (%)"
    )
    panels = [Panel("Do the winners miss the same images?", caption, chart, style="wide")]
    if not probes:
        return panels

    names = next(iter(probes.values()))["class_names"].tolist()
    stored = {
        row: image
        for arrays in probes.values()
        for row, image in zip(
            arrays["missed/rows"].tolist(), arrays["missed/pictures"], strict=True
        )
    }

    name = partial(name_of, names=names)
    pictures = [
        picture(
            stored[row.Index], f"{name(row.label)} → {name(row.mistaken_for)}\n{row.wrong}/{runs}"
        )
        for row in missed[missed.index.isin(stored)].head(_MOST_MISSED).itertuples()
    ]
    caption = "The label, the commonest wrong answer, and how many runs miss it."
    return [*panels, Panel("Most often missed", caption, None, pictures, "wide")]


def majority_vote(snapshot: Snapshot, metric: Metric) -> Section:
    section = Section("Ensemble", "")
    with suppress(NoModelsError):
        suite = problem_of(snapshot.sweep).suite
        # A row for each image of a whole group would make a table of millions.
        is_plain = suite.is_accuracy(metric) and len(suite.behind(metric)) == 1
        vote = ensemble(snapshot, metric if is_plain and not suite.is_attack(metric) else _CLEAN)
        if sum(vote.agreement.runs.values()) == 1:
            return section
        by_image = vote.agreement.images.join(vote.agreement.by_arm.add_prefix("right in "))
        section.sheets.append(Sheet("agreement", vote.table(), by_image))
        section.lead = vote.sentence
    return section
