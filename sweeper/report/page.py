"""A sweep as one HTML page that opens offline, with its tables and figures beside it."""

import base64
import hashlib
import re
from dataclasses import replace
from html import escape
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweeper.errors import InputError
from sweeper.record.locations import PathLike, redact
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.report import files, record_section, sections
from sweeper.report.blocks import Chart, Section
from sweeper.report.figures import Rendered, render
from sweeper.report.search_section import what_mattered
from sweeper.report.settings_section import settings
from sweeper.report.theme import MOST_COLOURS, contestant_colours, style
from sweeper.spec.document import to_yaml
from sweeper.spec.metrics import Metric
from sweeper.text import wording
from sweeper.text.tables import with_code
from sweeper.verdict.verdict import compare

_OTHER_FORMATS = re.compile(
    r"\.(pdf|e?ps|svg|png|jpe?g|gif|tiff?|webp|md|markdown|rst|tex|txt|csv|tsv|json|ya?ml|xml"
    r"|[xm]html|docx?|pptx?|xlsx?|odt|rtf|ipynb|zip|tar|t?gz)",
    re.IGNORECASE,
)
# MLflow shows the page from a blob, in a sandbox that allows no download and may not load it
# again. A link to `#part` counts as loading it. And a browser prints nothing that is folded.
_SCRIPT = """
const isInViewer = location.protocol == "blob:";
document.body.classList.toggle("in-viewer", isInViewer);
if (isInViewer) for (const link of document.querySelectorAll("nav a")) link.onclick = event => {
  event.preventDefault();
  document.getElementById(link.hash.slice(1)).scrollIntoView();
};
let folded = [];
onbeforeprint = () => {
  folded = [...document.querySelectorAll("details:not([open], .source, .long)")];
  for (const each of folded) each.open = true;
};
onafterprint = () => { for (const each of folded) each.open = false; };
"""


def write_report(snapshot: Snapshot, path: PathLike, metric: str | None = None) -> Path:
    """Write the page to `path`, or to `report.html` in it unless it ends in `.html`.

    Beside it, the folder `STEM-tables` gets its tables as Markdown, LaTeX and CSV, and
    `STEM-figures` its charts as PDF, SVG and CSV. Those of the page that it replaces are removed.
    """
    page = _page_at(Path(path).expanduser())
    html, folders = _compose(_fetching_once(snapshot), metric, page.stem)
    try:
        files.write_beside(page, folders)
        page.write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{page}: can't write the report here: {error.strerror}.") from None
    return page


def _page_at(path: Path) -> Path:
    if path.suffix.lower() in (".html", ".htm"):
        return path
    if _OTHER_FORMATS.fullmatch(path.suffix) and not path.is_dir():
        raise InputError(
            f"out: the report is an HTML page, so it can't be {path.name!r}. Name a folder, or "
            f"{path.with_suffix('.html').name!r}, which a browser can print. Its charts are then "
            f"in {f'{path.stem}-figures'!r}, as PDF and SVG."
        )
    return path / "report.html"


def _compose(snapshot: Snapshot, metric: str | None, stem: str) -> tuple[str, files.Folders]:
    """The page, and the files of each folder beside it."""
    comparison = compare(snapshot, metric)
    with style():
        top, middle = sections.verdict(snapshot, comparison), _sections(snapshot, comparison.metric)
        figures = _figures([top, *middle])
    record = record_section.record(snapshot, comparison)
    sheets = [sheet for section in (top, *middle, record) for sheet in section.sheets]
    tables = {name: content for each in sheets for name, content in files.of_table(each).items()}
    drawings = {
        f"{name}.{suffix}": content
        for name, rendered in figures.values()
        for suffix, content in rendered.files.items()
    }
    folders = {"tables": tables, "figures": drawings}
    templates = Environment(
        loader=PackageLoader("sweeper.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"with_code": with_code, "breakable": _breakable}
    html = templates.get_template("page.html.jinja").render(
        counted=wording.counted,
        script=_SCRIPT,
        script_hash=base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode(),
        figures=figures,
        files={kind: list(own) for kind, own in folders.items()},
        stem=stem,
        files_of_chart=lambda name: files.downloads(drawings, name),
        files_of_table=lambda sheet: files.downloads(tables, files.stem_of_table(sheet)),
        snapshot=snapshot,
        sweep=snapshot.sweep,
        reason=redact(snapshot.header.reason),
        colours=contestant_colours(snapshot.sweep),
        comparison=comparison,
        verdict=top,
        sections=middle,
        record=record,
        methods=record_section.methods_paragraph(snapshot, metric),
        has_legend=len(snapshot.sweep.contestants) <= MOST_COLOURS,
        lost=record_section.reasons_for_losses(snapshot),
        environment=record_section.environment(snapshot),
        spec=redact(to_yaml(snapshot.sweep.as_spec())),
    )
    return html, folders


def _sections(snapshot: Snapshot, metric: Metric) -> list[Section]:
    """Those between the verdict and the record that have anything to show."""
    early, late = list[Section](), list[Section]()
    own_curves, drawn = [], set[str]()
    for trainer in snapshot.sweep.trainers:
        for section in trainer.sections(snapshot, metric):
            if section.title == sections.LEARNING_CURVES:
                own_curves += section.panels
                drawn |= {n for n, s in snapshot.sweep.contestants.items() if s.trainer is trainer}
            else:
                (early if section.is_early else late).append(section)
    if snapshot.sweep.settings:
        in_order = [settings(snapshot, metric), *early, *late]
    else:
        curves = sections.learning_curves(snapshot, drawn)
        curves.panels[:0] = own_curves
        search = what_mattered(snapshot, metric)
        in_order = [sections.winners(snapshot), *early, search, *late, curves]
    return [section for section in in_order if not section.is_empty]


def _figures(shown: list[Section]) -> dict[Chart, tuple[str, Rendered]]:
    """Each chart with the stem of its files."""
    figures, stems = {}, set[str]()
    for section in shown:
        for panel in section.panels:
            if panel.chart:
                stems.add(stem := files.stem_of_figure(section.title, panel.title, stems))
                figures[panel.chart] = stem, render(panel.chart, panel.title)
    return figures


def _breakable(text: str) -> str:
    """As HTML in which a long name, such as a contestant's, may wrap where it has joints."""
    return "<wbr>".join(map(escape, re.split(r"(?=\[)|(?<=[=/])|(?<=,)(?=\D)", text)))


def _fetching_once(snapshot: Snapshot) -> Snapshot:
    """Several sections read the same files, and each read may be a download."""
    fetched: dict[tuple[str, str], bytes] = {}

    def fetch(trial: Trial, name: str) -> bytes:
        if (trial.key, name) not in fetched:
            fetched[trial.key, name] = snapshot.fetch(trial, name)
        return fetched[trial.key, name]

    return replace(snapshot, fetch=fetch)
