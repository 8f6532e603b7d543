"""Whether a sweep's new trials would be comparable with those that it has."""

from collections.abc import Callable
from pathlib import Path

from sweeper.errors import InputError, UnbuildableError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.record.workspace import read_stored
from sweeper.runtime.edits import OnEdit, after_edits
from sweeper.spec.configs import Configs
from sweeper.spec.document import Written
from sweeper.spec.idle_settings import idle_settings
from sweeper.spec.inheritance import resolve_again
from sweeper.spec.rerun import check_continues, covers
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Space, arm_of
from sweeper.spec.sweep import Sweep, check_name
from sweeper.user_code.provenance import import_afresh
from sweeper.user_code.references import references_in
from sweeper.vision.spec.weight_files import check_unchanged
from sweeper.vision.training.rehearsal import refuse_spoilt_arms

_CONFIGS_REBUILT = 20


def resolve_in(
    home: Path, written: Written, notify: Callable[[str], None], on_edit: OnEdit = "refuse"
) -> Sweep:
    """What the spec means in a workspace, which may already hold its sweep."""
    name = written.spec.get("name")
    stored = None if name is None else read_stored(home, check_name(name, "name"))
    import_afresh(references_in(written.spec))
    if stored is None or not stored.has_begun:
        sweep = resolve(written.spec)
    else:
        if stored.header.code:  # An edited model does not inherit its old defaults.
            stored = after_edits(stored, resolve(written.spec), on_edit)
        sweep = resolve_again(written, stored.header.sweep, stored.header.written, notify)
        if sweep.fast_kernels != stored.header.sweep.fast_kernels:
            state = "off" if sweep.fast_kernels else "on"
            notify(f"{sweep.name!r} keeps the fast kernels {state}, as it began.")
    refuse_spoilt_arms(sweep, begun={arm_of(t.contestant) for t in stored.trials} if stored else ())
    for setting in idle_settings(written, sweep):
        notify(f"Warning: {setting}")
    return sweep


def check_resumable(stored: Snapshot, sweep: Sweep, on_edit: OnEdit = "refuse") -> None:
    stored = after_edits(stored, sweep, on_edit)
    check_continues(stored.header.sweep, sweep)
    check_unchanged(stored.header.sweep, sweep.weight_files)
    configs = [config.first for config in stored.candidates]
    largest = max(configs, key=lambda trial: trial.metrics["cost/params"], default=None)
    if largest and (size := largest.metrics["cost/params"]) > (sweep.search.max_params or size):
        raise InputError(
            f"search.max_params: {largest.key} already has {size:,} parameters. Start a new sweep "
            "with `--set name=NEW`, or query this one with `sweeper best --max-params`."
        )
    for name in stored.sweep.contestants:
        own = [trial for trial in configs if trial.contestant == name]
        tried = sum(trial.search == 0 for trial in own)
        _check_budget_left(stored.sweep.contestants[name], sweep, name, tried)
        if sweep.contestants[name].is_users_own:
            # A trial that failed measured nothing, so its model may be mended.
            _check_same_shape(sweep, name, [trial for trial in own if trial.state != "failed"])


def _check_budget_left(before: Space, sweep: Sweep, name: str, tried: int) -> None:
    """A wider space that no trial looks into would pass for one that was searched."""
    after = sweep.contestants[name]
    is_wider = any(not covers(before.axis(key), axis) for key, axis in after.searched.items())
    has_more = is_wider or any(point not in before.first_points for point in after.first_points)
    if has_more and sweep.budget(name) <= tried < after.size:
        raise InputError(
            f"search.trials: {name} has new values to try, but has had all its {tried} configs. "
            "Raise search.trials as well."
        )


def _check_same_shape(sweep: Sweep, contestant: str, trials: list[Trial]) -> None:
    configs = Configs(sweep, contestant)
    for trial in trials[:_CONFIGS_REBUILT]:
        try:
            costs = configs.costs(trial.point)
            changes = [
                f"{name} {trial.metrics[name]:,} -> {now:,}"
                for name, now in costs.items()
                if now != trial.metrics[name]
            ]
        except UnbuildableError as error:
            changes = [str(error)]
        if changes:
            raise InputError(
                f"arms.{contestant}.model: {sweep.contestants[contestant].model} is not the "
                f"network that {trial.key} trained ({changes[0]}). Undo the edit, or start a new "
                "sweep with `--set name=NEW`."
            )
