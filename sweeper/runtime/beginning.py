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
from sweeper.runtime.resuming import check_resumable, load_inputs
from sweeper.spec.configs import Configs
from sweeper.spec.rerun import check_continues
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.trainer import Workers


def prepare(
    workspace: Workspace,
    sweep: Sweep,
    data_folder: Path | None,
    on_edit: OnEdit,
    retries: bool,
    notify: Callable[[str], None],
    **details: Any,
) -> Any:
    """Check that the sweep can go on, read its data, and record that it runs."""
    counted = set(workspace.trials)
    stored = workspace.snapshot({}) if workspace.all_trials else None
    if stored:
        check_resumable(stored, sweep, notify, on_edit)
    inputs = load_inputs(sweep, stored, data_folder)
    details |= {"digests": inputs.digests, "traces": inputs.traces, "sizes": inputs.sizes}
    begin(
        workspace, sweep, inputs.fingerprint, on_edit, data_warnings=[*inputs.warnings], **details
    )
    for warning in (*inputs.warnings, *workspace.header.model_warnings):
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
    return inputs.data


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
        data = {"fingerprint": fingerprint, "traces": fields.pop("traces", {})}
        header = after_edits(workspace.snapshot({}), sweep, on_edit, **data).header
        extension = check_continues(header.sweep, sweep)
        if header != workspace.header:
            workspace.save_header(header.model_copy(update={"state": "running"}))
        workspace.interrupt()
        if extension:
            fields["extensions"] = [*header.extensions, ", ".join(extension)]
        # Those of sets that were scored afterwards stay.
        fields["digests"] = header.digests | fields.get("digests", {})
        fields["sweep"] = sweep.continuing(header.sweep)
        _complete_points(workspace, sweep)
    fields |= workspace.keep_code(sweep.user_code)
    workspace.update_header(**fields, state="running", reason="")


def fit_to(workers: Workers, workspace: Workspace) -> None:
    """Record what must be the same for every trial, but depends on the hardware."""
    sweep = workspace.header.sweep
    for trainer in sweep.trainers:
        sweep = trainer.fitted_to(workers, sweep, workspace.trials.values())
    if sweep.facts != workspace.header.sweep.facts:
        workspace.update_header(sweep=sweep)


def retry_failed(workspace: Workspace) -> int:
    """Queue each failed search trial again with its seed; returns how many.

    The failed one stays on record. Failed confirmations are always tried again.
    """
    sweep, configs = workspace.header.sweep, candidates(workspace.trials.values())
    failed = [trial for config in configs for trial in config.search if trial.state == "failed"]
    searched = {(trial.setting, trial.contestant) for trial in failed}
    spaces = {(setting, name): Configs(sweep.within(setting), name) for setting, name in searched}
    for old in failed:
        number = workspace.next_number(arm_of(old.contestant))
        again = Trial(
            old.contestant, number, "search", old.config_id, old.point, old.repeat, old.seed
        )
        # Mending the model may have changed its size.
        costs = spaces[old.setting, old.contestant].costs(old.point)
        again = replace(again, search=old.search, setting=old.setting, metrics=costs)
        workspace.save(replace(again, state="interrupted", started=time.time()))
    return len(failed)


def _complete_points(workspace: Workspace, sweep: Sweep) -> None:
    """Where an option was fixed and is now searched, its value moves into each trial's point."""
    for trial in list(workspace.trials.values()):
        values = workspace.header.sweep.contestants[trial.contestant].values(trial.point)
        searched = sweep.contestants[trial.contestant].searched
        if searched.keys() - trial.point.keys():
            point = {key: values[key] for key in searched}
            workspace.save(replace(trial, point=point), durable=False)
