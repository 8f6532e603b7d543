"""The files beside the page. It carries a copy of each, so that its links work wherever it goes."""

import json
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sweeper.report.blocks import Sheet, data_uri
from sweeper.text.tables import to_csv

Folders = Mapping[str, Mapping[str, bytes]]
"""The files of `tables` and of `figures`, by name."""

_LONGEST_NAME = 100
_LARGEST_CARRIED = 500_000
"""In bytes. A page must stay small enough to mail."""
_FORMATS = {
    "pdf": ("PDF", "application/pdf"),
    "svg": ("SVG", "image/svg+xml"),
    "csv": ("CSV", "text/csv;charset=utf-8"),
    "tex": ("LaTeX", "application/x-tex;charset=utf-8"),
    "md": ("Markdown", "text/markdown;charset=utf-8"),
}
_LIST = re.compile(rb"<meta name=\"sweeper-files\" content='([^']*)'>")


class Download(NamedTuple):
    label: str
    name: str
    source: str
    """A `data:` URI, or nothing for a file that is too large to carry."""


def downloads(files: Mapping[str, bytes], stem: str) -> list[Download]:
    return [
        Download(label, name, data_uri(content, kind) if len(content) <= _LARGEST_CARRIED else "")
        for suffix, (label, kind) in _FORMATS.items()
        if (content := files.get(name := f"{stem}.{suffix}")) is not None
    ]


def stem_of_table(sheet: Sheet) -> str:
    # A contestant's name holds its varied values, which may be paths or whole sentences.
    is_awkward = "/" in sheet.name or len(sheet.name.encode()) > 2 * _LONGEST_NAME
    return f"{_plain(sheet.name)}-{_checksum(sheet.name)}" if is_awkward else sheet.name


def stem_of_figure(section: str, title: str, taken: set[str]) -> str:
    """One that LaTeX and every file system can take."""
    name = _plain(f"{section} {title}")
    return f"{name}-{_checksum(title)}" if name in taken or len(name) == _LONGEST_NAME else name


def of_table(sheet: Sheet) -> dict[str, bytes]:
    table = sheet.table
    texts = {"md": table.to_markdown(), "tex": table.to_latex(), "csv": to_csv(sheet.frame)}
    return {f"{stem_of_table(sheet)}.{suffix}": text.encode() for suffix, text in texts.items()}


def write_beside(page: Path, folders: Folders) -> None:
    """Those of the page that is there now are removed. Any other files are the user's."""
    earlier = _listed_in(page)
    for kind, files in folders.items():
        (folder := page.with_name(f"{page.stem}-{kind}")).mkdir(parents=True, exist_ok=True)
        for file in list(folder.iterdir()):
            if file.name in earlier.get(kind, ()) and file.name not in files:
                file.unlink()
        for name, content in files.items():
            (folder / name).write_bytes(content)


def _listed_in(page: Path) -> dict[str, list[str]]:
    with suppress(FileNotFoundError, ValueError):
        if found := _LIST.search(page.read_bytes()):
            return json.loads(found[1])
    return {}


def _plain(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower().replace("'", "")))[:_LONGEST_NAME]


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
