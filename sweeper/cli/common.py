"""Arguments and output that the commands share. Results go to stdout, all else to stderr."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sweeper.record.locations import redact, tracking_location, workspace_path
from sweeper.text import terminal

if TYPE_CHECKING:
    from sweeper.record.snapshot import Snapshot
    from sweeper.spec.metrics import Metric

_NUMBER = re.compile(r"[\d.,%−–e+]*")

Name = Annotated[str, typer.Argument(help="The sweep's name.", show_default=False)]
Spec = Annotated[str, typer.Argument(help="A YAML file, or a shipped sweep's name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the spec, as in search.trials=50."),
]
Home = Annotated[
    Path | None, typer.Option(help="The workspace. Default: $SWEEPER_HOME, or ./sweeper-runs.")
]
DataFolder = Annotated[
    Path | None,
    typer.Option("--data", help="The data folder. Default: $SWEEPER_DATA, or the user's cache."),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(help="MLflow. Default: $MLFLOW_TRACKING_URI, or a database in the workspace."),
]
Conditions = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="KEY=VALUE", help="Only configs with this option's value."),
]
Setting = Annotated[
    str | None, typer.Option(help="One fold, held-out domain or value of `data`, as in fold=0.")
]
RetryFailed = Annotated[
    bool, typer.Option("--retry-failed", help="Try the trials that failed again, with their seeds.")
]
RetrainChanged = Annotated[
    bool,
    typer.Option("--retrain-changed", help="Train the arms whose code you have edited again."),
]
AsTrained = Annotated[
    bool,
    typer.Option("--as-trained", help="Where you have edited a model, use the code that was kept."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go on without asking.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Allow running code that the sweep names or kept.")
]


def say(text: object = "") -> None:
    print(terminal.printable(text), flush=True)


def note(message: str) -> None:
    print(terminal.printable(redact(message)), file=sys.stderr)


def parse_conditions(where: list[str] | None) -> dict[str, Any]:
    from sweeper.spec.document import parse_assignment

    return dict(parse_assignment(condition, "--where") for condition in where or ())


def load_snapshot(name: str, home: Path | None, tracking_uri: str | None) -> Snapshot:
    """Also says how fresh the results are."""
    from sweeper.tracking.reader import read_sweep

    snapshot = read_sweep(name, tracking_location(tracking_uri, home), workspace_path(home))
    written = f"{snapshot.synced_at:%Y-%m-%d %H:%M:%S} UTC"
    note(f"{name}: {snapshot.header.state}; MLflow was last written at {written}.")
    return snapshot


def brief_metrics(snapshot: Snapshot) -> list[Metric]:
    return [metric for metric in snapshot.metrics if metric.is_brief]


def places_of(snapshot: Snapshot) -> list[str]:
    """The fields of a trial that tell its contestant's searches apart, if it has several."""
    has_searches = snapshot.sweep.search.searches > 1 or any(t.search for t in snapshot.trials)
    return ["setting"] * bool(snapshot.sweep.settings) + ["search"] * has_searches


def print_json(value: Any) -> None:
    """DataFrames become lists of records, with null for what is missing."""

    def plain(item: Any) -> Any:
        if hasattr(item, "notna"):
            return item.astype(object).where(item.notna(), None).to_dict("records")
        return item.tolist() if hasattr(item, "tolist") else str(item)

    print(json.dumps(value, indent=2, default=plain))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    cells = [list(map(str, row)) for row in rows]
    is_text = [
        not at or not all(_NUMBER.fullmatch(row[at]) for row in cells) for at in range(len(columns))
    ]
    if title:
        say(title)
    print(terminal.table(columns, cells, is_text))
