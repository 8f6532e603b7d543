"""Whatever `run` would refuse before it starts Ray, found without storing or downloading."""

from collections.abc import Callable
from pathlib import Path

from sweeper.errors import InputError
from sweeper.record.workspace import read_stored
from sweeper.runtime.edits import OnEdit, after_edits
from sweeper.runtime.resuming import check_resumable, resolve_in
from sweeper.spec.document import Written
from sweeper.spec.sweep import Sweep
from sweeper.vision import data as datasets
from sweeper.vision.data import downloads
from sweeper.vision.data.shifts.own import shift_traces
from sweeper.vision.training.sweep_data import load_for


def preflight(
    written: Written,
    home: Path,
    data_folder: Path | None,
    notify: Callable[[str], None],
    on_edit: OnEdit = "refuse",
) -> Sweep:
    sweep = resolve_in(home, written, notify, on_edit)
    options = datasets.DataOptions.parse(sweep.data, "data")
    stored = read_stored(home, sweep.name)
    if stored and stored.has_begun:
        check_resumable(stored, sweep, on_edit)
    if _has_all_files(options, downloads.data_folder(data_folder)):
        data = load_for(sweep, stored.header if stored and stored.has_begun else None, data_folder)
        images = {"fingerprint": data.fingerprint, "shift_traces": shift_traces(data.scored)}
        if stored and stored.has_begun:
            after_edits(stored, sweep, on_edit, **images)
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
