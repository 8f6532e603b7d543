"""The section with each winner's learning curves."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from sweeper.record.evidence import Evidence
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.report import charts
from sweeper.report.blocks import Chart, Panel, Section
from sweeper.report.theme import INK, arm_colours
from sweeper.spec.metrics import Metric
from sweeper.text import wording

_BRANCH = "probe/branch_weight_"
_BRANCH_COLOURS = ("#c9a227", "#8e5bb5", INK)


def curves(snapshot: Snapshot) -> Section:
    sweep, colours = snapshot.sweep, arm_colours(snapshot.sweep)
    section = Section("Learning curves", "Each line is one seed of an arm's winner.")
    seeds = {each.contestant: _shown_seeds(each) for each in snapshot.evidence.values()}
    logged = {
        contestant: sorted(
            {name for trial in trials for point in trial.curve for name in point.metrics}
        )
        for contestant, trials in seeds.items()
    }
    names = dict.fromkeys(name for own in logged.values() for name in own)
    diagnostics = [n for n in names if n.startswith("probe/") and not n.startswith(_BRANCH)]
    for metric in map(sweep.metric, (sweep.score, "train/loss", *diagnostics)):
        if metric in names:
            axes = _against_images(wording.heading(metric))
            frames = [
                _draw_curves(axes, own, metric, colours[contestant])
                for contestant, own in seeds.items()
            ]
            caption = (
                "Losses of different kinds can't be compared." if metric == "train/loss" else ""
            )
            drawn = arm_colours(
                sweep, [contestant for contestant in logged if metric in logged[contestant]]
            )
            chart = Chart(axes, pd.concat(frames), drawn)
            section.panels.append(Panel(metric.label, caption, chart))
    for contestant, trials in seeds.items():
        if branches := [name for name in logged[contestant] if name.startswith(_BRANCH)]:
            section.panels.append(_branch_weights(contestant, trials, branches))
    return section


def _branch_weights(arm: str, trials: list[Trial], branches: list[str]) -> Panel:
    axes, legend, frames = _against_images("weight in the merge"), {}, []
    for name, colour in zip(branches, _BRANCH_COLOURS, strict=False):
        frames.append(_draw_curves(axes, trials, Metric(name), colour))
        legend[f"branch {name.removeprefix(_BRANCH)}"] = colour
    caption = "Each branch's weight in the merge. Branch 1 is the shallowest."
    return Panel(f"Branch weights of {arm}", caption, Chart(axes, pd.concat(frames), legend))


def _shown_seeds(evidence: Evidence) -> list[Trial]:
    return evidence.seeds or (evidence.winner.search if evidence.winner else [])


def _against_images(ylabel: str) -> Axes:
    axes = charts.new("training images seen", ylabel, height=2.4)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return axes


def _draw_curves(axes: Axes, trials: list[Trial], metric: Metric, colour: str) -> pd.DataFrame:
    """Returns the points that it drew."""
    rows = []
    for trial in trials:
        points = [point for point in trial.curve if metric in point.metrics]
        values = charts.shown([point.metrics[metric] for point in points], metric)
        axes.plot([point.step for point in points], values, ".-", color=colour, linewidth=1.1)
        rows += [
            (trial.contestant, trial.number, p.step, metric, p.metrics[metric]) for p in points
        ]
    return pd.DataFrame(rows, columns=["arm", "trial", "images", "metric", "value"])
