"""Sections that draw what the probes stored for each arm's winner."""

import io

import numpy as np
import pandas as pd

from sweeper.analysis.evidence import gather
from sweeper.analysis.images import Viewpoints, viewpoint_accuracy
from sweeper.analysis.tables import Table
from sweeper.record.snapshot import Snapshot
from sweeper.record.trial import PROBES
from sweeper.report import charts
from sweeper.report.blocks import Panel, Section, Sheet, arm_colours
from sweeper.report.pictures import contact_sheet, picture

Probes = dict[str, dict[str, np.ndarray]]
"""The stored arrays, by arm."""

_MAX_PICTURES = 9
# A probe's title, its axis, and how a value on that axis is written.
_CURVES = {
    "rotation": ("Rotation", "degrees anticlockwise", "{:g}°"),
    "shift": ("Shift", "pixels to the right", "{:g}"),
    "scale": ("Scale", "size, as a multiple of the original", "{:g}×"),
    "shear": ("Shear", "horizontal shear", "{:g}"),
    "overlap": ("Overlap", "overlap of the two objects' frames (%)", "{:.0f}%"),
    "shuffle": ("Part-whole test", "patches along each side", "{0}×{0}"),
}
_CAPTIONS = {
    "overlap": "Right only when both objects are named.",
    "shuffle": "How often an object keeps its label with every patch moved. Beyond 1×1, "
    "a model that minds how parts are arranged scores low.",
}


def read_probes(snapshot: Snapshot) -> Probes:
    found = {}
    for each in gather(snapshot):
        trials = (*each.winner.confirmations, *each.winner.search) if each.winner else ()
        if probed := next((trial for trial in trials if PROBES in trial.files), None):
            with np.load(io.BytesIO(snapshot.read(probed, PROBES))) as stored:
                found[each.arm] = dict(stored)
    return found


def where_it_breaks(snapshot: Snapshot, probes: Probes) -> Section:
    section = Section("Where it breaks", "Accuracy of each arm's winner as its input changes.")
    section.panels += [_curve(snapshot, probes, n) for n in _CURVES if _having(probes, f"{n}/x")]
    for arm, arrays in probes.items():
        cells = pd.DataFrame(arrays["map/accuracy"], arrays["map/scale"], arrays["map/rotation"])
        chart = charts.heat_map(cells, "rotation (degrees)", "scale")
        section.panels.append(Panel(f"Rotation × scale: {arm}", "Accuracy in %.", chart))
    for each in gather(snapshot):
        if views := viewpoint_accuracy(snapshot, each):
            section.panels.append(_viewpoints(each.arm, views))
    if probes:
        objects = int(next(iter(probes.values()))["objects"])
        section.notes.append(
            f"One seed of each winner is probed, on the same {objects} test objects, and on half "
            f"of them for rotation × scale. Sampling alone can move a curve by "
            f"{98 / objects**0.5:.0f} points: read the shapes, not small gaps."
        )
    return section


def inside(snapshot: Snapshot, probes: Probes) -> Section:
    section = Section(
        "Inside the winners", "What routing, class vectors and decoders have learned."
    )
    if routed := _having(probes, "couplings/largest"):
        section.panels.append(_polarisation(snapshot, routed))
    for arm, arrays in _having(probes, "reconstruction/pictures").items():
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
    if scored := _having(probes, "compactness/rotation"):
        section.sheets.append(_compactness(scored))
    return section


def _having(probes: Probes, name: str) -> Probes:
    return {arm: arrays for arm, arrays in probes.items() if name in arrays}


def _curve(snapshot: Snapshot, probes: Probes, name: str) -> Panel:
    title, xlabel, written = _CURVES[name]
    if name == "overlap" and snapshot.sweep.task.labels_per_image == 1:
        title += " (zero-shot)"
    axes = charts.new(xlabel, "label kept (%)" if name == "shuffle" else "accuracy (%)", height=2.3)
    colours = arm_colours(snapshot.sweep, _having(probes, f"{name}/x"))
    for arm, colour in colours.items():
        values, images = probes[arm][f"{name}/x"], probes[arm][f"{name}/pictures"]
        axes.plot(values, 100 * probes[arm][f"{name}/accuracy"], "o-", color=colour)
    axes.set_ylim(0, 103)
    if name in ("rotation", "shift", "shuffle"):
        axes.set_xticks(range(-180, 181, 45) if name == "rotation" else values)
    step = -(-len(values) // _MAX_PICTURES)
    pictures = [
        picture(image, written.format(value).replace("-", "−"))
        for image, value in zip(images[::step], values[::step], strict=True)
    ]
    return Panel(title, _CAPTIONS.get(name, ""), charts.render(axes, colours), pictures)


def _viewpoints(arm: str, views: Viewpoints) -> Panel:
    caption, framed = "Test accuracy in %, over all the winner's seeds.", None
    if not views.familiar.all(axis=None):
        caption, framed = f"{caption} Framed: the viewpoints seen in training.", views.familiar
    chart = charts.heat_map(
        views.accuracy, "azimuth (degrees)", "elevation (degrees)", 2 * charts.WIDTH, framed
    )
    return Panel(f"Azimuth × elevation: {arm}", caption, chart, style="wide")


def _polarisation(snapshot: Snapshot, routed: Probes) -> Panel:
    axes = charts.new("routing iteration", "largest coupling", height=2.1)
    colours = arm_colours(snapshot.sweep, routed)
    for arm, arrays in routed.items():
        largest = arrays["couplings/largest"]
        axes.plot(np.arange(1, len(largest) + 1), largest, "o-", color=colours[arm])
    undecided = 1 / snapshot.sweep.task.classes
    axes.axhline(undecided, color=charts.GREY, linewidth=0.8, linestyle=":")
    axes.set_ylim(0, min(1.02, max(2 * undecided, 1.1 * axes.dataLim.y1)))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    caption = (
        "A child capsule's largest coupling, on average. Dotted: undecided, at 1 / classes. At 1, "
        "every child sends all its output to one parent."
    )
    return Panel("Polarisation of routing", caption, charts.render(axes, colours))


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
