"""A verdict at each level of a shift or an attack."""

import shlex

import pandas as pd

from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Section, Sheet
from sweeper.spec.contrasts import Weights, effects_asked, mean_difference, rival_pairs
from sweeper.spec.metrics import Metric
from sweeper.spec.settings import describe_settings
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.headline import claim
from sweeper.verdict.intervals import Interval
from sweeper.verdict.judge import Judge
from sweeper.vision.problem import problem_of

_MOST_COLUMNS = 3
_LONGEST_OPEN_TABLE = 20
_COLUMNS = ["metric", "comparison", "difference", "low", "high", "significant", "equal", "verdict"]


def by_level(snapshot: Snapshot, metric: Metric) -> Section:
    lead = "Whether the winners differ at each level of each shift or attack."
    section, levels = Section("Level by level", lead, is_early=True), _levels(snapshot)
    judges = [Judge(snapshot, level, among=len(levels)) for level in levels]
    if not any(judge.asked for judge in judges):
        return section
    comparisons = _comparisons(Judge(snapshot, metric))
    shown = list(comparisons) if len(comparisons) <= _MOST_COLUMNS else []
    rows, records = [], []
    for judge in judges:
        verdict, cells = claim(judge, on=""), {}
        for label, (weights, is_turned) in comparisons.items():
            gap = judge.interval(weights).negated() if is_turned else judge.interval(weights)
            is_equal = judge.is_equal(weights)
            records.append((judge.metric, label, *gap, gap.excludes_zero, is_equal, verdict))
            cells[label] = _cell(gap, judge.metric)
        rows.append([judge.metric.label, verdict, *(cells[label] for label in shown)])

    sweep, count = snapshot.sweep, sum(len(judge.asked) for judge in judges)
    over = f", on average over {describe_settings(sweep.settings)}" if sweep.settings else ""
    caption = (
        f"The verdict at each level{over}{', with differences in points' * bool(shown)}. The 95% "
        f"intervals are corrected for {wording.counted(count, 'comparison')} at "
        f"{wording.counted(len(levels), 'level')} together."
    )
    table = Table(caption, ["Level", "Verdict", *shown], rows, text_columns=2)
    frame = pd.DataFrame(records, columns=_COLUMNS)
    section.sheets.append(Sheet("levels", table, frame, len(rows) > _LONGEST_OPEN_TABLE))
    command = f"sweeper compare {sweep.name} --metric {levels[-1]}"
    command += f" --setting {shlex.quote(sweep.setting)}" if sweep.setting else ""
    section.notes += [
        "Among many comparisons, a few would stand out by luck. These intervals are widened so "
        "that the chance of any false difference in the whole table is no more than about 5%.",
        "A difference at one level and none at the next doesn't show that the gap changes there.",
        f"`{command}` tests one level alone, with narrower intervals. "
        "That is fair only for a level that you chose before you saw these.",
    ]
    return section


def _levels(snapshot: Snapshot) -> list[Metric]:
    """Those that were scored: on test data, or failing that on validation data."""
    sweep, suite = snapshot.sweep, problem_of(snapshot.sweep).suite
    scored = {name for trial in snapshot.trials for name in trial.metrics}
    names = (
        level for name, own in suite.members.items() if suite.level_option(name) for level in own
    )
    metrics = (snapshot.tested(sweep.metric(f"val/{name}")) for name in names)
    return [metric for metric in metrics if metric in scored]


def _comparisons(main: Judge) -> dict[str, tuple[Weights, bool]]:
    """By label, with whether it is turned round so that the main verdict's leader stands first."""
    found = {}
    for a, b in rival_pairs(main.sweep):
        weights = mean_difference([(a, b)])
        is_turned = main.interval(weights).estimate * main.direction < 0
        found[f"{b} − {a}" if is_turned else f"{a} − {b}"] = weights, is_turned
    for each in effects_asked(main.sweep):
        label = charts.change_label(each.option, each.value, each.base)
        found[f"{each.arm}, {label}"] = each.weights, False
    return found


def _cell(gap: Interval, metric: Metric) -> str:
    span = f" ({wording.span(gap.low, gap.high, metric, '+')})" * gap.is_known
    return wording.score(gap.estimate, metric, "+") + span
