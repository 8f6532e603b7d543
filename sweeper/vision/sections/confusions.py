"""Each winner's commonest mistakes."""

import math
from collections import Counter

import pandas as pd

from sweeper.record.snapshot import Snapshot
from sweeper.report.blocks import Panel, Section, Sheet
from sweeper.spec.metrics import Metric
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.vision.analysis.confusion import class_names, count_confusions
from sweeper.vision.metrics import is_worst
from sweeper.vision.problem import problem_of
from sweeper.vision.sections.pictures import heat_map

_MOST_CLASSES, _MOST_DRAWN, _MISTAKES_LISTED, _LONGEST_OPEN_TABLE = 10, 8, 5, 15


def confusions(snapshot: Snapshot, verdict_metric: Metric) -> Section:
    metric, has_settings = _accuracy(snapshot, verdict_metric), bool(snapshot.sweep.settings)
    over = "its seeds and the settings" if has_settings else "its seeds"
    section = Section(
        "Confusions", f"What each winner mistakes for what on {metric.label}, summed over {over}."
    )
    frames = [
        frame.assign(setting=name) if has_settings else frame
        for name, within in snapshot.by_setting.items()
        if len(frame := count_confusions(within, metric, with_names=True))
    ]
    if not frames:
        return section
    frame = pd.concat(frames)
    cells = frame.groupby(["contestant", "label", "predicted"], sort=False, as_index=False)
    cells = cells["count"].sum()
    cells["of"] = cells.groupby(["contestant", "label"])["count"].transform("sum")
    cells["share"] = cells["count"] / cells["of"]
    wrong = cells[cells["label"] != cells["predicted"]]
    wrong = wrong.sort_values("count", ascending=False, kind="stable")
    contestants = list(dict.fromkeys(cells["contestant"]))
    section.sheets.append(_commonest(wrong, contestants, metric, frame))
    if absent := [name for name in snapshot.sweep.contestants if name not in contestants]:
        section.notes.append(f"No confirmation has kept its answers in {wording.listed(absent)}.")
    if wrong.empty:
        return section

    drawn = contestants
    if len(contestants) > _MOST_DRAWN:
        errors = wrong.groupby("contestant")["count"].sum().reindex(contestants, fill_value=0)
        rates = errors / cells.groupby("contestant")["count"].sum()
        drawn = list(rates.nsmallest(_MOST_DRAWN).index)
        section.notes.append(f"The {_MOST_DRAWN} most accurate are drawn, and the table has all.")
    wrong = wrong[wrong["contestant"].isin(drawn)]
    order = [name for each in snapshot.by_setting.values() for name in class_names(each)]
    classes = list(dict.fromkeys([*cells["label"], *cells["predicted"]]))
    shown = _most_confused(wrong) if len(classes) > _MOST_CLASSES else classes
    shown.sort(key=lambda name: (order.index(name) if name in order else math.inf, name))
    if len(shown) < len(classes):
        section.notes.append(
            f"The charts have the {len(shown)} most confused of {len(classes):,} labels, so a row "
            "may not add up to 100. The table's CSV has them all."
        )
    inside = wrong[wrong["label"].isin(shown) & wrong["predicted"].isin(shown)]
    if len(inside):
        top = min(100, 2 * math.ceil(50 * inside["share"].max()))
        section.panels += [_matrix(cells, name, shown, top) for name in drawn]
        section.lead += " A row is one label's images, in %, and only mistakes are coloured."
    return section


def _accuracy(snapshot: Snapshot, metric: Metric) -> Metric:
    """That on the verdict's images, if it has any."""
    problem = problem_of(snapshot.sweep)
    name = problem.suite.accuracy_of(metric)
    name = name.rpartition("/")[0] if is_worst(name) else name
    sets = problem.suite.behind(name) if problem.suite.is_accuracy(name) else []
    is_known = bool(sets) and all(each in problem.suite.singles for each in sets)
    return snapshot.sweep.metric(name if is_known else problem.tested_accuracy)


def _most_confused(wrong: pd.DataFrame) -> list[str]:
    totals = Counter[tuple[str, str]]()
    for label, predicted, count in wrong[["label", "predicted", "count"]].to_numpy():
        totals[label, predicted] += count
    return list(dict.fromkeys(c for pair, _ in totals.most_common() for c in pair))[:_MOST_CLASSES]


def _matrix(cells: pd.DataFrame, contestant: str, classes: list[str], top: int) -> Panel:
    own = cells[cells["contestant"] == contestant]
    own = own[own["label"].isin(classes) & own["predicted"].isin(classes)]
    shares = own.pivot(index="label", columns="predicted", values="share")
    shares = shares.reindex(index=classes[::-1], columns=classes)
    chart = heat_map(shares, "predicted", "label", mistakes_up_to=top)
    return Panel(f"Confusions of {contestant}", chart=chart)


def _commonest(
    wrong: pd.DataFrame, contestants: list[str], metric: Metric, frame: pd.DataFrame
) -> Sheet:
    rows = []
    for name in contestants:
        own = wrong[wrong["contestant"] == name].head(_MISTAKES_LISTED).to_dict("records")
        rows += [
            [
                *(name, each["label"], each["predicted"], f"{each['count']:,} of {each['of']:,}"),
                wording.score(each["share"], metric),
            ]
            for each in own
        ] or [[name, "no mistakes", *[wording.MISSING] * 3]]
    caption = f"Each winner's commonest mistakes on {metric.label}."
    table = Table(caption, ["Arm", "Label", "Mistaken for", "Times", "Share (%)"], rows, 3)
    return Sheet("confusions", table, frame, is_folded=len(rows) > _LONGEST_OPEN_TABLE)
