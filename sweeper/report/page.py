"""A sweep as one HTML page that opens offline, with its tables and figures beside it."""

import base64
import hashlib
import re
import zlib
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweeper.errors import InputError
from sweeper.record.locations import PathLike, redact
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.report.blocks import Chart, Section, Sheet
from sweeper.report.figures import Rendered, render
from sweeper.report.sections import run_record
from sweeper.report.sections.headline import verdict
from sweeper.report.sections.learning_curves import curves
from sweeper.report.sections.search_results import search_results
from sweeper.report.sections.winners import calibration, winners
from sweeper.report.theme import arm_colours, style
from sweeper.spec.document import to_yaml
from sweeper.text import wording
from sweeper.text.tables import to_csv
from sweeper.verdict.verdict import compare
from sweeper.vision.analysis.probe_results import read_probes
from sweeper.vision.sections.above_the_line import effective_robustness
from sweeper.vision.sections.breaking_points import where_it_breaks
from sweeper.vision.sections.inside_winners import inside
from sweeper.vision.sections.matched_accuracy import matched
from sweeper.vision.sections.mistakes import image_by_image
from sweeper.vision.sections.severity import levels_and_groups
from sweeper.vision.sections.vote import voting

_OTHER_FORMATS = re.compile(
    r"\.(pdf|e?ps|svg|png|jpe?g|gif|tiff?|webp|md|markdown|rst|tex|txt|csv|tsv|json|ya?ml|xml"
    r"|[xm]html|docx?|pptx?|xlsx?|odt|rtf|ipynb|zip|tar|t?gz)",
    re.IGNORECASE,
)
_LONGEST_FILE_NAME = 100
# MLflow shows the page from a blob, in a sandbox that may not load it again. A link to `#part`
# counts as loading it.
_SCRIPT = """
for (const link of document.querySelectorAll("nav a")) link.onclick = event => {
  if (location.protocol != "blob:") return;
  event.preventDefault();
  document.getElementById(link.hash.slice(1)).scrollIntoView();
};
"""


def write_report(snapshot: Snapshot, path: PathLike) -> Path:
    """Write the page to `path`, or to `report.html` in it unless it ends in `.html`.

    Beside it, the folder `STEM-tables` gets its tables as Markdown, LaTeX and CSV, and
    `STEM-figures` its charts as PDF, SVG and CSV.
    """
    page = _page_at(Path(path).expanduser())
    html, folders = _compose(_fetching_once(snapshot))
    try:
        for kind, files in folders.items():
            (folder := page.with_name(f"{page.stem}-{kind}")).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (folder / name).write_bytes(content)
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


def _compose(snapshot: Snapshot) -> tuple[str, dict[str, dict[str, bytes]]]:
    """The page, and the files of each folder beside it."""
    comparison, probes = compare(snapshot), read_probes(snapshot)
    with style():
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
        figures = _figures([top, *sections])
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
        script=_SCRIPT,
        script_hash=base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode(),
        figures=figures,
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
    sheets = [*(sheet for section in (top, *sections) for sheet in section.sheets), trials]
    drawings = {
        f"{name}.{suffix}": content
        for name, rendered in figures.values()
        for suffix, content in rendered.files.items()
    }
    return html, {"tables": _table_files(sheets), "figures": drawings}


def _table_files(sheets: list[Sheet]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for sheet in sheets:
        table = sheet.table
        texts = {"md": table.to_markdown(), "tex": table.to_latex(), "csv": to_csv(sheet.frame)}
        files |= {f"{sheet.name}.{suffix}": text.encode() for suffix, text in texts.items()}
    return files


def _figures(sections: list[Section]) -> dict[Chart, tuple[str, Rendered]]:
    """Each chart with a file name of its own, which LaTeX and every file system can take."""
    figures, names = {}, set()
    for section in sections:
        for panel in section.panels:
            if panel.chart:
                words = re.findall(r"[a-z0-9]+", panel.title.lower().replace("'", ""))
                name = "-".join([section.anchor, *words])[:_LONGEST_FILE_NAME]
                if name in names or len(name) == _LONGEST_FILE_NAME:
                    name = f"{name}-{zlib.crc32(panel.title.encode()):08x}"
                names.add(name)
                figures[panel.chart] = name, render(panel.chart, panel.title)
    return figures


def _fetching_once(snapshot: Snapshot) -> Snapshot:
    """Several sections read the same files, and each read may be a download."""
    fetched: dict[tuple[str, str], bytes] = {}

    def fetch(trial: Trial, name: str) -> bytes:
        if (trial.key, name) not in fetched:
            fetched[trial.key, name] = snapshot.fetch(trial, name)
        return fetched[trial.key, name]

    return replace(snapshot, fetch=fetch)
