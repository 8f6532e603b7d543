"""Whether a sweep's new trials would be comparable with those that it has."""

from collections.abc import Callable
from pathlib import Path

from sweeper.errors import InputError, UnbuildableError
from sweeper.record.selection import candidates
from sweeper.record.trials import Trial
from sweeper.record.workspace import Workspace, read_stored
from sweeper.spec.configs import Configs
from sweeper.spec.document import Written
from sweeper.spec.inheritance import resolve_again
from sweeper.spec.rerun import check_continues
from sweeper.spec.resolve import resolve
from sweeper.spec.sweep import Sweep, check_name
from sweeper.spec.weight_files import check_unchanged

_CONFIGS_REBUILT = 20


def resolve_in(home: Path, written: Written, notify: Callable[[str], None]) -> Sweep:
    """What the spec means in a workspace, which may already hold its sweep."""
    stored = (
        read_stored(home, check_name(written.spec.get("name"), "name"))
        if "name" in written.spec
        else None
    )
    if stored is None or not stored.trials:
        return resolve(written.spec)
    return resolve_again(written, stored.header.sweep, stored.header.written, notify)


def check_resumable(workspace: Workspace, sweep: Sweep) -> None:
    check_continues(workspace.header.sweep, sweep)
    check_unchanged(workspace.header.sweep, sweep.weight_files)
    configs = [config.first for config in candidates(workspace.trials.values())]
    largest = max(configs, key=lambda trial: trial.metrics["cost/params"])
    if (size := largest.metrics["cost/params"]) > (sweep.search.max_params or size):
        raise InputError(
            f"search.max_params: {largest.key} already has {size:,} parameters. Start a new sweep "
            "with `--set name=NEW`, or query this one with `sweeper best --max-params`."
        )
    for name, arm in sweep.arms.items():
        if arm.is_users_own:
            _check_same_shape(sweep, name, [trial for trial in configs if trial.arm == name])


def _check_same_shape(sweep: Sweep, arm: str, trials: list[Trial]) -> None:
    configs = Configs(sweep, arm)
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
                f"arms.{arm}.model: {sweep.arms[arm].model} is not the network that {trial.key} "
                f"trained ({changes[0]}). Undo the edit, or start a new sweep with "
                "`--set name=NEW`."
            )
