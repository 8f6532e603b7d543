"""Commands that read MLflow and nothing else."""

import sys
from typing import Annotated, Any

import typer

from sweeper.cli.common import (
    AsJson,
    Conditions,
    Home,
    Name,
    Setting,
    TrackingUri,
    brief_metrics,
    load_snapshot,
    note,
    parse_conditions,
    places_of,
    print_json,
    print_table,
    say,
)
from sweeper.errors import InputError
from sweeper.record.locations import redact, tracking_location, workspace_path

_LISTED = {key: key for key in ("name", "state", "trials", "size", "data")} | {
    "synced_at": "last written"
}
_MARKED_SETS = ("zero_shot", "flawed_attacks")


def list_sweeps(
    as_json: AsJson = False, home: Home = None, tracking_uri: TrackingUri = None
) -> None:
    """List the sweeps in MLflow, with the size of each one's files on this machine."""
    from sweeper.record.disk import size_of
    from sweeper.record.workspace import stored_names
    from sweeper.spec.document import shipped_specs
    from sweeper.text import wording
    from sweeper.tracking import reader

    uri, workspace = tracking_location(tracking_uri, home), workspace_path(home)
    sweeps = reader.list_sweeps(uri, workspace)
    if as_json:
        print_json(sweeps)
        return
    if sweeps:
        rows = [s | {"size": s["size"] and wording.byte_size(s["size"])} for s in sweeps]
        # A program may have no `data`, and a cluster's sweep has no files here.
        keys = [key for key in _LISTED if any(row[key] is not None for row in rows)]
        cells = [[wording.MISSING if row[k] is None else row[k] for k in keys] for row in rows]
        print_table([_LISTED[key] for key in keys], cells)
    else:
        note(f"No sweeps yet in {redact(uri)}.")
    listed = {each["name"] for each in sweeps if each["size"]}
    if others := [
        f"{name} ({wording.byte_size(size_of([workspace / 'sweeps' / name]))})"
        for name in stored_names(workspace)
        if name not in listed
    ]:
        note(
            f"In the workspace, but not in this MLflow: {', '.join(others)}. "
            "`sweeper sync NAME` adds one."
        )
    note(f"Shipped sweeps, for `sweeper run`: {', '.join(shipped_specs())}.")


def trials(
    name: Name,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Show a sweep's trials; --json and --csv have every column."""
    from sweeper.results import Results
    from sweeper.spec.metrics import PARAMS, SECONDS, split_of
    from sweeper.text import wording
    from sweeper.text.tables import to_csv

    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    snapshot = load_snapshot(name, home, tracking_uri)
    if as_json:
        print_json(Results(snapshot).table())
    elif as_csv:
        sys.stdout.write(to_csv(Results(snapshot).table()))
    else:
        sweep = snapshot.sweep
        shown = dict.fromkeys([*brief_metrics(snapshot), *map(sweep.metric, sweep.objectives)])
        metrics = [metric for metric in shown if split_of(metric) not in ("test", "cost")]
        metrics += [metric for metric in (PARAMS, SECONDS) if metric in sweep.metrics]
        fields = [*places_of(snapshot), "stage", "state"]
        rows = [
            [
                trial.key,
                *(getattr(trial, field) for field in fields),
                *(
                    wording.level(trial.metrics[m], m) if m in trial.metrics else ""
                    for m in metrics
                ),
                f"{wording.described(trial.contestant, trial.point)}  {trial.reason}".strip(),
            ]
            for trial in sorted(snapshot.trials, key=lambda trial: (trial.contestant, trial.number))
        ]
        columns = ["trial", *fields, *(m.label for m in metrics), "config"]
        print_table(columns, rows, f"Trained on {sweep.training_set}" if sweep.data else "")


def best(
    name: Name,
    metric: Annotated[str | None, typer.Option(help="Default: the objective.")] = None,
    arm: Annotated[str | None, typer.Option(help="Only this arm.")] = None,
    max_params: Annotated[float | None, typer.Option(help="Only models up to this size.")] = None,
    where: Conditions = None,
    setting: Setting = None,
    as_json: AsJson = False,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Show the best config, chosen on validation data."""
    from sweeper.record.selection import ranked
    from sweeper.results import Results
    from sweeper.spec.document import to_yaml
    from sweeper.spec.metrics import SPLITS, split_of
    from sweeper.text import wording
    from sweeper.verdict.query import only_settings
    from sweeper.vision.metrics import GRADIENTS

    snapshot = load_snapshot(name, home, tracking_uri).within(setting)
    snapshot, conditions = only_settings(snapshot, parse_conditions(where))
    sweep = snapshot.sweep
    results = Results(snapshot)
    found = results.best(metric, arm=arm, max_params=max_params, where=conditions)
    if as_json:
        fields: dict[str, Any] = {k: v for k, v in vars(found).items() if not k.startswith("_")}
        about: dict[str, Any] = {"data": sweep.training_set or None}
        tags = {key: text for each in sweep.trainers for key, text in each.tags(sweep).items()}
        about |= {key: tags[key].split(", ") if key in tags else [] for key in _MARKED_SETS}
        print_json(fields | about | {"synced_at": snapshot.synced_at})
        return
    by = sweep.metric(metric or sweep.objective)
    title = (
        f"Best by {by.label}{wording.trained_on(sweep.training_set)}: arm "
        f"{wording.in_setting(found.contestant, sweep.setting)}, "
        f"{'' if found.confirmed else 'not '}confirmed, run {found.run_id}"
    )
    metrics = {sweep.metric(name): value for name, value in found.metrics.items()}
    rows = [
        (each.label, wording.level(value, each))
        for each, value in metrics.items()
        if each == by or each.is_brief or split_of(each) not in (*SPLITS, GRADIENTS)
    ]
    print_table(["metric", "mean"], rows, title)
    if found.diverged:
        seeds = wording.counted(found.diverged, "confirmation")
        counted = " In its test accuracies, each counts as 0%." * bool(sweep.data)
        say(f"{seeds} of this config diverged.{counted}")
    ranking = ranked(results._select(arm, max_params, conditions), by, sweep.search.repeats)
    tied = len(
        {
            (c.first.contestant, c.first.config_id)
            for c in ranking
            if c.loss(by) == ranking[0].loss(by)
        }
    )
    if tied > 1:
        say(f"{tied} configs tie for first place. {wording.TIE_RULE}")
    print(f"\n{to_yaml({found.arm: found.config})}", end="")
