"""The section with each winner's scores and options."""

import pandas as pd

from sweeper.analysis.evidence import Evidence, accuracies, gather
from sweeper.analysis.intervals import mean_interval, standard_deviation
from sweeper.analysis.tables import Table
from sweeper.record.snapshot import Snapshot
from sweeper.report.blocks import Section, Sheet
from sweeper.spec import wording


def winners(snapshot: Snapshot) -> Section:
    sweep = snapshot.sweep
    lead = (
        f"Each arm's best config by {sweep.label(sweep.objective)}, on every set that was scored."
    )
    section = Section("Winners", lead)
    arms = [each for each in gather(snapshot) if each.winner]
    if any(each.complete() for each in arms):
        section.sheets.append(_scores(snapshot, arms))
    keys = dict.fromkeys(key for each in arms for key in sweep.arms[each.arm].searched)
    if keys:
        values = {e.arm: sweep.arms[e.arm].values(e.winner.first.point) for e in arms if e.winner}
        rows = [
            [key, *(wording.option_value(own.get(key, wording.MISSING)) for own in values.values())]
            for key in keys
        ]
        in_full = [[key, *(own.get(key) for own in values.values())] for key in keys]
        table = Table("The winners' values of the searched options.", ["Option", *values], rows)
        frame = pd.DataFrame(in_full, columns=table.columns, dtype=object)
        section.sheets.append(Sheet("winners", table, frame))
    return section


def _scores(snapshot: Snapshot, arms: list[Evidence]) -> Sheet:
    sweep, rows, records = snapshot.sweep, [], []
    for metric in sorted(accuracies(snapshot), key=lambda name: name.startswith("val/")):
        cells = [sweep.label(metric)]
        for each in arms:
            scores = each.scores(metric)
            mean, sd = mean_interval(scores).estimate, standard_deviation(scores)
            cells.append(wording.mean_and_sd(mean, sd, metric))
            records.append((sweep.label(metric), each.arm, mean, sd, len(scores)))
        rows.append(cells)
    caption = f"Accuracy in %, mean ± sd over seeds, trained on {sweep.training_set}."
    table = Table(caption, ["Set", *(each.arm for each in arms)], rows)
    frame = pd.DataFrame(records, columns=["metric", "arm", "mean", "sd", "seeds"])
    return Sheet("scores", table, frame)
