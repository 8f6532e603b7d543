"""What `check` and `run` say of a spec: what holds its search back, and which settings are idle.

An idle setting is not refused, since the sweep is sound without it. But none passes in silence.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from sweeper.errors import UnbuildableError
from sweeper.spec.configs import Configs
from sweeper.spec.contrasts import asked
from sweeper.spec.document import Written, mentions, parse_assignment
from sweeper.spec.metrics import SECONDS
from sweeper.spec.search import GRACE_CONFIGS, SAMPLERS, Search, default_parallel
from sweeper.spec.space import Choice, Point, Range, Space
from sweeper.spec.sweep import Sweep
from sweeper.text import wording


def search_notes(sweep: Sweep) -> list[str]:
    most = max(map(sweep.budget, sweep.contestants))
    return [*_of_parallel(sweep, most), *_of_pruner(sweep, most), *_of_capture(sweep)]


def _of_parallel(sweep: Sweep, most: int) -> Iterator[str]:
    search = sweep.search
    at_once = (search.parallel or most * search.repeats) // search.repeats
    useful = default_parallel(search.sampler, search.trials) or most
    informed = most - SAMPLERS[search.sampler].blind(search.trials)
    learns = SAMPLERS[search.sampler].learns and informed > 0
    if learns and at_once > max(useful, informed):
        yield (
            f"Given {informed + 1} free slots for an arm, {search.sampler} has to choose every "
            f"config before it can learn from any. To avoid that, set search.parallel to "
            f"{useful * search.repeats}."
        )
    elif at_once < most:
        reason = f", so that {search.sampler} can learn from those that end" if learns else ""
        yield (
            f"Each search runs at most {wording.counted(search.parallel or 0, 'trial')} at a "
            f"time{reason}. To change that, set search.parallel."
        )


def _of_pruner(sweep: Sweep, most: int) -> Iterator[str]:
    pruner = sweep.search.pruner
    if pruner == "none" or most == 1:
        return
    if most <= GRACE_CONFIGS:
        yield (
            f"The {pruner} pruner will stop no trial, since an arm's first {GRACE_CONFIGS} "
            "configs always train to the end."
        )
        return
    unprunable = defaultdict(list)
    for name, space in sweep.contestants.items():
        if reason := space.trainer.why_unprunable(sweep, space):
            unprunable[reason].append(name)
    for reason, names in unprunable.items():
        yield f"The {pruner} pruner will stop no trial of {wording.listed(names)}, since {reason}"


def _of_capture(sweep: Sweep) -> Iterator[str]:
    """It is off by default here, but a spec that Sweeper wrote out states every option."""
    is_timed = sweep.search.training_time or SECONDS in sweep.objectives
    spaces = sweep.contestants.values()
    if is_timed and len(spaces) > 1 and any(s.fixed.get("training.capture") for s in spaces):
        yield (
            "Time counts in this sweep, and on a GPU training.capture speeds up only the models "
            "that can be captured. Set it to false, unless they all can."
        )


_POINTS_TRIED = 40


def idle_settings(written: Written, sweep: Sweep) -> list[str]:
    found = [*_of_search(sweep), *_overridden(written)]
    for name in sweep.arm_names:
        found += _of_arm(written.spec, sweep, name)
    return found


def _of_search(sweep: Sweep) -> Iterator[str]:
    search = sweep.search
    reasons = {
        "trials": search.runs_in_full and f"the {search.sampler} sampler tries every config",
        "training_time": max(map(sweep.budget, sweep.contestants)) == 1
        and "each search has only one config",
        "design": all(len(o) < 2 for o in sweep.varied.values()) and "no arm varies two options",
        "margin": not asked(sweep) and "there is only one contestant",
        "prune_after": search.pruner == "none" and "there is no pruner",
        "learn_from": not SAMPLERS[search.sampler].learns and "the sampler does not learn",
        "max_confirm": search.margin is None and "there is no `search.margin`",
        "max_searches": not search.margin and search.max_searches > 1 and "there is no margin",
    }
    for key, reason in reasons.items():
        if reason and getattr(search, key) != Search.model_fields[key].default:
            yield f"search.{key} has no effect, since {reason}."


def _overridden(written: Written) -> Iterator[str]:
    """An arm's own training option wins over the sweep's."""
    arms = written.spec["arms"]
    typed = [parse_assignment(override, "--set")[0] for override in written.overrides]
    for key, value in _leaves("training", written.spec.get("training")):
        others = [
            name
            for name, body in arms.items()
            if mentions(body, key) and dict(_leaves("training", body["training"])).get(key) != value
        ]
        was_typed = any(f"{key}.".startswith(f"{t}.") or t.startswith(f"{key}.") for t in typed)
        if len(others) == len(arms):
            yield f"{key} has no effect, since every arm has its own value. Change it in the arms."
        elif others and was_typed:
            yield (
                f"--set {key} has no effect on {wording.listed(others)}, where the arm has its own "
                f"value. Add `--set arms.{others[0]}.{key}=...`."
            )


def _leaves(key: str, written: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(written, dict) and key in ("training", "training.augment"):
        for name, value in written.items():
            yield from _leaves(f"{key}.{name}", value)
    elif written is not None:
        yield key, written


def _of_arm(spec: dict[str, Any], sweep: Sweep, name: str) -> Iterator[str]:
    """An option is idle if no other value of it makes another config, wherever in the space."""
    space, body = sweep.arm(name), spec["arms"].get(name)
    defaults = space.trainer.defaults(space)
    axes = dict(space.searched)
    for key, value in space.fixed.items():
        is_given = mentions(body, key) or (key.startswith("training.") and mentions(spec, key))
        if is_given and defaults.get(key, value) != value:
            axes[key] = Choice(values=[value, defaults[key]])
    points = list(islice(_sample(sweep, name, space), _POINTS_TRIED))
    fixed = {key: value for key, value in space.fixed.items() if key not in axes}
    configs = _configs(sweep, name, space.model_copy(update={"fixed": fixed}))
    for key in (key for key in axes if key not in space.trainer.inert_options):
        if not any(_matters(configs, space.fixed | point, key, axes[key]) for point in points):
            yield (
                f"arms.{name}.{key} has no effect beside the arm's other options: "
                f"{wording.listed(map(wording.option_value, _values(axes[key])))} make the same "
                "model and training."
            )


def _sample(sweep: Sweep, name: str, space: Space) -> Iterator[Point]:
    drawn = sweep.search.model_copy(update={"sampler": "random"})
    return _configs(sweep.model_copy(update={"search": drawn}), name, space).points()


def _configs(sweep: Sweep, name: str, space: Space) -> Configs:
    return Configs(sweep.model_copy(update={"contestants": {name: space}}), name)


def _matters(configs: Configs, point: Point, key: str, axis: Choice | Range) -> bool:
    try:
        return len({configs.identify(point | {key: value}) for value in _values(axis)}) > 1
    except UnbuildableError:
        return True


def _values(axis: Choice | Range) -> list[Any]:
    return axis.values if isinstance(axis, Choice) else [axis.min, axis.max]
