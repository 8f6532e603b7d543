"""What mattered: the change that each option makes, and what more tuning bought."""

import math
from dataclasses import dataclass

import pandas as pd

from sweeper.analysis.evidence import accuracies
from sweeper.analysis.intervals import Interval, mean_interval, standard_deviation, welch_interval
from sweeper.analysis.tables import Table
from sweeper.metrics import in_split, is_accuracy, is_minimised
from sweeper.record.selection import Candidate
from sweeper.record.snapshot import Snapshot
from sweeper.spec import wording


@dataclass(frozen=True, eq=False)
class Changes:
    """Every config of a grid or an ablation arm, beside the arm's base."""

    arm: str
    metric: str
    frame: pd.DataFrame
    """config, seeds, diverged; `M mean` and `M sd` for each accuracy M; and, in `metric`, the
    change from the base: change, low, high, significant."""
    table: Table


def changes_from_base(snapshot: Snapshot, metric: str) -> list[Changes]:
    """For each arm of a grid or an ablation that has begun two configs.

    From the search's repeats: every config is shown, so no selection has biased them.
    """
    sweep = snapshot.sweep
    if not sweep.search.runs_in_full or not is_accuracy(metric):
        return []
    if sweep.search.confirm and metric.startswith("test/"):
        # Only winners are tested.
        metric = (
            in_split(metric, "val") if in_split(metric, "val") in sweep.metrics else "val/clean"
        )
    arms = ([c for c in snapshot.candidates if c.first.arm == arm] for arm in sweep.arms)
    return [_changes(snapshot, configs, metric) for configs in arms if len(configs) > 1]


def _changes(snapshot: Snapshot, configs: list[Candidate], metric: str) -> Changes:
    sweep, arm, split = snapshot.sweep, configs[0].first.arm, metric.partition("/")[0]
    shown = [name for name in accuracies(snapshot) if name.startswith(f"{split}/")]
    first_values = {key: axis.at(0) for key, axis in sweep.arms[arm].searched.items()}
    # A grid may start with a point that can't be built.
    base = next((each for each in configs if each.first.point == first_values), configs[0])
    others = [config for config in configs if config is not base]

    rows = []
    for config in (base, *others):
        point = config.first.point
        row: dict[str, object] = {
            "config": wording.settings(
                {k: v for k, v in point.items() if v != base.first.point[k]}
            ),
            "seeds": len(_scores(config, metric)),
            "diverged": sum(trial.state == "diverged" for trial in config.search),
        }
        for name in shown:
            scores = _scores(config, name)
            row[f"{name} mean"] = mean_interval(scores).estimate
            row[f"{name} sd"] = standard_deviation(scores)
        if config is base:
            row["config"], change = f"base: {wording.settings(point)}", Interval()
        else:
            change = welch_interval(_scores(config, metric), _scores(base, metric), len(others))
            change = change.clipped(metric, (1, -1))
        row |= {"change": change.estimate, "low": change.low, "high": change.high}
        rows.append(row | {"significant": change.excludes_zero})
    frame = pd.DataFrame(rows)
    briefly = list(dict.fromkeys([*sweep.suite.overview(shown), metric]))
    return Changes(arm, metric, frame, _table(snapshot, arm, metric, briefly, frame))


def best_by_budget(snapshot: Snapshot, arm: str) -> list[float]:
    """The best objective after each finished config; NaN until one is complete."""
    objective, repeats = snapshot.sweep.objective, snapshot.sweep.search.repeats
    better = min if is_minimised(objective) else max
    best, history = math.nan, []
    for config in snapshot.candidates:
        if config.first.arm == arm and all(trial.is_over for trial in config.search):
            if config.is_complete(repeats) and config.has(objective):
                score = config.mean(objective)
                best = score if math.isnan(best) else better(best, score)
            history.append(best)
    return history


def _scores(config: Candidate, metric: str) -> list[float]:
    complete = (trial.metrics for trial in config.search if trial.state == "complete")
    return [metrics[metric] for metrics in complete if metric in metrics]


def _table(
    snapshot: Snapshot, arm: str, metric: str, shown: list[str], frame: pd.DataFrame
) -> Table:
    sweep = snapshot.sweep
    rows = [
        [
            row["config"],
            wording.seeds(row["seeds"], row["diverged"]),
            *(wording.mean_and_sd(row[f"{m} mean"], row[f"{m} sd"], m) for m in shown),
            wording.score(row["change"], metric, "+"),
            wording.span(row["low"], row["high"], metric, "+")
            + (" *" if row["significant"] else ""),
        ]
        for row in frame.to_dict("records")
    ]
    caption = (
        f"{arm}, trained on {sweep.training_set}: mean ± sd in %, and the change from the base in "
        f"{sweep.label(metric)} in points. Intervals are corrected for "
        f"{wording.counted(len(rows) - 1, 'comparison')}; * marks those that exclude zero."
    )
    columns = ["Config", "Seeds", *map(sweep.label, shown), "Change", "95% interval"]
    return Table(caption, columns, rows)
