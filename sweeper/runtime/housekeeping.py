"""Deleting a sweep, starting it afresh, renaming it, and dropping weights that it doesn't need.

Each changes the workspace in one step that a kill can't cut in two: a folder is moved, or an entry
is written. MLflow is only a mirror, so it is emptied before that step or synced after it. After a
kill, the same command finishes the change, and `run` or `sync` makes MLflow match the workspace.
"""

import json
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from sweeper.errors import InputError, SweeperError
from sweeper.record import disk
from sweeper.record.journal import sync_folder
from sweeper.record.selection import pareto_front
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import MODEL_FILES, Trial
from sweeper.record.workspace import Workspace, locked, no_such_sweep, open_locked, read_stored
from sweeper.runtime.beginning import begin
from sweeper.runtime.resuming import load_inputs, rehearse, resolve_in
from sweeper.runtime.stored_sweep import StoredSweep, Tracked, at_rest
from sweeper.spec.document import Written
from sweeper.spec.resolve import reading
from sweeper.spec.sweep import Resources, Sweep, check_name
from sweeper.text import wording
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking import removal
from sweeper.tracking.sync import sync

Notify = Callable[[str], None]
Confirm = Callable[[str], None]
"""Shows what is about to happen, and raises unless the user agrees."""


def delete(
    name: str, home: Path, uri: str, any_owner: bool, confirm: Confirm, notify: Notify
) -> None:
    with at_rest(home, name, uri) as stored:
        owners = ["own", "orphan"]
        if any_owner:  # Never a stranger's sweep along with one's own of the same name.
            owners.append("copy" if stored.exists else "other")
        going = [each for each in stored.tracked if each.whose in owners]
        if stored.exists or going:
            _agree(stored, f"Deleting {name!r} removes:", _losses(stored, going), confirm)
        was_under_way = _empty_mlflow(stored, going, notify) or disk.is_in_trash(name, home)
        if not (stored.exists or was_under_way):
            raise _not_here(stored, "Delete it there, or add --any-owner.")
        if stored.exists:
            disk.discard(stored.folder, home)
    disk.empty_trash(home)
    if disk.is_in_trash(name, home):
        notify(f"Warning: some files could not be removed from {disk.trash_of(home)}.")
    notify(f"Deleted {name!r}.")


def start_afresh(
    written: Written,
    home: Path,
    uri: str,
    data_folder: Path | None,
    address: str | None,
    confirm: Confirm,
    notify: Notify,
) -> None:
    """Put a sweep without trials in the place of the one that has the spec's name, if any has."""
    if (name := written.spec.get("name")) is None:
        return  # which `run` refuses
    with at_rest(home, check_name(name, "name"), uri) as stored, reading(written.spec):
        going = [each for each in stored.tracked if each.whose in ("own", "orphan")]
        for each in stored.tracked:
            if each.uri == uri and each not in going:
                raise InputError(f"Nothing was deleted: {each.why_not_own(stored.name)}")
        if stored.exists or going:
            losses = _losses(stored, going)
            artifacts = [path for each in going for path in each.contents.local_paths()]
            _check_not_needed(written, [stored.folder, *artifacts])
            sweep, fingerprint = _as_new_sweep(written, data_folder, address)
            _agree(stored, f"Starting {stored.name!r} afresh removes:", losses, confirm)
        _empty_mlflow(stored, going, notify)
        if stored.exists:
            # The spec may be stored nowhere else, so there is a journal with one at every moment.
            workspace = Workspace(stored.folder, notify, afresh=True)
            begin(workspace, sweep, fingerprint, written=written.spec, has_leftovers=True)
            workspace.clear_leftovers()
    notify(f"{stored.name!r} starts afresh. If it stops early, resume it without `--fresh`.")


def rename(name: str, new: str, home: Path, uri: str, confirm: Confirm, notify: Notify) -> None:
    if check_name(name, "name") == check_name(new, "new name"):
        raise InputError(f"{name!r} has that name already.")
    moved = None if (home / "sweeps" / name / "journal").exists() else read_stored(home, new)
    if not (moved and name in moved.header.names):
        _move(name, new, home, uri, confirm, notify)
    with at_rest(home, new, uri) as stored:
        workspace = open_locked(stored.folder, notify)
        workspace.save_header(workspace.header)
        _sync(stored, workspace, notify)
    notify(f"{name!r} is now called {new!r}. If a file holds its spec, change `name` there too.")


def _move(name: str, new: str, home: Path, uri: str, confirm: Confirm, notify: Notify) -> None:
    with at_rest(home, name, uri) as stored:
        snapshot, target = _own_record(stored), stored.folder.with_name(new)
        _check_free(stored, target)
        lines = [f"{stored.folder}, with {_trials(snapshot)}"]
        names = [*snapshot.header.names, snapshot.sweep.name, name, new]
        for each in (each for each in stored.tracked if each.whose == "own"):
            kept = f"the sweep in {each}, which keeps the name that it was given there"
            lines.append(str(each) if each.experiment.name in names else kept)
        _agree(stored, f"Nothing is removed. These get the name {new!r}:", lines, confirm)
        workspace = open_locked(stored.folder, notify)
        # Or MLflow would take a sweep that was just killed for one that runs under its old name.
        _sync(stored, workspace, notify)
        workspace.update_header(names=list(dict.fromkeys(names)))
        if target.exists():
            with locked(target):
                _check_free(stored, target)
                disk.discard(target, home)
        stored.folder.rename(target)
        sync_folder(target.parent)
        (target / "lock").unlink(missing_ok=True)  # Without flock, the file itself is the lock.


def prune(name: str, home: Path, uri: str, confirm: Confirm, notify: Notify) -> None:
    with at_rest(home, name, uri) as stored:
        snapshot = _own_record(stored)
        needed, spare, size = needed_weights(snapshot), list[Trial](), 0
        for trial in (*snapshot.trials, *snapshot.replaced):
            # A kill may have left a file that the record has let go.
            paths = [stored.folder / "trials" / trial.key / file for file in MODEL_FILES]
            has_any = any(path.name in trial.files or path.exists() for path in paths)
            if has_any and trial.key not in needed:
                spare.append(trial)
                size += disk.size_of(paths)
        freed = f"{wording.counted(len(spare), 'trial')} ({wording.byte_size(size)})"
        if spare:
            _agree(stored, f"Pruning {name!r} removes:", _weights(stored, spare, freed), confirm)
        workspace = open_locked(stored.folder, notify)
        if spare:
            workspace.drop_weights(spare)
        _sync(stored, workspace, notify)
    notify(f"Dropped the weights of {freed}." if spare else f"{name!r} has no weights to spare.")


def needed_weights(snapshot: Snapshot) -> set[str]:
    """The trials of each search's winner, of the Pareto front, and of what could still win.

    A complete config that has lost can't win later, since further trials only add to its rivals.
    """
    sweep, configs = snapshot.sweep, []
    objectives, repeats = list(map(sweep.metric, sweep.objectives)), sweep.search.repeats
    for within in snapshot.by_setting.values():
        for contestant in sweep.contestants:
            own = within.configs_of(contestant)
            configs += within.all_winners(contestant)
            configs += pareto_front(own, objectives, repeats) if len(objectives) > 1 else []
            configs += [
                config
                for config in own
                if not config.is_complete(repeats)
                and not any(trial.state in ("pruned", "diverged") for trial in config.search)
            ]
    return {trial.key for config in configs for trial in (*config.search, *config.confirmations)}


def _agree(stored: StoredSweep, heading: str, lines: Sequence[str], confirm: Confirm) -> None:
    confirm("\n".join([heading, *(f"  {line}" for line in lines)]))
    stored.look_in_mlflow()  # It may have been started elsewhere while the question stood.


def _losses(stored: StoredSweep, going: Sequence[Tracked]) -> list[str]:
    """Raises if a registered model would be among them."""
    lines, paths = [], [stored.folder]
    if stored.exists:
        record = _trials(stored.snapshot) if stored.snapshot else "a journal that can't be read"
        lines.append(f"{stored.folder}, with {record}")
    for each in going:
        with mlflow.reaching(each.uri):
            if versions := each.contents.registered_versions():
                raise InputError(
                    f"The model registry needs the runs of {stored.name!r} for "
                    f"{wording.listed(versions)}. Delete that in MLflow first. Or else free the "
                    "name with `sweeper rename`, and the disk with `sweeper prune`."
                )
        runs = each.contents.runs
        added = sum(mlflow.ROLE not in run.data.tags for run in runs)
        lines.append(
            f"{each}, with {wording.counted(len(runs), 'run')} and their files"
            + f"; {added:,} of the runs did not come from Sweeper" * bool(added)
            + f"; it was written from {each.owner}" * (each.whose in ("copy", "other"))
        )
        paths += each.contents.local_paths()
    lines.append(f"That is {wording.byte_size(disk.size_of(paths))} on this machine.")
    staying = [each for each in stored.tracked if each not in going]
    lines += [f"This stays: {each.why_not_own(stored.name)}" for each in staying]
    if (report := stored.home / "reports" / f"{stored.name}.html").exists():
        lines.append(f"This stays: the report {report}.")
    return lines


def _weights(stored: StoredSweep, spare: Sequence[Trial], freed: str) -> list[str]:
    lines = [f"the weights of {freed} in {stored.folder}"]
    lines += [f"the same in {each}" for each in stored.tracked if each.whose == "own"]
    if replaced := sum(trial.replaced for trial in spare):
        lines.append(
            f"{replaced:,} of them are from before an edit to your code. If you undo the edit, "
            "they count again, but without weights."
        )
    return [*lines, "The winners keep their weights, and every trial its scores and predictions."]


def _trials(snapshot: Snapshot) -> str:
    return wording.counted(len(snapshot.trials) + len(snapshot.replaced), "trial")


def _empty_mlflow(stored: StoredSweep, going: Sequence[Tracked], notify: Notify) -> bool:
    """With what a killed command began to remove. Returns whether there was anything."""
    removed = False
    for uri in stored.uris:
        with mlflow.reaching(uri):
            client = mlflow.connect(uri)
            for each in (each for each in going if each.uri == uri):
                removal.mark_as_deleted(client, each.experiment, stored.name)
            removed |= removal.finish_deleting(client, uri, stored.name, notify)
    return removed


def _not_here(stored: StoredSweep, way_out: str) -> InputError:
    for each in stored.tracked:
        way = f" {way_out}" * (each.whose == "other")
        return InputError(
            f"The workspace {stored.home} has no sweep {stored.name!r}, and "
            f"{each.why_not_own(stored.name)}{way}"
        )
    return no_such_sweep(stored.home, stored.name)


def _own_record(stored: StoredSweep) -> Snapshot:
    """Raises unless the sweep is there, and MLflow can be made to follow a change to it."""
    snapshot = stored.exists and (stored.snapshot or read_stored(stored.home, stored.name))
    if not snapshot:
        raise _not_here(stored, "Run the command there.")
    if stored.original:
        raise InputError(
            f"{stored.folder} is a copy of the sweep {stored.original!r}, and the two would share "
            "one experiment in MLflow. Move it to a workspace of its own."
        )
    for each in stored.tracked:
        if each.whose == "copy":
            raise InputError(f"Nothing was changed: {each.why_not_own(stored.name)}")
        if each.whose == "own" and each.experiment.lifecycle_stage == "deleted":
            raise mlflow.deleted_error(each.experiment)
    return snapshot


def _check_free(stored: StoredSweep, target: Path) -> None:
    # A run that was refused leaves a folder with only its lock.
    is_blank = target.is_dir() and {path.name for path in target.iterdir()} <= {"lock", "holder"}
    if target.is_symlink() or (target.exists() and not is_blank):
        raise InputError(f"new name: {target} exists already. Choose another name, or delete it.")
    own = [each for each in stored.tracked if each.whose == "own"]
    for uri in (uri for uri in stored.uris if uri in (stored.uri, *(each.uri for each in own))):
        with mlflow.reaching(uri):
            taken = mlflow.connect(uri).get_experiment_by_name(target.name)
        ids = [each.experiment.experiment_id for each in own if each.uri == uri]
        if taken and taken.experiment_id not in ids:
            kind = "a deleted" if taken.lifecycle_stage == "deleted" else "an"
            raise InputError(
                f"new name: MLflow has {kind} experiment called {target.name!r}. Choose another."
            )


def _sync(stored: StoredSweep, workspace: Workspace, notify: Notify) -> None:
    """Only where MLflow has the sweep already."""
    workspace.interrupt()
    for uri in dict.fromkeys(each.uri for each in stored.tracked if each.whose == "own"):
        try:
            if missing := sync(workspace, uri, notify, thorough=False):
                notify(f"Warning: {missing}")
        except InputError:
            raise
        except SweeperError as error:
            raise SweeperError(f"{error}\nRun the command again to finish it.") from None


def _check_not_needed(written: Written, going: Sequence[Path]) -> None:
    """The new sweep may start from weights that the old one trained."""
    text = json.dumps(written.spec, default=str, ensure_ascii=False)
    folders = {folder.resolve() for folder in going}
    words, quoted = re.split(r"""[\s"'=]""", text), re.split("""["']""", text)
    for word in (each.rstrip("\\") for each in (*words, *quoted) if "/" in each):
        path = Path(os.path.realpath(Path.home() / word[2:] if word.startswith("~/") else word))
        if folders & {path, *path.parents}:
            raise InputError(f"The spec names {word}, which `--fresh` would delete. Copy it first.")


def _as_new_sweep(
    written: Written, data_folder: Path | None, address: str | None
) -> tuple[Sweep, str]:
    """Raises whatever a first run would before it trains. Returns the data's fingerprint too."""
    with tempfile.TemporaryDirectory() as empty:
        sweep = resolve_in(Path(empty), written, lambda warning: None)
        rehearse(Path(empty), sweep, thorough=False)
    fingerprint = load_inputs(sweep, None, data_folder).fingerprint
    if address or os.environ.get("RAY_ADDRESS") or sweep.resources != Resources():
        from sweeper.runtime.ray.nodes import Capacity
        from sweeper.runtime.ray.session import ray_session

        with ray_session(address, [], sweep, demand=0):
            Capacity(sweep.resources, sweep.trainers, lambda message: None)
    return sweep, fingerprint
