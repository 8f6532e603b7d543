"""The record's part in starting a run: of a new sweep, an extended one, or retried trials."""

import time
import uuid
from dataclasses import replace
from typing import Any

from sweeper.errors import InputError
from sweeper.record.selection import candidates
from sweeper.record.snapshot import Header
from sweeper.record.trials import Trial
from sweeper.record.workspace import Workspace
from sweeper.spec.configs import Configs
from sweeper.spec.rerun import check_continues
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep


def begin(workspace: Workspace, sweep: Sweep, fingerprint: str, **details: Any) -> None:
    """`details` are further fields of the header."""
    fields = {"sweep": sweep, "fingerprint": fingerprint, **details}
    if workspace.is_new:
        workspace.save_header(Header(id=uuid.uuid4().hex, **fields))
        return
    header = workspace.header
    if workspace.trials:
        check_same_data(header, fingerprint)
        if extension := check_continues(header.sweep, sweep):
            fields["extensions"] = [*header.extensions, ", ".join(extension)]
        # Those of sets that were scored afterwards stay.
        fields["image_digests"] = header.image_digests | fields.get("image_digests", {})
        fields["sweep"] = sweep.continuing(header.sweep)
        _complete_points(workspace, sweep)
    else:
        fields["unchecked_sets"] = []
    workspace.interrupt()
    workspace.update_header(**fields, state="running", reason="")


def check_same_data(header: Header, fingerprint: str) -> None:
    if fingerprint != header.fingerprint:
        raise InputError(
            f"data: the files differ from those that {header.sweep.name!r} began with, so new "
            "trials would not be comparable. Restore them, or start a new sweep with "
            "`--set name=NEW`."
        )


def retry_failed(workspace: Workspace) -> int:
    """Queue each failed search trial again with its seed; returns how many.

    The failed one stays on record. Failed confirmations are always tried again.
    """
    sweep, configs = workspace.header.sweep, candidates(workspace.trials.values())
    failed = [trial for config in configs for trial in config.search if trial.state == "failed"]
    spaces = {name: Configs(sweep, name) for name in {trial.arm for trial in failed}}
    for old in failed:
        number = workspace.next_number(arm_of(old.arm))
        again = Trial(old.arm, number, "search", old.config_id, old.point, old.repeat, old.seed)
        # Mending the model may have changed its size.
        costs = spaces[old.arm].costs(old.point)
        again = replace(again, search=old.search, metrics=costs, started=time.time())
        workspace.save(replace(again, state="interrupted"))
    return len(failed)


def _complete_points(workspace: Workspace, sweep: Sweep) -> None:
    """Where an option was fixed and is now searched, its value moves into each trial's point."""
    for trial in list(workspace.trials.values()):
        values = workspace.header.sweep.arms[trial.arm].values(trial.point)
        searched = sweep.arms[trial.arm].searched
        if searched.keys() - trial.point.keys():
            point = {key: values[key] for key in searched}
            workspace.save(replace(trial, point=point), durable=False)
