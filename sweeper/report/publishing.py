"""Where a report goes: into a file and into MLflow, where it is kept up to date."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweeper.errors import SweeperError
from sweeper.record.locations import PathLike, as_suffix, redact
from sweeper.record.snapshot import Snapshot
from sweeper.tracking.reports import attach, to_remake
from sweeper.verdict.query import choose_metric


def publish(snapshot: Snapshot, home: Path, out: PathLike | None, metric: str | None) -> Path:
    from sweeper.report.page import write_report  # Most runs have no report to make again.

    is_other = choose_metric(snapshot, metric) != snapshot.verdict_metric
    file = f"{as_suffix(snapshot.sweep.setting)}{as_suffix(metric or '') * is_other}.html"
    page = write_report(snapshot, out or home / "reports" / f"{snapshot.sweep.name}{file}", metric)
    try:
        attach(snapshot, f"report{file}", page.read_bytes(), metric if is_other else None)
    except SweeperError as error:
        print(f"Warning: the report was written but not attached. {error}", file=sys.stderr)
    return page


def refresh(snapshot: Snapshot, home: Path) -> Path | None:
    """Make those again that the sweep has left behind. Returns the main one, if it is one."""
    stamps, main = [], None
    with _warning_of_stale_report():
        stamps = to_remake(snapshot)
    for stamp in stamps:
        with _warning_of_stale_report():
            print("Bringing the report in MLflow up to date.", file=sys.stderr)
            page = publish(snapshot.within(stamp.setting), home, None, stamp.metric)
            if not (stamp.setting or stamp.metric):
                main = page
    return main


@contextmanager
def _warning_of_stale_report() -> Iterator[None]:
    """The sweep itself has succeeded, whatever goes wrong with its report."""
    try:
        yield
    except Exception as error:
        print(f"Warning: MLflow's report was not made again. {redact(error)}", file=sys.stderr)
