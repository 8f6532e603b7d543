"""A sweep as one HTML page that opens offline, with its tables and figures beside it."""

import base64
import hashlib
import json
import re
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweeper.errors import InputError
from sweeper.record.locations import PathLike, redact
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.report import sections
from sweeper.report.blocks import Chart, Section, Sheet
from sweeper.report.figures import Rendered, render
from sweeper.report.search_section import what_mattered
from sweeper.report.settings_section import settings
from sweeper.report.theme import contestant_colours, style
from sweeper.spec.document import to_yaml
from sweeper.spec.metrics import Metric
from sweeper.text import wording
from sweeper.text.tables import to_csv, with_code
from sweeper.verdict.verdict import compare

_OTHER_FORMATS = re.compile(
    r"\.(pdf|e?ps|svg|png|jpe?g|gif|tiff?|webp|md|markdown|rst|tex|txt|csv|tsv|json|ya?ml|xml"
    r"|[xm]html|docx?|pptx?|xlsx?|odt|rtf|ipynb|zip|tar|t?gz)",
    re.IGNORECASE,
)
_LONGEST_FILE_NAME = 100
_FILE_LIST = re.compile(rb"<meta name=\"sweeper-files\" content='([^']*)'>")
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
    `STEM-figures` its charts as PDF, SVG and CSV. Those of the page that it replaces are removed.
    """
    page = _page_at(Path(path).expanduser())
    html, folders = _compose(_fetching_once(snapshot))
    try:
        earlier = _listed_files(page)
        for kind, files in folders.items():
            (folder := page.with_name(f"{page.stem}-{kind}")).mkdir(parents=True, exist_ok=True)
            for file in list(folder.iterdir()):
                if file.name in earlier.get(kind, ()) and file.name not in files:
                    file.unlink()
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


def _listed_files(page: Path) -> dict[str, list[str]]:
    """What a report that is already there wrote into each folder. Other files are the user's."""
    with suppress(FileNotFoundError, ValueError):
        if found := _FILE_LIST.search(page.read_bytes()):
            return json.loads(found[1])
    return {}


def _compose(snapshot: Snapshot) -> tuple[str, dict[str, dict[str, bytes]]]:
    """The page, and the files of each folder beside it."""
    comparison = compare(snapshot)
    with style():
        top, middle = sections.verdict(snapshot, comparison), _sections(snapshot, comparison.metric)
        figures = _figures([top, *middle])
    trials = sections.trial_counts(snapshot)
    sheets = [*(sheet for section in (top, *middle) for sheet in section.sheets), trials]
    drawings = {
        f"{name}.{suffix}": content
        for name, rendered in figures.values()
        for suffix, content in rendered.files.items()
    }
    folders = {"tables": _table_files(sheets), "figures": drawings}
    templates = Environment(
        loader=PackageLoader("sweeper.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["with_code"] = with_code
    html = templates.get_template("page.html.jinja").render(
        counted=wording.counted,
        script=_SCRIPT,
        script_hash=base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode(),
        figures=figures,
        files={kind: list(files) for kind, files in folders.items()},
        snapshot=snapshot,
        sweep=snapshot.sweep,
        reason=redact(snapshot.header.reason),
        colours=contestant_colours(snapshot.sweep),
        comparison=comparison,
        verdict=top,
        sections=middle,
        trials=trials,
        lost=sections.lost_trials(snapshot),
        environment=sections.environment(snapshot),
        spec=redact(to_yaml(snapshot.sweep.as_spec())),
    )
    return html, folders


def _sections(snapshot: Snapshot, metric: Metric) -> list[Section]:
    """Those between the verdict and the record that have anything to show."""
    if snapshot.sweep.settings:
        return [settings(snapshot, metric)]
    early, late = list[Section](), list[Section]()
    own_curves, drawn = [], set[str]()
    for trainer in snapshot.sweep.trainers:
        for section in trainer.sections(snapshot, metric):
            if section.title == sections.LEARNING_CURVES:
                own_curves += section.panels
                drawn |= {n for n, s in snapshot.sweep.contestants.items() if s.trainer is trainer}
            else:
                (early if section.is_early else late).append(section)
    curves = sections.learning_curves(snapshot, drawn)
    curves.panels[:0] = own_curves
    in_order = [sections.winners(snapshot), *early, what_mattered(snapshot, metric), *late, curves]
    return [section for section in in_order if not section.is_empty]


def _table_files(sheets: list[Sheet]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for sheet in sheets:
        table, name = sheet.table, sheet.name
        # A contestant's name holds its varied values, which may be paths or whole sentences.
        if "/" in name or len(name.encode()) > 2 * _LONGEST_FILE_NAME:
            name = f"{_plain(name)}-{_checksum(name)}"
        texts = {"md": table.to_markdown(), "tex": table.to_latex(), "csv": to_csv(sheet.frame)}
        files |= {f"{name}.{suffix}": text.encode() for suffix, text in texts.items()}
    return files


def _figures(shown: list[Section]) -> dict[Chart, tuple[str, Rendered]]:
    """Each chart with a file name of its own, which LaTeX and every file system can take."""
    figures, names = {}, set()
    for section in shown:
        for panel in section.panels:
            if panel.chart:
                name = _plain(f"{section.title} {panel.title}")
                if name in names or len(name) == _LONGEST_FILE_NAME:
                    name = f"{name}-{_checksum(panel.title)}"
                names.add(name)
                figures[panel.chart] = name, render(panel.chart, panel.title)
    return figures


def _plain(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower().replace("'", "")))[:_LONGEST_FILE_NAME]


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _fetching_once(snapshot: Snapshot) -> Snapshot:
    """Several sections read the same files, and each read may be a download."""
    fetched: dict[tuple[str, str], bytes] = {}

    def fetch(trial: Trial, name: str) -> bytes:
        if (trial.key, name) not in fetched:
            fetched[trial.key, name] = snapshot.fetch(trial, name)
        return fetched[trial.key, name]

    return replace(snapshot, fetch=fetch)
