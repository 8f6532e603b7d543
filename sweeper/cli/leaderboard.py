"""What `run` and `score` print when they end."""

import shlex
from itertools import product

from sweeper.cli.common import brief_metrics, note, places_of, print_table, say
from sweeper.errors import SweeperError
from sweeper.record.selection import Candidate, each_once, ranked
from sweeper.record.snapshot import Snapshot, failed_arms
from sweeper.results import Results
from sweeper.spec.metrics import PARAMS, Metric, split_of
from sweeper.text import terminal, wording
from sweeper.verdict.comparison import Comparison

_CONFIGS_PER_ARM = 3


def print_conclusion(results: Results, with_report: bool, location_flags: str) -> None:
    snapshot = results._snapshot
    sweep = snapshot.sweep
    leaders = [config for within in snapshot.by_setting.values() for config in _leaders(within)]
    if not leaders:
        reasons = [f" {t.key} {t.state}: {t.reason}" for t in snapshot.trials if t.reason]
        if results.state == "out of time" and not reasons:
            return
        raise SweeperError(f"No config of {sweep.name!r} completed.{''.join(reasons[-1:])}")
    tests = [metric for metric in brief_metrics(snapshot) if split_of(metric) == "test"]
    sizes = [PARAMS] if PARAMS in sweep.metrics else []
    metrics = list(dict.fromkeys([*sweep.objectives, *tests, *sizes]))
    _print_verdict(results.compare())
    title = f"Leaderboard of {sweep.name}{wording.trained_on(sweep.training_set)}"
    _print_configs(snapshot, leaders, metrics, title)
    failed = failed_arms(snapshot)
    for within, contestant in product(snapshot.by_setting.values(), sweep.contestants):
        if contestant not in failed and (loss := _loss(within, contestant)):
            note(f"Warning: {loss}")
    if with_report:
        say(f"\nReport: {results._fresh_report or results.report()}")
    print("\nNext:")
    for command in ("compare", "export" if with_report else "report", "best", "trials", "ui"):
        needs_one = sweep.settings and command in ("export", "best")
        setting = f" --setting {shlex.quote(leaders[0].first.setting)}" if needs_one else ""
        say(f"  sweeper {command} {sweep.name}{setting}{location_flags}")
    if failed:
        advice = "To look into it, use `sweeper run --debug`; then `sweeper run --retry-failed`."
        raise SweeperError("\n".join([*failed.values(), advice]))


def _leaders(snapshot: Snapshot) -> list[Candidate]:
    sweep = snapshot.sweep
    most = _CONFIGS_PER_ARM if len(sweep.contestants) < 5 and not sweep.setting else 1
    rankings = map(snapshot.ranking, sweep.contestants)
    leaders = (config for ranking in rankings for config in each_once(ranking, ranking)[:most])
    return ranked(leaders, sweep.objective, sweep.search.repeats)


def _loss(snapshot: Snapshot, contestant: str) -> str:
    who = wording.in_setting(contestant, snapshot.sweep.setting)
    if not (winners := snapshot.all_winners(contestant)):
        return f"no config of {who} completed. `sweeper trials {snapshot.sweep.name}` says why."
    confirm = snapshot.sweep.search.confirm
    if missing := sum(len(winner.missing_repeats("confirm", confirm)) for winner in winners):
        return f"{missing} of {who}'s confirmations failed. Running the sweep again retries them."
    return ""


def _print_verdict(comparison: Comparison) -> None:
    warnings = terminal.paragraphs(comparison.warnings, "  Warning: ", "    ")
    say("\n".join(filter(None, ["Verdict:", comparison._verdict(True, "  "), warnings])) + "\n")


def print_further_scores(snapshot: Snapshot, metrics: list[str]) -> None:
    configs = [
        config
        for within in snapshot.by_setting.values()
        for contestant in snapshot.sweep.contestants
        for config in within.ranking(contestant)
    ]
    metrics = [name for name in metrics if snapshot.sweep.metric(name).is_brief]
    scored = [
        config
        for config in configs
        if any(_mean(config, snapshot.sweep.metric(m)) for m in metrics)
    ]
    _print_configs(snapshot, scored, metrics, f"Trained on {snapshot.sweep.training_set}")


def _print_configs(
    snapshot: Snapshot, configs: list[Candidate], names: list[str], title: str
) -> None:
    metrics = list(map(snapshot.sweep.metric, names))
    places = places_of(snapshot)
    columns = [*places, "trial", *(metric.label for metric in metrics), "config"]
    rows = [
        [
            *(getattr(config.first, place) for place in places),
            config.first.key,
            *(_mean(config, m) for m in metrics),
            wording.described(config.first.contestant, config.first.point),
        ]
        for config in configs
    ]
    print_table(columns, rows, title)


def _mean(config: Candidate, metric: Metric) -> str:
    mean = config.reported(metric)
    return "" if mean is None else wording.level(mean, metric)
