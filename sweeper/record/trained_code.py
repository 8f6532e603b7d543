"""Finding the code that a stored model was trained with: today's files, or else the kept copy."""

from collections.abc import Iterable

from sweeper.errors import InputError
from sweeper.record.code import Code, code_path, describe_definitions, differences, rewritten
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.sweep import Sweep
from sweeper.user_code.importing import SESSION, import_reference
from sweeper.user_code.provenance import PresentCode
from sweeper.user_code.reach import CONTENTS
from sweeper.user_code.references import check_trusted
from sweeper.user_code.stored_modules import kept_reference


def as_it_trained(
    snapshot: Snapshot, trials: Iterable[Trial], trust_code: bool, despite_edits: bool = True
) -> Sweep:
    """The sweep, with each of these trials' models under a name that leads to its own code."""
    sweep, by_contestant = snapshot.sweep, {trial.contestant: trial for trial in trials}
    check_trusted((sweep.contestants[name].target for name in by_contestant), trust_code)
    spaces = dict(sweep.contestants)
    for name, trial in by_contestant.items():
        if code := snapshot.header.code_of(trial, spaces[name].target):
            target = _reference(snapshot, spaces[name].target, code, trial, despite_edits)
            spaces[name] = spaces[name].model_copy(update={"target": target})
    return sweep.model_copy(update={"contestants": spaces})


def _reference(
    snapshot: Snapshot, reference: str, code: Code, trial: Trial, despite_edits: bool
) -> str:
    if is_sessions := reference.startswith(f"{SESSION}:"):
        import_reference(reference)  # for its error
    present = PresentCode([reference])
    before, now = code.definitions[reference], present.definitions[reference]
    edits = differences(before, now) | {f"{file}:" for file in present.stale}
    if not edits:
        return reference
    changed = f"{describe_definitions(edits)} changed after {trial.key} trained"
    if is_sessions:
        raise InputError(
            f"{changed}, so its weights would go into another model. Undo the edit. The code as it "
            f"trained is in sweeps/{snapshot.sweep.name}/{code_path(code.id)} of the workspace."
        )
    if settings := [key for key in rewritten(before, now) if key.endswith(f":{CONTENTS}")]:
        raise InputError(
            f"{describe_definitions(settings)}, which {reference} reads, changed after "
            f"{trial.key} trained. Only Python files are kept with a sweep, so restore that one."
        )
    if now and not despite_edits:
        raise InputError(
            f"{changed}. To use the model as it was trained, from the code that the sweep kept, "
            "add `--as-trained` (as_trained=True). To use today's code, first run the sweep with "
            "`--retrain-changed`."
        )
    return kept_reference(reference, snapshot.sources(code, [reference]))
