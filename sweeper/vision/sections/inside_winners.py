"""The section on what routing, class vectors, decoders and poses have learned."""

import numpy as np
import pandas as pd

from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Chart, Panel, Section, Sheet
from sweeper.report.theme import GREY, INK, arm_colours
from sweeper.text.tables import Table
from sweeper.vision.analysis.probe_results import Probes, having
from sweeper.vision.problem import problem_of
from sweeper.vision.sections.pictures import contact_sheet

_DIRECTIONS = {"horizontal": "#0072b2", "vertical": "#d55e00"}


def inside(snapshot: Snapshot, probes: Probes) -> Section:
    section = Section(
        "Inside the winners", "What routing, class vectors, decoders and poses have learned."
    )
    if routed := having(probes, "couplings/largest"):
        section.panels.append(_polarisation(snapshot, routed))
    for arm, arrays in having(probes, "reconstruction/pictures").items():
        drawn, nudged = (
            contact_sheet(arrays[f"{n}/pictures"]) for n in ("reconstruction", "nudge")
        )
        caption = "Test objects, and beneath each what the decoder draws from its class vector."
        section.panels.append(Panel(f"Reconstructions: {arm}", caption, None, [drawn], "sheet"))
        caption = (
            "A column for each dimension of the class vector, changed by up to a quarter of the "
            "vector's length: less at the top, more at the bottom."
        )
        title = f"Nudged dimensions: {arm}"
        section.panels.append(Panel(title, caption, None, [nudged], "sheet wide"))
    section.panels += [_poses(arm, arrays) for arm, arrays in having(probes, "pose/shift").items()]
    if scored := having(probes, "compactness/rotation"):
        section.sheets.append(_compactness(scored))
    return section


def _polarisation(snapshot: Snapshot, routed: Probes) -> Panel:
    axes = charts.new("routing iteration", "mean largest coupling", height=2.3)
    colours, lines = arm_colours(snapshot.sweep, routed), []
    for contestant, arrays in routed.items():
        largest = arrays["couplings/largest"]
        iterations = np.arange(1, len(largest) + 1)
        axes.plot(iterations, largest, "o-", color=colours[contestant])
        lines.append(
            pd.DataFrame({"arm": contestant, "iteration": iterations, "coupling": largest})
        )
    undecided = 1 / problem_of(snapshot.sweep).task.classes
    axes.axhline(undecided, color=GREY, **charts.DOTTED)
    axes.set_ylim(0, min(1.02, max(2 * undecided, 1.1 * axes.dataLim.y1)))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    caption = (
        "This is a child capsule's largest coupling, on average. At the dotted line, a child "
        "shares its output equally among the classes. At 1, it sends all of it to one."
    )
    chart = Chart(axes, pd.concat(lines), colours, {"equal shares": charts.DOTTED})
    return Panel("Polarisation of routing", caption, chart)


def _poses(arm: str, arrays: dict[str, np.ndarray]) -> Panel:
    axes = charts.new("shift of the image (pixels)", "change of pose (pixels)", height=3.4)
    shifts, lines = arrays["pose/shift"], []
    for axis, (direction, colour) in enumerate(_DIRECTIONS.items()):
        capsules, mean, sd = (arrays[f"pose/{name}"][axis] for name in ("capsules", "mean", "sd"))
        axes.fill_between(shifts, mean - sd, mean + sd, color=colour, alpha=0.15, linewidth=0)
        axes.plot(shifts, capsules, color=colour, linewidth=0.6)
        columns = {"arm": arm, "direction": direction, "shift": shifts, "mean": mean, "sd": sd}
        lines.append(
            pd.DataFrame(columns | {f"capsule {n}": c for n, c in enumerate(capsules.T, 1)})
        )
    axes.plot(shifts, shifts, color=INK, **charts.DOTTED)
    axes.locator_params(integer=True, steps=[1, 2, 5, 10])
    caption = (
        "Centred test objects are shifted along one axis, and each line is the mean change in one "
        "capsule's position along it. A band is one standard deviation either side of the mean of "
        "all objects and capsules. Both are weighted by presence. The largest shifts push part of "
        "an object off the canvas."
    )
    marks = {"one capsule": {"linewidth": 0.6}, "pose equals shift": charts.DOTTED}
    chart = Chart(axes, pd.concat(lines), _DIRECTIONS, marks)
    return Panel(f"Pose against shift: {arm}", caption, chart)


def _compactness(probes: Probes) -> Sheet:
    prefix = "compactness/"
    frame = pd.DataFrame(
        {"arm": arm} | {n.removeprefix(prefix): a.item() for n, a in own.items() if prefix in n}
        for arm, own in probes.items()
    )
    rows = [
        [f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in frame.itertuples(index=False)
    ]
    caption = (
        "Semantic compactness (Gu, Tresp and Hu 2021): 0 when a factor moves all D dimensions of "
        "the class vector alike, ln D when it moves one. Compare arms of equal D only."
    )
    columns = [name.replace("_", " ").capitalize() for name in frame.columns]
    return Sheet("compactness", Table(caption, columns, rows), frame)
