"""The section on each winner's accuracy as its input changes."""

import pandas as pd

from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Chart, Panel, Section
from sweeper.report.theme import arm_colours
from sweeper.vision.analysis.by_image import Viewpoints, viewpoint_accuracy
from sweeper.vision.analysis.probe_results import Probes, having
from sweeper.vision.problem import problem_of
from sweeper.vision.sections.pictures import picture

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


def where_it_breaks(snapshot: Snapshot, probes: Probes) -> Section:
    section = Section("Where it breaks", "Accuracy of each arm's winner as its input changes.")
    section.panels += [_curve(snapshot, probes, n) for n in _CURVES if having(probes, f"{n}/x")]
    for arm, arrays in probes.items():
        cells = pd.DataFrame(arrays["map/accuracy"], arrays["map/scale"], arrays["map/rotation"])
        chart = charts.heat_map(cells, "rotation (degrees)", "size (multiple)")
        section.panels.append(Panel(f"Rotation × scale: {arm}", "", chart))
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
    return section


def _curve(snapshot: Snapshot, probes: Probes, name: str) -> Panel:
    title, xlabel, written = _CURVES[name]
    if name == "overlap" and problem_of(snapshot.sweep).task.labels_per_image == 1:
        title += " (zero-shot)"
    axes = charts.new(xlabel, "label kept (%)" if name == "shuffle" else "accuracy (%)", height=2.3)
    colours = arm_colours(snapshot.sweep, having(probes, f"{name}/x"))
    lines = {
        contestant: pd.DataFrame(
            {"arm": contestant, name: own[f"{name}/x"], "accuracy": own[f"{name}/accuracy"]}
        )
        for contestant, own in having(probes, f"{name}/x").items()
    }
    for contestant, line in lines.items():
        axes.plot(line[name], 100 * line["accuracy"], "o-", color=colours[contestant])
    axes.set_ylim(0, 103)
    values, images = (probes[next(iter(lines))][f"{name}/{part}"] for part in ("x", "pictures"))
    if name in ("rotation", "shuffle"):
        axes.set_xticks(range(-180, 181, 60) if name == "rotation" else values)
    step = -(-len(values) // _MAX_PICTURES)
    pictures = [
        picture(image, written.format(value).replace("-", "−"))
        for image, value in zip(images[::step], values[::step], strict=True)
    ]
    chart = Chart(axes, pd.concat(lines.values()), colours)
    return Panel(title, _CAPTIONS.get(name, ""), chart, pictures)


def _viewpoints(arm: str, views: Viewpoints) -> Panel:
    caption = "Test accuracy, over all the winner's seeds."
    framed = None if views.familiar.all(axis=None) else views.familiar
    chart = charts.heat_map(
        views.accuracy, "azimuth (degrees)", "elevation (degrees)", 2 * charts.WIDTH, framed
    )
    return Panel(f"Azimuth × elevation: {arm}", caption, chart, style="wide")
