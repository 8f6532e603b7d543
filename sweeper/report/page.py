"""A sweep as one HTML page that opens offline, with its tables beside it for a paper."""

from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweeper.analysis.probe_results import read_probes
from sweeper.analysis.tables import to_csv
from sweeper.analysis.verdict import compare
from sweeper.errors import InputError
from sweeper.record.locations import PathLike, redact
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.report import charts
from sweeper.report.blocks import Sheet, arm_colours
from sweeper.report.sections import run_record
from sweeper.report.sections.above_the_line import effective_robustness
from sweeper.report.sections.breaking_points import where_it_breaks
from sweeper.report.sections.headline import verdict
from sweeper.report.sections.inside_winners import inside
from sweeper.report.sections.learning_curves import curves
from sweeper.report.sections.matched_accuracy import matched
from sweeper.report.sections.mistakes import image_by_image
from sweeper.report.sections.search_results import search_results
from sweeper.report.sections.severity import levels_and_groups
from sweeper.report.sections.vote import voting
from sweeper.report.sections.winners import calibration, winners
from sweeper.spec import wording
from sweeper.spec.document import to_yaml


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
    comparison, probes = compare(snapshot), read_probes(snapshot)
    with charts.style():
        top = verdict(snapshot, comparison)
        sections = [
            winners(snapshot),
            levels_and_groups(snapshot, probes),
            matched(snapshot),
            effective_robustness(snapshot),
            calibration(snapshot),
            search_results(snapshot, comparison.metric),
            where_it_breaks(snapshot, probes),
            image_by_image(snapshot, probes),
            voting(snapshot, comparison.metric),
            inside(snapshot, probes),
            curves(snapshot),
        ]
    trials = run_record.trial_counts(snapshot)
    templates = Environment(
        loader=PackageLoader("sweeper.report", ""),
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
        losses=run_record.losses(snapshot),
        environment=run_record.environment(snapshot),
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
