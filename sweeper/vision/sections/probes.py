"""What the probes found: where each winner breaks, and what it has learned inside."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd

from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import PROBES
from sweeper.report import charts
from sweeper.report.blocks import Chart, Panel, Section, Sheet
from sweeper.report.theme import GREY, INK, contestant_colours
from sweeper.spec.metrics import Metric
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.vision.analysis.by_image import Viewpoints, viewpoint_accuracy
from sweeper.vision.problem import problem_of
from sweeper.vision.sections.pictures import contact_sheet, heat_map, picture, thinned

Probes = dict[str, dict[str, np.ndarray]]
"""The stored arrays, by contestant."""

_MAX_PICTURES = 9
# A probe's title, its axis, and how a value on that axis is written.
_CURVES = {
    "rotation": ("Rotation", "rotation (degrees anticlockwise)", "{:g}°"),
    "shift": ("Shift", "shift (pixels to the right)", "{:g}"),
    "scale": ("Scale", "size, as a multiple of the original", "{:g}×"),
    "shear": ("Shear", "shear (pixels across for each pixel down)", "{:g}"),
    "overlap": ("Overlap", "overlap of the two objects' frames (%)", "{:.0f}%"),
    "shuffle": ("Part-whole test", "patches along each side", "{0}×{0}"),
}
_CAPTIONS = {
    "overlap": "An answer is right only if it names both objects.",
    "shuffle": "How often an object keeps its label with every patch moved. Beyond 1×1, "
    "a model that minds how parts are arranged scores low.",
}
_DIRECTIONS = {"horizontal": "#0072b2", "vertical": "#d55e00"}
_ACCURACY = Metric("accuracy", "max", "share")


def read_probes(snapshot: Snapshot) -> Probes:
    found = {}
    for each in snapshot.evidence.values():
        trials = (*each.winner.confirmations, *each.winner.search) if each.winner else ()
        if probed := next((trial for trial in trials if PROBES in trial.files), None):
            with np.load(io.BytesIO(snapshot.read(probed, PROBES))) as stored:
                found[each.contestant] = dict(stored)
    return found


def _having(probes: Probes, name: str) -> Probes:
    return {each: arrays for each, arrays in probes.items() if name in arrays}


def where_it_breaks(snapshot: Snapshot, probes: Probes) -> Section:
    section = Section("Where it breaks", "Accuracy of each arm's winner as its input changes.")
    section.panels += [_curve(snapshot, probes, n) for n in _CURVES if _having(probes, f"{n}/x")]
    for name, arrays in probes.items():
        cells = pd.DataFrame(arrays["map/accuracy"], arrays["map/scale"], arrays["map/rotation"])
        chart = heat_map(cells, "rotation (degrees)", "size (multiple)")
        section.panels.append(Panel(f"Rotation × scale: {name}", "", chart))
    for each in snapshot.evidence.values():
        if views := viewpoint_accuracy(snapshot, each):
            section.panels.append(_viewpoints(each.contestant, views))
    if probes:
        objects = int(next(iter(probes.values()))["objects"])
        section.notes.append(
            f"One seed of each winner is probed, on the same {objects} test objects, and on half "
            f"of them for rotation × scale. Sampling alone can move a curve by "
            f"{98 / objects**0.5:.0f} points: read the shapes, not small gaps."
        )
        programs = [n for n, space in snapshot.sweep.contestants.items() if space.kind != "model"]
        if programs:
            section.notes.append(
                f"Probes need an arm with a `model`, which leaves out {wording.listed(programs)}."
            )
    return section


def _curve(snapshot: Snapshot, probes: Probes, name: str) -> Panel:
    title, xlabel, written = _CURVES[name]
    if name == "overlap" and problem_of(snapshot.sweep).task.labels_per_image == 1:
        title += " (zero-shot)"
    axes = charts.new(xlabel, "label kept (%)" if name == "shuffle" else "accuracy (%)", height=2.3)
    probed = _having(probes, f"{name}/x")
    frame = pd.concat(
        pd.DataFrame({"arm": each, name: own[f"{name}/x"], _ACCURACY: own[f"{name}/accuracy"]})
        for each, own in probed.items()
    )
    colours = contestant_colours(snapshot.sweep)
    chart = charts.by_contestant(axes, frame, Metric(name), _ACCURACY, colours, charts.JOINED)
    axes.set_ylim(0, 103)
    first = next(iter(probed.values()))
    values, images = first[f"{name}/x"], first[f"{name}/pictures"]
    if name in ("rotation", "shuffle"):
        axes.set_xticks(range(-180, 181, 60) if name == "rotation" else values)
    pictures = [
        picture(image, written.format(value).replace("-", "−"))
        for image, value in thinned(list(zip(images, values, strict=True)), _MAX_PICTURES)
    ]
    return Panel(title, _CAPTIONS.get(name, ""), chart, pictures)


def _viewpoints(contestant: str, views: Viewpoints) -> Panel:
    caption = "Test accuracy, over all the winner's seeds."
    framed = None if views.familiar.all(axis=None) else views.familiar
    chart = heat_map(
        views.accuracy, "azimuth (degrees)", "elevation (degrees)", 2 * charts.WIDTH, framed
    )
    return Panel(f"Azimuth × elevation: {contestant}", caption, chart, style="wide")


def inside_the_winners(snapshot: Snapshot, probes: Probes) -> Section:
    section = Section(
        "Inside the winners", "What routing, class vectors, decoders and poses have learned."
    )
    if routed := _having(probes, "couplings/largest"):
        section.panels.append(_polarisation(snapshot, routed))
    for name, arrays in _having(probes, "reconstruction/pictures").items():
        drawn, nudged = (
            contact_sheet(arrays[f"{n}/pictures"]) for n in ("reconstruction", "nudge")
        )
        caption = "Test objects, and beneath each what the decoder draws from its class vector."
        section.panels.append(Panel(f"Reconstructions: {name}", caption, None, [drawn], "sheet"))
        caption = (
            "A column for each dimension of the class vector, changed by up to a quarter of the "
            "vector's length: less at the top, more at the bottom."
        )
        title = f"Nudged dimensions: {name}"
        section.panels.append(Panel(title, caption, None, [nudged], "sheet wide"))
    section.panels += [_poses(name, own) for name, own in _having(probes, "pose/shift").items()]
    if scored := _having(probes, "compactness/rotation"):
        section.sheets.append(_compactness(scored))
    return section


def _polarisation(snapshot: Snapshot, routed: Probes) -> Panel:
    axes = charts.new("routing iteration", "mean largest coupling", height=2.3)
    x, y = Metric("iteration"), Metric("coupling")
    frame = pd.DataFrame(
        {"arm": contestant, x: iteration, y: largest}
        for contestant, arrays in routed.items()
        for iteration, largest in enumerate(arrays["couplings/largest"], 1)
    )
    colours = contestant_colours(snapshot.sweep)
    chart = charts.by_contestant(axes, frame, x, y, colours, charts.JOINED)
    undecided = 1 / problem_of(snapshot.sweep).task.classes
    axes.axhline(undecided, color=GREY, **charts.DOTTED)
    axes.set_ylim(0, min(1.02, max(2 * undecided, 1.1 * axes.dataLim.y1)))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    caption = (
        "This is a child capsule's largest coupling, on average. At the dotted line, a child "
        "shares its output equally among the classes. At 1, it sends all of it to one."
    )
    chart = replace(chart, marks={"equal shares": charts.DOTTED})
    return Panel("Polarisation of routing", caption, chart)


def _poses(contestant: str, arrays: dict[str, np.ndarray]) -> Panel:
    axes = charts.new("shift of the image (pixels)", "change of pose (pixels)", height=3.4)
    shifts, lines = arrays["pose/shift"], []
    for axis, (direction, colour) in enumerate(_DIRECTIONS.items()):
        capsules, mean, sd = (arrays[f"pose/{name}"][axis] for name in ("capsules", "mean", "sd"))
        axes.fill_between(shifts, mean - sd, mean + sd, color=colour, alpha=0.15, linewidth=0)
        axes.plot(shifts, capsules, color=colour, linewidth=0.6)
        columns = {
            "arm": contestant,
            "direction": direction,
            "shift": shifts,
            "mean": mean,
            "sd": sd,
        }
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
    return Panel(f"Pose against shift: {contestant}", caption, chart)


def _compactness(probes: Probes) -> Sheet:
    prefix = "compactness/"
    frame = pd.DataFrame(
        {"arm": name} | {n.removeprefix(prefix): a.item() for n, a in own.items() if prefix in n}
        for name, own in probes.items()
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
