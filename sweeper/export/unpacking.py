"""Opening a bundle, which may be damaged or a stranger's, in a new folder. None of it is run."""

import shutil
import stat
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from sweeper.errors import InputError, SweeperError
from sweeper.export.packing import HOME, README, REPORT, SPEC, TRIALS, check_names, is_inside
from sweeper.export.project import PROJECT
from sweeper.record.code import code_path
from sweeper.record.journal import read_journal
from sweeper.record.locations import sqlite_uri
from sweeper.record.workspace import Workspace, open_stored
from sweeper.spec.sweep import check_name
from sweeper.tracking.sync import sync

_FILES = (README, SPEC, TRIALS, f"{REPORT}.html")
_FOLDERS = (HOME, PROJECT, f"{REPORT}-tables", f"{REPORT}-figures")


def unpack(bundle: Path, out: Path | None, notify: Callable[[str], None]) -> tuple[str, Path]:
    """Returns the sweep's name and the folder, whose workspace has an MLflow of its own."""
    name, out = extract(bundle, out)
    home = out.resolve() / HOME
    with open_stored(home, name, notify) as workspace:
        if missing := sync(workspace, sqlite_uri(home / "mlflow.db"), notify, thorough=False):
            raise SweeperError(missing)
    return name, out


def extract(bundle: Path, out: Path | None) -> tuple[str, Path]:
    """The folder appears whole or not at all."""
    if not bundle.is_file():
        raise InputError(f"{bundle} is not a file.")
    try:
        with zipfile.ZipFile(bundle) as archive:
            name = _name_in(archive.infolist())
            out = out or Path(name)
            if out.is_symlink() or out.exists():
                raise InputError(f"{out} exists already. Name a new folder with --out.")
            out.parent.mkdir(parents=True, exist_ok=True)
            size = sum(member.file_size for member in archive.infolist())
            if size > shutil.disk_usage(out.parent).free:
                raise InputError(f"{bundle} needs {size / 2**20:,.0f} MiB, and the disk has less.")
            with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=out.parent) as scratch:
                for member in archive.infolist():
                    path = Path(archive.extract(member, scratch))
                    if member.external_attr >> 16 & stat.S_IXUSR:
                        path.chmod(path.stat().st_mode | stat.S_IXUSR)
                _check_record(Path(scratch, name, HOME), name)
                Path(scratch, name).rename(out)
    except SweeperError:
        raise
    except Exception as error:  # Each format that a zip may hold has errors of its own.
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Can't unpack {bundle}: {error}") from None
        raise InputError(
            f"{bundle} is damaged, cut short or no bundle, so nothing was unpacked: {error!s:.200}"
        ) from None
    return name, out


def _name_in(members: list[zipfile.ZipInfo]) -> str:
    paths = [member.filename.removesuffix("/") for member in members]
    name = paths[0].partition("/")[0] if paths else ""
    for member, path in zip(members, paths, strict=True):
        if not is_inside(path) or stat.S_ISLNK(member.external_attr >> 16):
            raise ValueError(f"{member.filename!r} points outside it")
        top, _, rest = path.partition("/")
        is_known = rest.partition("/")[0] in _FOLDERS or (rest in _FILES and not member.is_dir())
        if top != name or not (is_known or member.filename == f"{name}/"):
            raise ValueError(f"{member.filename!r} is no part of one")
    if len(set(paths)) < len(paths):
        raise ValueError("it has two files of one name")
    for needed in (*_FILES, f"{HOME}/sweeps/{name}/journal"):
        if f"{name}/{needed}" not in paths:
            raise ValueError(f"it lacks {needed}")
    return check_name(name, "The bundle's name")


def _check_record(home: Path, name: str) -> None:
    """The workspace must hold what its journal vouches for, and nothing else."""
    folder = home / "sweeps" / name
    if damaged := read_journal(folder / "journal")[1]:
        raise ValueError(f"line {damaged[0]} of its journal is damaged")
    workspace = Workspace(folder, notify=None)
    snapshot, listed = workspace.snapshot({}), {folder / "journal"}
    check_names(snapshot)
    if snapshot.sweep.name != name:
        raise ValueError("its journal is that of another sweep")
    for trial in workspace.all_trials.values():
        for file in trial.files:
            if workspace.read(trial, file) is None:
                raise ValueError(f"{file} of {trial.key} is damaged or missing")
            listed.add(workspace.path(trial, file))
    for code in snapshot.header.code.values():
        for file in code.files:
            try:
                snapshot.read_code(code, file)
            except SweeperError:
                raise ValueError(f"its copy of {file} is damaged or missing") from None
            listed.add(folder / code_path(code.id, file))
    for path in home.rglob("*"):
        if path.is_file() and path not in listed:
            raise ValueError(f"its journal doesn't list {path.relative_to(home)}")
