"""A sweep as one HTML page that opens offline, with its tables beside it for a paper."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from sweeper import wording
from sweeper.analysis.compare import compare
from sweeper.analysis.tables import Table, to_csv
from sweeper.errors import InputError
from sweeper.locations import PathLike, redact
from sweeper.record.snapshot import Snapshot
from sweeper.record.trial import State, Trial
from sweeper.report import charts, learning, probed
from sweeper.report.blocks import Sheet, arm_colours
from sweeper.report.mattered import what_mattered
from sweeper.report.mistakes import image_by_image, voting
from sweeper.report.verdict import verdict, winners
from sweeper.spec.document import to_yaml

__all__ = ["write_report"]

_MAX_REASONS = 8


def write_report(snapshot: Snapshot, path: PathLike) -> Path:
    """Write the page to `path`, or to `report.html` in it unless it ends in `.html`.

    Its tables go beside it, in the folder `STEM-tables`, as Markdown, LaTeX and CSV.
    """
    path = Path(path).expanduser()
    page = path if path.suffix.lower() in (".html", ".htm") else path / "report.html"
    tables = page.with_name(f"{page.stem}-tables")
    html, sheets = _compose(_fetching_once(snapshot))
    try:
        tables.mkdir(parents=True, exist_ok=True)
        page.write_text(html, encoding="utf-8")
        for sheet in sheets:
            table = sheet.table
            texts = {"md": table.to_markdown(), "tex": table.to_latex(), "csv": to_csv(sheet.frame)}
            for suffix, text in texts.items():
                (tables / f"{sheet.name}.{suffix}").write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{page}: can't write the report here: {error.strerror}.") from None
    return page


def _compose(snapshot: Snapshot) -> tuple[str, list[Sheet]]:
    comparison, probes = compare(snapshot), probed.read_probes(snapshot)
    with charts.style():
        top = verdict(snapshot, comparison)
        sections = [
            winners(snapshot),
            learning.matched(snapshot),
            what_mattered(snapshot, comparison.metric),
            probed.where_it_breaks(snapshot, probes),
            image_by_image(snapshot, probes),
            voting(snapshot, comparison.metric),
            probed.inside(snapshot, probes),
            learning.curves(snapshot),
        ]
    trials = _trial_counts(snapshot)
    templates = Environment(
        loader=PackageLoader(__name__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = templates.get_template("page.html.jinja").render(
        counted=wording.counted,
        snapshot=snapshot,
        sweep=snapshot.sweep,
        reason=redact(snapshot.header.reason),
        colours=arm_colours(snapshot.sweep),
        comparison=comparison,
        verdict=top,
        sections=[section for section in sections if not section.is_empty],
        trials=trials,
        losses=_losses(snapshot),
        environment=_environment(snapshot),
        spec=redact(to_yaml(snapshot.sweep.as_spec())),
    )
    return html, [*(sheet for section in (top, *sections) for sheet in section.sheets), trials]


def _fetching_once(snapshot: Snapshot) -> Snapshot:
    """Several sections read the same files, and each read may be a download."""
    fetched: dict[tuple[str, str], bytes] = {}

    def fetch(trial: Trial, name: str) -> bytes:
        if (trial.key, name) not in fetched:
            fetched[trial.key, name] = snapshot.fetch(trial, name)
        return fetched[trial.key, name]

    return replace(snapshot, fetch=fetch)


def _trial_counts(snapshot: Snapshot) -> Sheet:
    counts = Counter((trial.arm, trial.state) for trial in snapshot.trials)
    states = get_args(State)
    rows = [
        [name, arm.model, *(counts[name, state] for state in states)]
        for name, arm in snapshot.sweep.arms.items()
    ]
    frame = pd.DataFrame(rows, columns=["arm", "model", *states])
    columns, cells = [*map(str.capitalize, frame.columns)], [[*map(str, row)] for row in rows]
    return Sheet("trials", Table("Trials, confirmations included.", columns, cells, 2), frame)


def _losses(snapshot: Snapshot) -> list[str]:
    """The commonest reasons why trials diverged or failed."""
    lost = (trial for trial in snapshot.trials if trial.state in ("diverged", "failed"))
    reasons = Counter((trial.arm, trial.state, redact(trial.reason)) for trial in lost)
    return [
        f"{wording.counted(count, 'trial')} of {arm} {state}: {reason}"
        for (arm, state, reason), count in reasons.most_common(_MAX_REASONS)
    ]


def _environment(snapshot: Snapshot) -> dict[str, str]:
    """Every value that any trial recorded."""
    seen: dict[str, set[str]] = {}
    for trial in snapshot.trials:
        for key, value in trial.environment.items():
            seen.setdefault(key, set()).add(redact(value))
    return {key: ", ".join(sorted(values)) for key, values in seen.items()}
