"""Commands that draw conclusions from a sweep."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper.cli.common import (
    AsJson,
    AsTrained,
    Conditions,
    Home,
    Name,
    Setting,
    TrackingUri,
    TrustCode,
    load_snapshot,
    note,
    parse_conditions,
    print_json,
    say,
)
from sweeper.errors import InputError
from sweeper.record.locations import location_flags

if TYPE_CHECKING:
    from sweeper.results import Results

Metric = Annotated[str | None, typer.Option(help="Default: the objective's test counterpart.")]


def compare(
    names: Annotated[
        list[str], typer.Argument(help="A sweep, or several that were scored on the same images.")
    ],
    metric: Metric = None,
    where: Conditions = None,
    arms: Annotated[
        list[str] | None, typer.Option("--arm", help="Only this arm or contestant. Repeat it.")
    ] = None,
    chosen_by: Annotated[
        str | None, typer.Option(help="The objective that picks the winners. Default: the first.")
    ] = None,
    setting: Setting = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown tables.")] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print LaTeX tables.")] = False,
    as_json: AsJson = False,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Say whether the arms differ, what each varied option is worth, and if that is fair."""
    if markdown + latex + as_json > 1:
        raise InputError("Choose one of --markdown, --latex and --json.")

    from sweeper.verdict import verdict
    from sweeper.verdict.across_sweeps import combine

    snapshots = [load_snapshot(name, home, tracking_uri).within(setting) for name in names]
    snapshot, metric = combine(snapshots, metric)
    flags, conditions = location_flags(home, tracking_uri), parse_conditions(where)
    comparison = verdict.compare(snapshot, metric, conditions, arms or (), flags, chosen_by)
    if as_json:
        print_json(comparison.to_json())
    elif markdown or latex:
        print(comparison.to_markdown() if markdown else comparison.to_latex(), end="")
        for warning in comparison.warnings:
            note(f"Warning: {warning}")
    else:
        print(comparison)


def methods(
    name: Name,
    metric: Metric = None,
    setting: Setting = None,
    latex: Annotated[bool, typer.Option("--latex", help="Print LaTeX.")] = False,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Print a paragraph for a paper's methods section, from what the sweep recorded."""
    print(_load(name, home, tracking_uri).within(setting).methods(metric, latex=latex))


def report(
    name: Name,
    out: Annotated[
        Path | None,
        typer.Option(
            help="An .html file or a folder. Default: reports/NAME.html in the workspace."
        ),
    ] = None,
    metric: Metric = None,
    setting: Setting = None,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Write the sweep as one HTML page, attach it in MLflow, and print its path."""
    print(_load(name, home, tracking_uri).within(setting).report(out, metric=metric))


def export(
    name: Name,
    out: Annotated[Path | None, typer.Option(help="A folder. Default: ./NAME-export.")] = None,
    arm: Annotated[str | None, typer.Option(help="Default: the best of all arms.")] = None,
    setting: Setting = None,
    register: Annotated[
        str | None, typer.Option(help="Also register the model in MLflow, under this name.")
    ] = None,
    trust_code: TrustCode = False,
    as_trained: AsTrained = False,
    as_json: AsJson = False,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Write the winner as a spec that retrains it, an ablation around it and an MLflow model."""
    from sweeper.results import Results

    snapshot = load_snapshot(name, home, tracking_uri).within(setting)
    written = Results(snapshot, home).export(
        out, arm=arm, register=register, trust_code=trust_code, as_trained=as_trained
    )
    if written.model is None and snapshot.sweep.arm(written.arm).kind != "model":
        note(
            "A program's winner is exported as specs alone, since Sweeper can't rebuild its model."
        )
    elif written.model is None:
        note("Warning: the winner's weights were not kept. Run retrain.yaml, and export that.")
    if as_json:
        print_json(asdict(written))
    else:
        say("\n".join(f"{key}: {value}" for key, value in asdict(written).items() if value))


def ensemble(
    name: Name,
    metric: Metric = None,
    arm: Annotated[str | None, typer.Option(help="Only this arm's models vote.")] = None,
    setting: Setting = None,
    size: Annotated[
        int | None, typer.Option(help="How many vote. Default: as many as do best on validation.")
    ] = None,
    as_json: AsJson = False,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Score a majority vote of the kept models, and show how far the runs agree."""
    vote = _load(name, home, tracking_uri).within(setting).ensemble(metric, arm=arm, size=size)
    if as_json:
        print_json(vote.to_json())
    else:
        print(vote)


def _load(name: str, home: Path | None, tracking_uri: str | None) -> Results:
    from sweeper.results import Results

    return Results(load_snapshot(name, home, tracking_uri), home)
