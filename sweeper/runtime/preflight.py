"""Whatever `run` would refuse before it starts Ray, found without storing or downloading."""

from collections.abc import Callable
from pathlib import Path

from sweeper import data as datasets
from sweeper.data import downloads
from sweeper.errors import InputError
from sweeper.record.workspace import read_stored
from sweeper.runtime.beginning import check_same_data
from sweeper.runtime.resuming import check_resumable, resolve_in
from sweeper.spec.document import Written
from sweeper.spec.sweep import Sweep


def preflight(
    written: Written, home: Path, data_folder: Path | None, notify: Callable[[str], None]
) -> Sweep:
    sweep = resolve_in(home, written, notify)
    options = datasets.DataOptions.parse(sweep.data, "data")
    stored = read_stored(home, sweep.name)
    if stored and stored.trials:
        check_resumable(stored, sweep)
    if _has_all_files(options, downloads.data_folder(data_folder)):
        fingerprint = datasets.load(options, data_folder).fingerprint
        if stored and stored.trials:
            check_same_data(stored.header, fingerprint)
    return sweep


def _has_all_files(options: datasets.DataOptions, folder: Path) -> bool:
    """Raises if one is missing that `run` would not download."""
    for path in options.local_paths():
        if not path.exists():
            raise InputError(f"data: {path.absolute()} does not exist.")
    published = options.published()
    for files in published:
        files.check_obtainable(folder)
    return all(files.is_ready(folder) for files in published)
