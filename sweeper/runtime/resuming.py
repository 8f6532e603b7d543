"""What a spec means in a workspace, and whether its new trials would be comparable with the old."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path
from typing import Any

from sweeper.errors import InputError, UnbuildableError
from sweeper.record.compute import charged
from sweeper.record.selection import Candidate
from sweeper.record.snapshot import FINGERPRINT, Snapshot
from sweeper.record.trials import Trial
from sweeper.record.workspace import read_stored
from sweeper.runtime.edits import OnEdit, after_edits
from sweeper.spec.configs import Configs
from sweeper.spec.document import Written
from sweeper.spec.inheritance import resolve_again
from sweeper.spec.metrics import PARAMS
from sweeper.spec.notes import idle_settings
from sweeper.spec.rerun import check_continues, covers
from sweeper.spec.resolve import resolve
from sweeper.spec.settings import for_setting, naming, said_once
from sweeper.spec.space import Space, arm_of
from sweeper.spec.sweep import Sweep, check_name
from sweeper.text import wording
from sweeper.trainer import Inputs, Rehearsal
from sweeper.user_code.provenance import import_afresh
from sweeper.user_code.references import references_in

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
    for setting in idle_settings(written, sweep):
        notify(f"Warning: {setting}")
    return sweep


def rehearse(home: Path, sweep: Sweep, thorough: bool) -> Rehearsal:
    stored = read_stored(home, sweep.name)
    begun = {arm_of(trial.contestant) for trial in stored.trials} if stored else set()
    # Settings with the same facts ask the same of a model.
    distinct = {repr(within.facts): within for within in sweep.by_setting().values()}.values()
    found = [t.rehearse(within, begun, thorough) for within in distinct for t in sweep.trainers]
    notes = dict.fromkeys(note for each in found for note in each.notes)
    return Rehearsal([*notes], [*dict.fromkeys(text for each in found for text in each.warnings)])


def preflight(
    written: Written,
    home: Path,
    data_folder: Path | None,
    notify: Callable[[str], None],
    on_edit: OnEdit = "refuse",
) -> tuple[Sweep, Rehearsal]:
    """Raises whatever `run` would before it starts Ray, without storing or downloading."""
    sweep = resolve_in(home, written, notify, on_edit)
    stored = read_stored(home, sweep.name)
    stored = stored if stored and stored.has_begun else None
    if stored:
        check_resumable(stored, sweep, notify, on_edit)
    versions = sweep.by_setting().values()
    if all(each.can_load(within, data_folder) for within in versions for each in sweep.trainers):
        inputs = load_inputs(sweep, stored, data_folder)
        if stored:
            after_edits(
                stored, sweep, on_edit, fingerprint=inputs.fingerprint, traces=inputs.traces
            )
    return sweep, rehearse(home, sweep, thorough=True)


def load_inputs(sweep: Sweep, stored: Snapshot | None, folder: Path | None) -> Inputs:
    if sweep.settings:
        return _load_settings(sweep, stored.by_setting if stored else {}, folder)
    loaded = (trainer.load(sweep, stored, folder) for trainer in sweep.trainers)
    return next(filter(None, loaded), Inputs())


def _load_settings(sweep: Sweep, stored: dict[str, Snapshot], folder: Path | None) -> Inputs:
    """Each has a fingerprint of its own, so that a later run may add another."""
    found: dict[str, Inputs] = {}

    def one_at_a_time() -> Iterator[tuple[str, Any]]:
        for name, within in sweep.by_setting().items():
            with naming(name):
                inputs = load_inputs(within, stored.get(name), folder)
            found[name] = replace(inputs, data=None)
            yield name, inputs.data
            del inputs  # before the next is loaded

    data = sweep.trainers[0].by_setting(one_at_a_time())
    digests, traces, sizes = dict[str, str](), dict[str, str](), dict[str, int]()
    for name, inputs in found.items():
        digests |= for_setting(name, inputs.digests)
        sizes |= for_setting(name, inputs.sizes)
        traces |= for_setting(name, inputs.traces | {FINGERPRINT: f"={inputs.fingerprint}"})
    warnings = [*said_once({name: inputs.warnings for name, inputs in found.items()}).values()]
    for (one, its), (other, others) in combinations(found.items(), 2):
        if its.digests and (its.digests, its.traces) == (others.digests, others.traces):
            warnings.append(
                f"{one} and {other} have the very same data, so the average counts it twice. A "
                "size may be more than there is."
            )
            break
    return Inputs(data, "", digests, traces, list(dict.fromkeys(warnings)), sizes)


def check_resumable(
    stored: Snapshot, sweep: Sweep, notify: Callable[[str], None], on_edit: OnEdit = "refuse"
) -> None:
    stored = after_edits(stored, sweep, on_edit)
    check_continues(stored.header.sweep, sweep)
    for note in (note for each in sweep.trainers for note in each.check_resumable(stored, sweep)):
        notify(note)
    configs = [config.first for config in stored.candidates]
    largest = max(configs, key=lambda trial: trial.metrics.get(PARAMS, 0), default=None)
    if largest and (size := largest.metrics.get(PARAMS, 0)) > (sweep.search.max_params or size):
        raise InputError(
            f"search.max_params: {largest.key} already has {size:,} parameters. Start a new sweep "
            "with `--set name=NEW`, or query this one with `sweeper best --max-params`."
        )
    for setting, name in product(stored.by_setting, stored.sweep.contestants):
        own = [trial for trial in configs if (trial.setting, trial.contestant) == (setting, name)]
        first_search = (name, setting, 0)
        tried = [
            config
            for config in stored.candidates
            if (config.first.contestant, config.first.setting, config.first.search) == first_search
        ]
        _check_budget_left(stored.sweep.contestants[name], sweep, name, tried)
        if sweep.contestants[name].is_users_own:
            # A trial that failed measured nothing, so its model may be mended.
            measured = [trial for trial in own if trial.state != "failed"]
            _check_same_shape(sweep.within(setting), name, measured)


def _check_budget_left(before: Space, sweep: Sweep, name: str, tried: list[Candidate]) -> None:
    """A wider space that no trial looks into would pass for one that was searched."""
    after = sweep.contestants[name]
    is_wider = any(not covers(before.axis(key), axis) for key, axis in after.searched.items())
    has_more = is_wider or any(point not in before.first_points for point in after.first_points)
    if not has_more or len(tried) >= after.size:
        return
    if sweep.budget(name) <= len(tried):
        key, spent = "search.trials", f"{len(tried)} configs"
    elif (allowed := sweep.search.training_time) and allowed <= charged(tried):
        key, spent = "search.training_time", f"time ({wording.duration(charged(tried))})"
    else:
        return
    raise InputError(
        f"{key}: {name} has new values to try, but has had all its {spent}. Raise {key} as well."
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
                f"arms.{contestant}.model: {sweep.contestants[contestant].target} is not the "
                f"network that {trial.key} trained ({changes[0]}). Undo the edit, or start a new "
                "sweep with `--set name=NEW`. If you made no edit, its size is now counted "
                "differently, so it needs a new sweep."
            )
