"""The index of a sweep's trials, which queries read because listing thousands of runs is slow.

It is a root file and pages of trials, so that a change rewrites one page. Every file has two names
that take turns, so those that the summary's tag leads to are always whole. The tag also holds
the root's mark, a serial number, so that an edit to it can't lead to the earlier root.
"""

import gzip
import json
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from mlflow.store.artifact.artifact_repo import ArtifactRepository

from sweeper.record.migrations import check_format
from sweeper.record.snapshot import Header
from sweeper.record.trials import Trial
from sweeper.tracking.mlflow_client import download, upload

_ROOT = re.compile(r"index/[ab]\.json\.gz")
PAGE_TRIALS = 128
PART_BYTES = 900_000
"""A longer page is cut into parts, since proxies commonly refuse a request of over 1 MiB."""


class IndexWriter:
    def __init__(self, store: ArtifactRepository, root: str | None, rewrite: bool) -> None:
        """`root` names the index that is there. Its pages are kept if they are right."""
        self._store, self._root, self._rewrite = store, possible_roots(root)[0], rewrite
        self._stored: list[dict[str, Any]] = []
        self._serial = int(mark) if (mark := (root or "").partition(" ")[2]).isdecimal() else 0
        if root:
            with suppress(Exception):  # a lost index is simply written again
                self._stored = _root(store, root, is_published=True).get("pages", [])
        self._positions: dict[str, int] = {}
        self._entries: list[tuple[Trial, str]] = []
        self._changed: set[int] = set()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_stale(self) -> bool:
        return bool(self._changed)

    def put(self, trial: Trial, run_id: str) -> None:
        position = self._positions.setdefault(trial.key, len(self._entries))
        self._entries[position : position + 1] = [(trial, run_id)]
        self._changed.add(position // PAGE_TRIALS)

    def write(self, header: Header) -> str:
        """Returns the new root's name and mark, which must be published before the next write."""
        for number in sorted(self._changed):
            self._write_page(number)
        self._changed.clear()
        del self._stored[-(-len(self) // PAGE_TRIALS) :]
        self._root = _other_name("index/", self._root)
        self._serial += 1
        mark = str(self._serial)
        root = {"header": header.model_dump(mode="json"), "pages": self._stored, "mark": mark}
        upload(self._store, self._root, _pack(root))
        return f"{self._root} {mark}"

    def _write_page(self, number: int) -> None:
        entries = self._entries[number * PAGE_TRIALS : (number + 1) * PAGE_TRIALS]
        run_ids = {trial.key: run_id for trial, run_id in entries}
        content = _pack({"trials": [trial.to_json() for trial, _ in entries], "run_ids": run_ids})
        before = self._stored[number] if number < len(self._stored) else {}
        if before.get("crc") == zlib.crc32(content) and not self._rewrite:
            return
        name = _other_name(f"index/{number}-", before.get("name"))
        parts = [content[at : at + PART_BYTES] for at in range(0, len(content), PART_BYTES)]
        page = {"name": name, "parts": len(parts), "crc": zlib.crc32(content)}
        for path, part in zip(_paths(page), parts, strict=True):
            upload(self._store, path, part)
        self._stored[number : number + 1] = [page]


class IndexReader:
    """A running sweep may overwrite a page, so what was read is kept for another attempt."""

    def __init__(self) -> None:
        self._pages: dict[tuple[str, int], dict[str, Any]] = {}

    def read(
        self, store: ArtifactRepository, root_name: str, is_published: bool = True
    ) -> tuple[Header, list[Trial], dict[str, str]]:
        """The header, the trials and the id of each one's run."""
        root = _root(store, root_name, is_published)
        # The last pages are the next to change.
        pages = [self._page(store, page) for page in reversed(root.get("pages", []))][::-1]
        pages = pages if "pages" in root else [root]  # A root may be its own only page.
        trials = [Trial.from_json(trial) for page in pages for trial in page["trials"]]
        run_ids = {key: run_id for page in pages for key, run_id in page["run_ids"].items()}
        return Header.from_json(root["header"]), trials, run_ids

    def _page(self, store: ArtifactRepository, page: dict[str, Any]) -> dict[str, Any]:
        key = page["name"], page["crc"]
        if key not in self._pages:
            content = b"".join(download(store, path) for path in _paths(page))
            if zlib.crc32(content) != page["crc"]:
                raise ValueError(f"{page['name']} is damaged")
            self._pages[key] = _unpack(content)
        return self._pages[key]


def possible_roots(published: str | None) -> list[str]:
    """The names that a root may have, the likeliest first."""
    names = ["index/b.json.gz", "index/a.json.gz"]
    name = (published or "").partition(" ")[0]
    return [name, *(each for each in names if each != name)] if _ROOT.fullmatch(name) else names


def _root(store: ArtifactRepository, published: str, is_published: bool) -> dict[str, Any]:
    name, _, mark = published.partition(" ")
    root = _unpack(download(store, name))
    if is_published and root.get("mark", "") != mark:
        raise ValueError(f"{name} is not the index that the summary's tag was written for")
    check_format(root["header"]["format"], "The index")
    return root


def _other_name(prefix: str, name: str | None) -> str:
    return f"{prefix}b.json.gz" if name == f"{prefix}a.json.gz" else f"{prefix}a.json.gz"


def _paths(page: dict[str, Any]) -> Iterable[str]:
    return (f"{page['name']}.{part}" if part else page["name"] for part in range(page["parts"]))


def _pack(value: dict[str, Any]) -> bytes:
    return gzip.compress(json.dumps(value).encode(), compresslevel=1, mtime=0)


def _unpack(content: bytes) -> dict[str, Any]:
    return json.loads(gzip.decompress(content))
