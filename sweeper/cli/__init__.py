"""The `sweeper` command. Commands import what they need when they run, so help is instant."""

import sys
from collections.abc import Callable

import typer

from sweeper import _refuse_windows
from sweeper.cli import (
    bundles,
    conclusions,
    housekeeping,
    launch,
    queries,
    scoring,
    submission,
    tools,
)
from sweeper.cli.common import note
from sweeper.errors import InputError, SweeperError
from sweeper.runtime.process import defer_full_collections

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Run": [launch.run, launch.check, scoring.score, launch.sync],
    "Query": [queries.list_sweeps, queries.trials, queries.best],
    "Conclude": [
        conclusions.compare,
        conclusions.methods,
        conclusions.report,
        conclusions.export,
        conclusions.ensemble,
    ],
    "Hand over": [bundles.pack, bundles.unpack],
    "Clear up": [housekeeping.prune, housekeeping.rename, housekeeping.delete],
    "Cluster": [submission.submit, submission.status, submission.logs, submission.stop],
    "Tools": [tools.ui, tools.data],
}
_NEED_POSIX: tuple[str, ...] = ("run", "check", "score", "sync", "ui", "pack", "unpack")
_NEED_POSIX += ("prune", "rename", "delete")


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Fair hyperparameter and robustness sweeps over capsule networks and CNNs.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )

    @app.callback()
    def check_platform(context: typer.Context) -> None:
        if context.invoked_subcommand in _NEED_POSIX:
            _refuse_windows()

    for panel, commands in _PANELS.items():
        for command in commands:
            app.command(command.__name__.split("_")[0], rich_help_panel=panel)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    defer_full_collections()
    try:
        build_app()(arguments, prog_name="sweeper")
    except SweeperError as error:
        note(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
