"""The MLflow UI and the data folder."""

import signal
import sys
import webbrowser
from contextlib import suppress
from typing import Annotated

import typer

from sweeper.cli.common import AsJson, DataFolder, Home, TrackingUri, note, print_json, print_table
from sweeper.record.locations import redact, tracking_location


def ui(
    name: Annotated[str | None, typer.Argument(help="Default: the latest sweep.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: 5000, or a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Open MLflow on a sweep's runs, serving it on loopback if there is no server."""
    from sweeper.tracking.ui import link_to, runs_page, serving

    uri = tracking_location(tracking_uri, home)
    page = runs_page(name, uri)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *details: sys.exit(0))
    with serving(uri, port) as (address, server):
        link, advice = link_to(address, page)
        print(redact(address) + link.removeprefix(address), flush=True)
        if advice:
            note(advice)
        if browser:
            webbrowser.open(link)
        if server:
            note("Ctrl-C stops the server.")
            with suppress(KeyboardInterrupt):
                server.wait()


def data(
    names: Annotated[list[str] | None, typer.Argument(help="Sets to download.")] = None,
    as_json: AsJson = False,
    folder: DataFolder = None,
) -> None:
    """Show which data sets are ready and where their files go, or download some."""
    from sweeper.vision.data import fetch, inventory

    for name in names or ():
        fetch(name, folder)
    sets = [found for found in inventory(folder) if not names or found["name"] in names]
    if as_json:
        print_json(sets)
    else:
        print_table(list(sets[0]), [[cell or "" for cell in found.values()] for found in sets])
