"""Commands that tidy a workspace. Each says what it will do, and asks first."""

from typing import Annotated

import typer

from sweeper import api
from sweeper.cli.common import Home, Name, TrackingUri, Yes


def delete(
    name: Name,
    yes: Yes = False,
    any_owner: Annotated[
        bool,
        typer.Option(
            "--any-owner", help="Delete it from MLflow even if another workspace wrote it."
        ),
    ] = False,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Delete a sweep from the workspace and from MLflow."""
    api.delete(name, yes=yes, any_owner=any_owner, home=home, tracking_uri=tracking_uri)


def rename(
    name: Name,
    new_name: Annotated[str, typer.Argument(help="The name that it gets.", show_default=False)],
    yes: Yes = False,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Give a sweep another name, in the workspace and in MLflow."""
    api.rename(name, new_name, yes=yes, home=home, tracking_uri=tracking_uri)


def prune(
    name: Name, yes: Yes = False, home: Home = None, tracking_uri: TrackingUri = None
) -> None:
    """Free disk by dropping the weights of all but a sweep's winners. Every score stays."""
    api.prune(name, yes=yes, home=home, tracking_uri=tracking_uri)
