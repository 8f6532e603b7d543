"""What an edit to the user's code means for a sweep's trials. Two versions never both count."""

from collections.abc import Mapping
from typing import Any, Literal

from sweeper.errors import InputError
from sweeper.record.code import Replacement, describe_definitions, differences
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import PRINTED, Trial
from sweeper.spec.metrics import Declaration
from sweeper.spec.space import Space, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.user_code.provenance import PresentCode
from sweeper.user_code.references import references_in

OnEdit = Literal["refuse", "retry", "retrain"]
"""`retry` retrains only where the edit may be the fix for a trial that went wrong."""
Definitions = Mapping[str, Mapping[str, str]]

_WAYS_OUT = (
    "Undo the edit, or run with `--retrain-changed` (retrain_changed=True), which trains {} again "
    "and keeps the earlier trials on record. To compare the two versions, start a new sweep with "
    "`--set name=NEW`."
)


def after_edits(stored: Snapshot, sweep: Sweep, on_edit: OnEdit, **data: Any) -> Snapshot:
    """The record as it stands once the edits are allowed for. Raises if they are not allowed.

    `data` is today's `fingerprint` and `traces`, once it has been read.
    """
    before = stored.header
    header = before.model_copy(update=data)
    now = PresentCode(
        name for space in sweep.contestants.values() for name in space.user_code
    ).definitions
    trials = {
        name: [t for t in stored.trials if t.contestant == name]
        for name in before.sweep.contestants
    }
    edits = {
        name: _edits(before, before.sweep.contestants[name], own, now)
        for name, own in trials.items()
    }
    measured = {name for name, own in trials.items() if any(map(_has_measured, own))}
    outdated = [
        name for name in trials if edits[name] and (name in measured or on_edit == "retrain")
    ]
    cause = ""
    if not _has_same_data(before, header):
        cause, outdated = _cause_of_change(before, header, on_edit), [*filter(trials.get, trials)]
    elif outdated:
        cause = describe_definitions(set().union(*(edits[name] for name in outdated)))
        edited = (trial for name, own in trials.items() if edits[name] for trial in own)
        went_wrong = any(trial.state in ("failed", "diverged") for trial in edited)
        if on_edit == "refuse" or (on_edit == "retry" and not went_wrong):
            raise InputError(
                f"{cause} changed after {_named(outdated)} trained, so new trials would not be "
                f"comparable with the old. {_WAYS_OUT.format('only what changed')}"
            )

    replaced, spaces = list(before.replaced), dict(before.sweep.contestants)
    for name in filter(sweep.contestants.__contains__, trials):
        is_free = name in outdated or name not in measured
        undone = _undone(stored, header, name, sweep.contestants[name], now) if is_free else None
        if undone:
            replaced.remove(undone)
        if (undone or name in outdated) and trials[name]:
            keys = [trial.key for trial in trials[name]]
            data = {"fingerprint": before.fingerprint, "traces": before.traces}
            replaced.append(Replacement(contestant=name, keys=keys, space=spaces[name], **data))
        if undone or name in outdated:
            spaces[name] = (
                undone.space if undone else _with_new_model(spaces[name], sweep.contestants[name])
            )
    declared = _mended_metrics(stored, sweep)
    for name in trials.keys() & sweep.contestants.keys() - measured - {*outdated}:
        present = sweep.contestants[name]
        # A program's first trials often fail by a slip in the spec, which costs it no budget.
        if present.kind != "model" and (spaces[name], before.sweep.declared) != (present, declared):
            if keys := [trial.key for trial in trials[name]]:
                data = {"fingerprint": before.fingerprint, "traces": before.traces}
                replaced.append(Replacement(contestant=name, keys=keys, space=spaces[name], **data))
            spaces[name] = present
    same = {name for name in spaces if spaces[name] == before.sweep.contestants[name]}
    earlier = [
        {k: v for k, v in each.items() if k in same} for each in before.sweep.earlier_contestants
    ]
    note = [f"{_named(outdated)} trained again after a change to {cause}"] if outdated else []
    changes: dict[str, Any] = {
        "sweep": before.sweep.model_copy(
            update={"contestants": spaces, "earlier_contestants": earlier, "declared": declared}
        ),
        "replaced": replaced,
        "extensions": [*before.extensions, *note],
    }
    if _has_same_data(before, header):
        changes["traces"] = before.traces | header.traces
    else:
        changes["digests"] = {}
    return stored.under(header.model_copy(update=changes))


def _mended_metrics(stored: Snapshot, sweep: Sweep) -> dict[str, Declaration]:
    """A metric may be declared anew until it is measured, and its pattern until that is used."""
    measured = list(filter(_has_measured, stored.trials))
    declared = dict(stored.header.sweep.declared)
    for name, old in stored.header.sweep.declared.items():
        new = sweep.declared.get(name)
        if not any(name in trial.metrics for trial in measured):
            del declared[name]
        elif new and not any(name in t.environment.get(PRINTED, "").split(", ") for t in measured):
            declared[name] = old.model_copy(update={"pattern": new.pattern})
    return sweep.declared | declared


def _edits(header: Header, space: Space, trials: list[Trial], now: Definitions) -> set[str]:
    # Those that measured something all ran the same code, so one stands for the rest.
    witness = max(trials, key=_has_measured, default=None)
    edits: set[str] = set()
    for reference in space.user_code & now.keys():
        if witness and (code := header.code_of(witness, reference)):
            edits |= differences(code.definitions[reference], now[reference])
    return edits


def _has_measured(trial: Trial) -> bool:
    return trial.state != "failed" and (trial.is_over or trial.checkpoint is not None)


def _undone(
    stored: Snapshot, header: Header, name: str, space: Space, now: Definitions
) -> Replacement | None:
    """Earlier trials that count again, as their code is back."""
    for each in reversed(header.replaced):
        if (each.contestant, each.space) == (name, space) and _has_same_data(each, header):
            trials = [trial for trial in stored.replaced if trial.key in each.keys]
            if any(map(_has_measured, trials)) and not _edits(header, space, trials, now):
                return each
    return None


def _has_same_data(before: Header | Replacement, after: Header) -> bool:
    return before.fingerprint == after.fingerprint and not _changed_traces(before, after)


def _changed_traces(before: Header | Replacement, after: Header) -> list[str]:
    return [m for m, trace in after.traces.items() if before.traces.get(m, trace) != trace]


def _cause_of_change(before: Header, after: Header, on_edit: OnEdit) -> str:
    """What changed them. Raises unless that is the user's code, and all may be trained again."""
    name, references = before.sweep.name, sorted(references_in(before.sweep.data_blocks))
    if not references:
        raise InputError(
            f"data: the files differ from those that {name!r} began with, so new trials would not "
            "be comparable. Restore them, or start a new sweep with `--set name=NEW`."
        )
    moved = {after.traces[metric].partition("=")[0] for metric in _changed_traces(before, after)}
    cause = f"the outputs of {wording.listed(sorted(moved - {''}) or references, 'or')}"
    if on_edit != "retrain":
        raise InputError(
            f"data: {cause} differ from those that {name!r} began with, so new trials would not be "
            f"comparable. {_WAYS_OUT.format('every arm')}"
        )
    return cause


def _with_new_model(stored: Space, present: Space) -> Space:
    """An edited model may have other keywords and defaults. How it is trained stays as it was."""
    if not stored.is_users_own or stored.target != present.target:
        return stored

    def mixed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in old.items() if key.startswith("training.")}
        return {key: value for key, value in new.items() if not key.startswith("training.")} | kept

    fixed, searched = mixed(stored.fixed, present.fixed), mixed(stored.searched, present.searched)
    return present.model_copy(update={"fixed": fixed, "searched": searched})


def _named(contestants: list[str]) -> str:
    return wording.listed(
        contestants if len(contestants) < 4 else dict.fromkeys(map(arm_of, contestants))
    )
