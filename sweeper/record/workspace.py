"""The one durable record of a sweep: a journal, and the files that its entries vouch for.

A file is on disk before the entry that names it, and is removed only after an entry has let it go,
so a crash at any moment leaves a consistent record.
"""

import os
import platform
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sweeper.errors import InputError, SweeperError, suggest
from sweeper.record import disk, journal
from sweeper.record.code import Code, code_path
from sweeper.record.journal import Damage
from sweeper.record.migrations import FORMAT, check_format
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import MODEL_FILES, Trial
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import check_name
from sweeper.user_code.provenance import PresentCode

_LEFTOVERS = ("trials", "tune", "journal.damaged")


def read_stored(home: Path, name: str) -> Snapshot | None:
    """The sweep's record if it has one, read without its lock and left as it is."""
    folder = home / "sweeps" / name
    if not os.access(folder / "journal", os.R_OK):
        return None
    return Workspace(folder, notify=None).snapshot({})


def stored_names(home: Path) -> list[str]:
    return sorted(path.parent.name for path in home.glob("sweeps/*/journal"))


def stored_ids(home: Path) -> dict[str, str]:
    """By name. Only the start of each journal is read, and one that is ruined is left out."""
    ids = {}
    for name in stored_names(home):
        with suppress(OSError, StopIteration):
            entries = (entry for _, entry in journal.read_lines(home / "sweeps" / name / "journal"))
            ids[name] = next(each["header"]["id"] for each in entries if each and "header" in each)
    return ids


def no_such_sweep(home: Path, name: str) -> InputError:
    hint = suggest(name, stored_names(home))
    return InputError(f"The workspace {home} has no sweep {name!r}. {hint}")


@contextmanager
def open_stored(home: Path, name: str, notify: Callable[[str], None]) -> Iterator["Workspace"]:
    """A sweep that has run before, and by the lock is not running now."""
    if name not in stored_names(home):
        raise no_such_sweep(home, name)
    with open_workspace(home, name, notify) as workspace:
        workspace.interrupt()
        yield workspace


@contextmanager
def open_workspace(home: Path, name: str, notify: Callable[[str], None]) -> Iterator["Workspace"]:
    """The sweep's record, for this process alone."""
    folder = home / "sweeps" / check_name(name, "name")
    with locked(folder):
        yield open_locked(folder, notify)


def open_locked(folder: Path, notify: Callable[[str], None]) -> "Workspace":
    """For the holder of its lock. What a killed command was removing is removed now."""
    with _writing(folder):
        workspace = Workspace(folder, notify)
        workspace.clear_leftovers()
    return workspace


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other writers out of a sweep's folder. The lock dies with the process."""
    lock, holder = FileLock(folder / "lock", timeout=0), folder / "holder"
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        holder.touch()
        try:
            lock.acquire()
        except Timeout:
            raise _already_running(folder, holder.read_text()) from None
    try:
        with _writing(folder):
            holder.write_text(f"process {os.getpid()} on {platform.node()}")
        yield
    finally:
        lock.release()


def _already_running(folder: Path, holder: str) -> InputError:
    message = (
        f"{folder.name!r} is already running in the workspace {folder.parents[1]} ({holder}). "
        "Wait for it or stop it; a sweep has one writer."
    )
    if not holder.endswith(f" on {platform.node()}"):
        message += (
            " On a file system without flock, as Lustre often is, a lock outlives a process that "
            f"is killed. If you are sure that this one is gone, delete {folder / 'lock'}."
        )
    return InputError(message)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SweeperError(
            f"Can't write to {folder}: {error.strerror}. Finished trials are safe. "
            "Free some space or fix the folder, then run the sweep again to resume."
        ) from error


class Workspace:
    header: Header

    def __init__(
        self, folder: Path, notify: Callable[[str], None] | None, afresh: bool = False
    ) -> None:
        """A damaged journal is repaired only where there is someone to `notify`.

        A record that starts `afresh` replaces the folder's journal when it saves its header.
        """
        self.folder = folder
        self.trials: dict[str, Trial] = {}
        """Those that count, by key."""
        self.all_trials: dict[str, Trial] = {}
        """With the replaced ones. No record is ever changed, so another thread may read a copy."""
        self.saved: list[str] = []
        """The key of each trial as it is saved, for another thread to follow."""
        self._journal, self._format = folder / "journal", FORMAT
        if self._journal.exists() and not afresh:
            self._replay(notify)

    @property
    def is_new(self) -> bool:
        return not hasattr(self, "header")

    def damage(self) -> Damage:
        """What the journal lost when it was last repaired."""
        return Damage(self._journal.with_suffix(".damaged"))

    def save_header(self, header: Header) -> None:
        entry = {"header": header.model_dump(mode="json")}
        with _writing(self.folder):
            if self.is_new:
                # Twice, as no trial can be read without it.
                journal.rewrite_journal(self._journal, [entry, entry])
            else:
                journal.append_entry(self._journal, entry)
        if not self.is_new and header.replaced != self.header.replaced:
            self._sort_trials(header)
        self.header, self._format = header, FORMAT

    def keep_code(self, references: set[str]) -> dict[str, Any]:
        """Write the user's code as it is now. Returns the header's fields that vouch for it."""
        if not references:
            return {}
        code = Code.of(present := PresentCode(references))
        with _writing(self.folder):
            for file, content in present.files.items():
                path = self.folder / code_path(code.id, file)
                if not (path.exists() and path.read_bytes() == content):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    journal.write_file(path, content)
                    journal.sync_folder(path.parent)
        earlier = {} if self.is_new else self.header.code
        return {"code": earlier | {code.id: code}, "code_id": code.id}

    def update_header(self, **changes: Any) -> None:
        self.save_header(self.header.model_copy(update=changes))

    def save(
        self, trial: Trial, files: Mapping[str, bytes] | None = None, durable: bool = True
    ) -> Trial:
        """Record the trial with further files. Files that it no longer lists are removed.

        What isn't `durable` outlives a killed process, but perhaps not a power cut.
        """
        if self._format != FORMAT:  # An older Sweeper must meet a header that it refuses first.
            self.save_header(self.header)
        files, before = files or {}, self.all_trials.get(trial.key)
        trial = replace(trial, files=trial.files | {n: zlib.crc32(c) for n, c in files.items()})
        if trial.state == "running":
            trial = replace(trial, code=self.header.code_id)
        # An ended trial's entry stands alone; a running one's adds to the curve so far.
        known = len(before.curve) if before and not trial.is_over else 0
        known = min(known, len(trial.curve))
        entry = {"trial": trial.to_json() | {"curve": trial.curve[known:]}, "curve_from": known}
        folder = self.folder_of(trial)
        with _writing(self.folder):
            if files:
                folder.mkdir(parents=True, exist_ok=True)
                for name, content in files.items():
                    journal.write_file(folder / name, content, durable)
                if durable:
                    journal.sync_folder(folder)
            journal.append_entry(self._journal, entry, durable)
            self.all_trials[trial.key] = trial
            if not trial.replaced:
                self.trials[trial.key] = trial
            self.saved.append(trial.key)
            for path in folder.glob("*"):
                if path.name not in trial.files:
                    path.unlink()
        return trial

    def next_number(self, arm: str) -> int:
        """For a new trial of an arm, as the spec names it."""
        taken = (
            trial.number for trial in self.all_trials.values() if arm_of(trial.contestant) == arm
        )
        return max(taken, default=-1) + 1

    def folder_of(self, trial: Trial) -> Path:
        return self.folder / "trials" / trial.key

    def path(self, trial: Trial, name: str) -> Path:
        return self.folder_of(trial) / name

    def read(self, trial: Trial, name: str) -> bytes | None:
        """One of the trial's files; None if it is missing or damaged."""
        try:
            content = self.path(trial, name).read_bytes()
        except FileNotFoundError:
            return None
        return content if zlib.crc32(content) == trial.files[name] else None

    def interrupt(self) -> None:
        """Record that nothing runs any more."""
        for trial in list(self.all_trials.values()):
            if trial.state == "running":
                self.save(replace(trial, state="interrupted"))
        if self.header.state == "running":
            self.update_header(state="interrupted")

    def drop_weights(self, trials: Sequence[Trial]) -> None:
        dropped = {*self.header.dropped_weights, *(trial.key for trial in trials)}
        self.update_header(dropped_weights=sorted(dropped))
        for trial in trials:
            files = {name: crc for name, crc in trial.files.items() if name not in MODEL_FILES}
            self.save(replace(trial, files=files))

    def clear_leftovers(self) -> None:
        """Remove the files of a sweep that this one has taken the place of, and empty the trash."""
        home = self.folder.parents[1]
        if not self.is_new and self.header.has_leftovers:
            code = [
                path for path in self.folder.glob("code/*") if path.name not in self.header.code
            ]
            for path in (*code, *(self.folder / name for name in _LEFTOVERS)):
                disk.discard(path, home)
            self.update_header(has_leftovers=False)
        disk.empty_trash(home)

    def snapshot(self, run_ids: Mapping[str, str]) -> Snapshot:
        return Snapshot(
            self.header,
            list(self.trials.values()),
            lambda trial, name: self.path(trial, name).read_bytes(),
            run_ids,
            replaced=[trial for trial in list(self.all_trials.values()) if trial.replaced],
            fetch_code=lambda path: (self.folder / path).read_bytes(),
        )

    def _sort_trials(self, header: Header) -> None:
        """The header says which are replaced, so that one entry replaces them all or none."""
        marked = {trial.key: trial for trial in header.marked(self.all_trials.values())}
        self.saved += [key for key, trial in marked.items() if trial is not self.all_trials[key]]
        self.all_trials = marked
        self.trials = {key: trial for key, trial in marked.items() if not trial.replaced}

    def _replay(self, notify: Callable[[str], None] | None) -> None:
        entries, damaged = journal.read_journal(self._journal)
        for entry in entries:
            if "header" in entry:
                self._format = entry["header"]["format"]
                check_format(self._format, str(self.folder))
                self.header = Header.from_json(entry["header"])
                continue
            trial = Trial.from_json(entry["trial"])
            earlier = self.all_trials.get(trial.key, trial).curve[: entry["curve_from"]]
            self.all_trials[trial.key] = replace(trial, curve=earlier + trial.curve)
        if self.is_new:
            raise SweeperError(
                f"{self._journal} is too damaged to tell which sweep it records. Restore it from "
                "a backup; what MLflow holds can still be queried."
            )
        if self.folder.name in self.header.names:  # Moving the folder is what renames a sweep.
            self.header = self.header.renamed(self.folder.name)
        self._sort_trials(self.header)
        if damaged and notify:
            backup = shutil.copyfile(self._journal, self._journal.with_suffix(".damaged"))
            journal.rewrite_journal(self._journal, entries)
            notify(
                f"{self._journal} had a torn or damaged record (line {damaged[0]}); a copy is in "
                f"{backup}. The other records are whole, and any work that it held is redone."
            )
