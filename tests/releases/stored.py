"""What each release wrote, in a folder for its format. These files are never remade.

| File | What the release put in it |
| --- | --- |
| `curves.json` | The config ids, seeds, costs and losses of short trainings. |
| `surface.json` | What the functions of `surface.py` gave. |
| `specs.json.xz` | Each spec that it shipped, and the sweep that it stored for it. |
| `options.json.xz` | The same for specs that name every model, component and set. |
| `*.tar.xz` | Workspaces, most of them with their MLflow database. |
| `sweeps.json` | For each sweep of `sweeps.tar.xz`: its spec, its trials, and how they ended. |
"""

import json
import lzma
import shutil
from pathlib import Path

from sweeper.record.journal import read_journal
from sweeper.record.snapshot import Header

HERE = Path(__file__).parent
FORMATS = sorted(int(folder.name.removeprefix("format_")) for folder in HERE.glob("format_*"))


def recorded(version, file):
    content = (HERE / f"format_{version}" / file).read_bytes()
    return json.loads(lzma.decompress(content) if file.endswith(".xz") else content)


def cases(file, *keys):
    """The format and name of each entry that any release has in that file, below these keys."""
    for version in (each for each in FORMATS if (HERE / f"format_{each}" / file).exists()):
        entries = recorded(version, file)
        for key in keys:
            entries = entries[key]
        yield from ((version, name) for name in entries)


def unpacked(version, archive, folder):
    shutil.unpack_archive(HERE / f"format_{version}" / f"{archive}.tar.xz", folder)
    return folder


def raw_entries(version, folder):
    """For each sweep of `sweeps.tar.xz`, its last header and its first trial, as plain JSON."""
    for journal in unpacked(version, "sweeps", folder).glob("sweeps/*/journal"):
        entries = read_journal(journal)[0]
        headers, trials = ([e[kind] for e in entries if kind in e] for kind in ("header", "trial"))
        yield headers[-1], trials[0]


def stored_sweep(version, sweep):
    """As it is read from a header of that format."""
    header = {"format": version, "id": "", "fingerprint": "", "sweep": sweep}
    empty = {"extra_sets": {}, "extra_zero_shot": [], "image_digests": {}}
    return Header.from_json(header | empty).sweep
