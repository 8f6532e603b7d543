"""The winners' further scores: at each severity, of calibration, and during training."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sweeper.record.precision import measure_all
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.report import charts, sections
from sweeper.report.blocks import Chart, Mark, Panel, Section
from sweeper.report.theme import INK, contestant_colours
from sweeper.spec.metrics import Metric, split_of
from sweeper.spec.sweep import Sweep
from sweeper.verdict.intervals import Interval, average, own_intervals
from sweeper.vision.metrics import CALIBRATION
from sweeper.vision.problem import problem_of
from sweeper.vision.sections.pictures import heat_map, picture, thinned
from sweeper.vision.sections.probes import Probes

_CLEAN_AT_ZERO = ("severity", "epsilon")
_MANY_CURVES = 4
_MAX_PICTURES = 5
_SMALL_WIDTH = 4.0
_BAND: Mark = {"linewidth": 7, "alpha": 0.25, "solid_capstyle": "butt"}
_BRANCH = "probe/branch_weight_"
_BRANCH_COLOURS = ("#c9a227", "#8e5bb5", INK)
_IMAGES_SEEN = "training images seen"


def severity(snapshot: Snapshot, probes: Probes) -> Section:
    lead = "Each arm's winner on the parts of each group, and at each level."
    section = Section("Severity", lead, is_early=True)
    sweep, suite = snapshot.sweep, problem_of(snapshot.sweep).suite
    metrics = {name: metric for name in suite.members if (metric := _accuracy(snapshot, name))}
    levelled = [metric for name, metric in metrics.items() if suite.level_option(name)]
    section.panels += [_group(snapshot, metrics[name]) for name in filter(suite.is_group, metrics)]
    stored, is_small = next(iter(probes.values()), {}), len(levelled) > _MANY_CURVES
    section.panels += [_levels(snapshot, metric, stored, is_small) for metric in levelled]
    if members := dict.fromkeys(each for m in metrics.values() for each in _members(sweep, m)):
        sheet = sections.score_sheet("parts", snapshot, members, "Accuracy")
        section.sheets.append(replace(sheet, is_folded=True))
    if levelled:
        section.notes.append(
            "Lines are means over seeds, and bands their 95% intervals. They are not widened for "
            "the number of points, so among many a few will stand apart by luck. They describe "
            "the winners, and are no verdict."
        )
    return section


def _scored_on(snapshot: Snapshot, metric: Metric) -> list[str]:
    """The contestants whose winners have the metric."""
    return [name for name, each in snapshot.evidence.items() if each.scores(metric)]


def _accuracy(snapshot: Snapshot, name: str) -> Metric | None:
    """The set's accuracy on test data, or failing that on validation data."""
    metrics = (snapshot.sweep.metric(f"{split}/{name}") for split in ("test", "val"))
    return next((metric for metric in metrics if _scored_on(snapshot, metric)), None)


def _members(sweep: Sweep, metric: Metric) -> list[Metric]:
    split, name = metric.split("/")
    return [sweep.metric(f"{split}/{member}") for member in problem_of(sweep).suite.members[name]]


def _group(snapshot: Snapshot, metric: Metric) -> Panel:
    members, contestants = _members(snapshot.sweep, metric), _scored_on(snapshot, metric)
    cells = pd.DataFrame(
        [[average(snapshot.evidence[name].scores(m)) for m in members] for name in contestants],
        contestants,
        [member.label.partition("/")[2] for member in members],
    )
    is_wide = len(members) > 6
    chart = heat_map(cells[::-1], "", "", (1 + is_wide) * charts.WIDTH)
    caption = "Each cell is the mean over seeds and over any levels."
    return Panel(f"Parts of {metric.label}", caption, chart, style="wide" * is_wide)


def _levels(
    snapshot: Snapshot, metric: Metric, stored: dict[str, np.ndarray], is_small: bool
) -> Panel:
    suite, (split, name) = problem_of(snapshot.sweep).suite, metric.split("/")
    option, levels = suite.level_option(name) or "", _members(snapshot.sweep, metric)
    values = suite.entries[name][option]
    is_numeric = all(type(value) in (int, float) for value in values)
    places = dict(zip(levels, values if is_numeric else range(len(levels)), strict=True))
    if option in _CLEAN_AT_ZERO and is_numeric and min(values) > 0:
        places[snapshot.sweep.metric(f"{split}/clean")] = 0
    order = sorted(places, key=places.__getitem__)
    at = [places[level] for level in order]

    width = _SMALL_WIDTH if is_small else charts.WIDTH
    axes, lines = charts.new(option, "accuracy (%)", width, height=2.1), []
    colours = contestant_colours(snapshot.sweep, _scored_on(snapshot, metric))
    evidence = list(snapshot.evidence.values())
    by_level = [own_intervals(measure_all(evidence, level), level) for level in order]
    for contestant, colour in colours.items():
        line = pd.DataFrame(intervals.get(contestant, Interval()) for intervals in by_level)
        lines.append(line.assign(arm=contestant, metric=order)[["arm", "metric", *line]])
        mean, low, high = charts.shown(line, metric).T
        # Seeds that tie give no interval, and the band then narrows to the line.
        low, high = np.where(np.isnan(low), mean, [low, high])
        axes.fill_between(at, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(at, mean, "o-", color=colour)
    axes.set_ylim(-3, 103)
    if not is_numeric or len(at) < 8:
        charts.name_the_columns(axes, at, [level.rpartition("/")[2] for level in order])
    examples = [level for level in order if level in levels and f"examples/{level}" in stored]
    pictures = [
        picture(stored[f"examples/{level}"][0], level.rpartition("/")[2])
        for level in thinned(examples, _MAX_PICTURES)
    ]
    chart = Chart(axes, pd.concat(lines), colours, {"95% interval": _BAND})
    return Panel(metric.label, "", chart, pictures, "small" * is_small)


def calibration(snapshot: Snapshot) -> Section:
    section = Section(
        "Calibration",
        "Whether each winner's confidence falls as its accuracy does; lower is better. Each model "
        "has one temperature, fitted on clean validation data.",
        is_early=True,
    )
    tested = [m for m in snapshot.metrics if m.is_share and m.is_brief and split_of(m) == "test"]
    figures = (snapshot.sweep.metric(f"{m}/{figure}") for figure in CALIBRATION for m in tested)
    if shown := [metric for metric in figures if _scored_on(snapshot, metric)]:
        subject = "Log loss in nats, and calibration error from 0 to 1"
        section.sheets.append(sections.score_sheet("calibration", snapshot, shown, subject))
    return section


def learning_curves(snapshot: Snapshot) -> Section:
    sweep, section = snapshot.sweep, Section(sections.LEARNING_CURVES, "")
    models = [name for name, space in sweep.contestants.items() if space.kind == "model"]
    seeds = {name: sections.winning_seeds(snapshot, name) for name in models}
    logged = {
        name: sorted({metric for trial in own for point in trial.curve for metric in point.metrics})
        for name, own in seeds.items()
    }
    names = dict.fromkeys(metric for own in logged.values() for metric in own)
    diagnostics = [n for n in names if n.startswith("probe/") and not n.startswith(_BRANCH)]
    trials = [trial for own in seeds.values() for trial in own]
    for metric in map(sweep.metric, (sweep.score, "train/loss", *diagnostics)):
        if metric in names:
            caption = "Losses of different kinds can't be compared." * (metric == "train/loss")
            chart = sections.curves(sweep, trials, metric, _IMAGES_SEEN)
            section.panels.append(Panel(metric.label, caption, chart))
    for name, own in seeds.items():
        if branches := [Metric(metric) for metric in logged[name] if metric.startswith(_BRANCH)]:
            section.panels.append(_branch_weights(sweep, own, branches))
    return section


def _branch_weights(sweep: Sweep, trials: list[Trial], branches: list[Metric]) -> Panel:
    axes, legend, frames = sections.against_steps(_IMAGES_SEEN, "weight in the merge"), {}, []
    for branch, colour in zip(branches, _BRANCH_COLOURS, strict=False):
        frames += [sections.draw_curve(axes, sweep, trial, branch, colour) for trial in trials]
        legend[f"branch {branch.removeprefix(_BRANCH)}"] = colour
    caption = "Each branch's weight in the merge. Branch 1 is the shallowest."
    title = f"Branch weights of {trials[0].contestant}"
    return Panel(title, caption, Chart(axes, pd.concat(frames), legend))
