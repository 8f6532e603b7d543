"""The record's part in starting a run: of a new sweep, an extended one, or retried trials."""

import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeper.record.selection import candidates
from sweeper.record.snapshot import Header
from sweeper.record.trials import Trial
from sweeper.record.workspace import Workspace
from sweeper.runtime.edits import OnEdit, after_edits
from sweeper.runtime.resuming import check_resumable
from sweeper.spec.configs import Configs
from sweeper.spec.rerun import check_continues
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.vision import data as datasets
from sweeper.vision.data.loading import image_digests
from sweeper.vision.data.shifts.own import shift_traces
from sweeper.vision.training.rescoring import check_unrecorded_models
from sweeper.vision.training.scoring import CLEAN
from sweeper.vision.training.sweep_data import load_for


def prepare(
    workspace: Workspace,
    sweep: Sweep,
    data_folder: Path | None,
    on_edit: OnEdit,
    retries: bool,
    notify: Callable[[str], None],
    **details: Any,
) -> datasets.Data:
    """Check that the sweep can go on, read its data, and record that it runs."""
    counted = set(workspace.trials)
    if workspace.all_trials:
        check_resumable(workspace.snapshot({}), sweep, on_edit)
    data = load_for(sweep, workspace.header if workspace.all_trials else None, data_folder)
    if counted and data.fingerprint == workspace.header.fingerprint:
        check_unrecorded_models(workspace, data.scored[CLEAN])
    details |= {
        "image_digests": image_digests(data),
        "shift_traces": shift_traces(data.scored),
        "data_warnings": list(data.warnings),
    }
    begin(workspace, sweep, data.fingerprint, on_edit, **details)
    for warning in (*data.warnings, *workspace.header.model_warnings):
        notify(f"Warning: {warning}")
    if gone := len(counted - workspace.trials.keys()):
        trials = wording.counted(gone, "earlier trial")
        notify(f"The code has changed, so {trials} will stay on record but no longer count.")
    if back := len(workspace.trials.keys() - counted):
        notify(
            f"The edit was undone, so {wording.counted(back, 'earlier trial')} will count again."
        )
    if retries and ((failed := retry_failed(workspace)) or not gone):
        notify(f"Trying {wording.counted(failed, 'failed trial')} again.")
    return data


def begin(
    workspace: Workspace, sweep: Sweep, fingerprint: str, on_edit: OnEdit = "refuse", **details: Any
) -> None:
    """`details` are further fields of the header."""
    fields = {"sweep": sweep, "fingerprint": fingerprint, **details}
    if workspace.is_new:
        fields |= workspace.keep_code(sweep.user_code)
        workspace.save_header(Header(id=uuid.uuid4().hex, **fields))
        return
    if workspace.all_trials:
        images = {"fingerprint": fingerprint, "shift_traces": fields.pop("shift_traces", {})}
        header = after_edits(workspace.snapshot({}), sweep, on_edit, **images).header
        extension = check_continues(header.sweep, sweep)
        if header != workspace.header:
            workspace.save_header(header.model_copy(update={"state": "running"}))
        workspace.interrupt()
        if extension:
            fields["extensions"] = [*header.extensions, ", ".join(extension)]
        # Those of sets that were scored afterwards stay.
        fields["image_digests"] = header.image_digests | fields.get("image_digests", {})
        if header.extra_sets:
            warnings = [*header.data_warnings, *fields.get("data_warnings", [])]
            fields["data_warnings"] = list(dict.fromkeys(warnings))
        fields["sweep"] = sweep.continuing(header.sweep)
        _complete_points(workspace, sweep)
    else:
        fields["unchecked_sets"] = []
    fields |= workspace.keep_code(sweep.user_code)
    workspace.update_header(**fields, state="running", reason="")


def retry_failed(workspace: Workspace) -> int:
    """Queue each failed search trial again with its seed; returns how many.

    The failed one stays on record. Failed confirmations are always tried again.
    """
    sweep, configs = workspace.header.sweep, candidates(workspace.trials.values())
    failed = [trial for config in configs for trial in config.search if trial.state == "failed"]
    spaces = {name: Configs(sweep, name) for name in {trial.contestant for trial in failed}}
    for old in failed:
        number = workspace.next_number(arm_of(old.contestant))
        again = Trial(
            old.contestant, number, "search", old.config_id, old.point, old.repeat, old.seed
        )
        # Mending the model may have changed its size.
        costs = spaces[old.contestant].costs(old.point)
        again = replace(again, search=old.search, metrics=costs, started=time.time())
        workspace.save(replace(again, state="interrupted"))
    return len(failed)


def _complete_points(workspace: Workspace, sweep: Sweep) -> None:
    """Where an option was fixed and is now searched, its value moves into each trial's point."""
    for trial in list(workspace.trials.values()):
        values = workspace.header.sweep.contestants[trial.contestant].values(trial.point)
        searched = sweep.contestants[trial.contestant].searched
        if searched.keys() - trial.point.keys():
            point = {key: values[key] for key in searched}
            workspace.save(replace(trial, point=point), durable=False)
