"""The section with each winner's scores and options."""

from collections.abc import Iterable

import pandas as pd

from sweeper.record.snapshot import Snapshot
from sweeper.report.blocks import Section, Sheet
from sweeper.spec.metrics import Metric, split_of
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.intervals import average, standard_deviation
from sweeper.vision.metrics import CALIBRATION


def winners(snapshot: Snapshot) -> Section:
    sweep = snapshot.sweep
    lead = f"Each arm's best config by {sweep.objective.label}, on every set that was scored."
    arms = [each for each in snapshot.evidence.values() if each.winner]
    if any(each.searches[1:] for each in arms):
        lead += " Scores are over the winners of all its searches, and options are the best one's."
    section = Section("Winners", lead)
    if any(each.complete() for each in arms):
        shown = [metric for metric in snapshot.metrics if metric.is_share and metric.is_brief]
        shown.sort(key=lambda name: split_of(name) == "val")
        section.sheets.append(score_sheet("scores", snapshot, shown))
    keys = dict.fromkeys(
        key for each in arms for key in sweep.contestants[each.contestant].searched
    )
    if keys:
        values = {
            e.contestant: sweep.contestants[e.contestant].values(e.winner.first.point)
            for e in arms
            if e.winner
        }
        rows = [
            [key, *(wording.option_value(own.get(key, wording.MISSING)) for own in values.values())]
            for key in keys
        ]
        in_full = [[key, *(own.get(key) for own in values.values())] for key in keys]
        table = Table("The winners' values of the searched options.", ["Option", *values], rows)
        frame = pd.DataFrame(in_full, columns=table.columns, dtype=object)
        section.sheets.append(Sheet("winners", table, frame))
    return section


def score_sheet(
    name: str, snapshot: Snapshot, metrics: Iterable[Metric], caption: str = ""
) -> Sheet:
    """A row for each metric, and a column for each winner."""
    sweep, rows, records = snapshot.sweep, [], []
    arms = [each for each in snapshot.evidence.values() if each.winner]
    for metric in metrics:
        cells = [label := metric.label]
        for each in arms:
            scores = each.scores(metric)
            mean, sd = average(scores), standard_deviation(scores)
            cells.append(wording.mean_and_sd(mean, sd, metric))
            records.append((label, each.contestant, mean, sd, len(scores)))
        rows.append(cells)
    caption = (
        f"{caption or 'Accuracy in %'}, mean ± sd over seeds, trained on {sweep.training_set}."
    )
    table = Table(caption, ["Set", *(each.contestant for each in arms)], rows)
    frame = pd.DataFrame(records, columns=["metric", "arm", "mean", "sd", "seeds"])
    return Sheet(name, table, frame)


def calibration(snapshot: Snapshot) -> Section:
    section = Section(
        "Calibration",
        "Whether each winner's confidence falls as its accuracy does; lower is better. Each model "
        "has one temperature, fitted on clean validation data.",
    )
    arms, shown = (
        list(snapshot.evidence.values()),
        [metric for metric in snapshot.metrics if metric.is_share and metric.is_brief],
    )
    figures = (
        snapshot.sweep.metric(f"{metric}/{figure}") for figure in CALIBRATION for metric in shown
    )
    tested = [m for m in figures if split_of(m) == "test" and any(e.scores(m) for e in arms)]
    if tested:
        caption = "Log loss in nats, and calibration error from 0 to 1"
        section.sheets.append(score_sheet("calibration", snapshot, tested, caption))
    return section
