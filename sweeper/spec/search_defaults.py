"""The settings of a search that depend on the rest of the spec."""

from collections.abc import Collection
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.samplers import SAMPLERS, default_parallel
from sweeper.spec.search_options import Search
from sweeper.spec.space import Space
from sweeper.spec.sweep import COSTS

# One search by a sampler that learns shows little of its own luck, so its intervals are wide.
_WITH_RIVALS = {"sampler": "qmc"}
# Contestants try the same points to the end, so that luck in tuning isn't taken for an effect.
_WHEN_VARYING = {"pruner": "none"}
# Near its peak, at 30% of training, the rates that will win are often behind.
_PRUNE_ONE_CYCLE_AFTER = 0.5
# A proposal takes time in proportion to the configs considered, or more.
_LEARN_FROM = 500


def settle_search(
    search: Search, objectives: list[str], arms: Collection[Space], varies: bool
) -> Search:
    """Fill in the defaults that follow other settings, and refuse settings that clash."""
    written = search.model_fields_set.copy()

    def by_default(**values: Any) -> Search:
        return search.model_copy(update={k: v for k, v in values.items() if k not in written})

    if varies or len(arms) > 1:
        search = by_default(**_WITH_RIVALS)
    if varies:
        search = by_default(**_WHEN_VARYING)
    elif search.runs_in_full and search.margin is None and search.searches == 1:
        search = by_default(confirm=0)
    if search.searches > 1 and not search.confirm:
        raise InputError(
            "search.confirm: several searches are compared by their winners' fresh seeds. "
            "Set it to 1 or more."
        )
    if obstacle := _obstacle_to_pruning(search, objectives):
        search = by_default(pruner="none")
        if search.pruner != "none":
            raise InputError(f"search.pruner: can't prune with {obstacle}. Write `pruner: none`.")
    schedules = filter(None, (space.axis("training.schedule") for space in arms))
    if search.pruner != "none" and any(axis.holds("one_cycle") for axis in schedules):
        search = by_default(prune_after=_PRUNE_ONE_CYCLE_AFTER)
    configs_at_once = default_parallel(search.sampler, search.trials)
    search = by_default(parallel=configs_at_once and configs_at_once * search.repeats)
    if SAMPLERS[search.sampler].learns and search.trials > _LEARN_FROM:
        search = by_default(learn_from=_LEARN_FROM)
    _check_margin(search)
    if search.start_from and search.runs_in_full:
        raise InputError(
            f"search.start_from: the {search.sampler} sampler tries every config in any case. "
            "Remove it, or choose another sampler."
        )
    return search


def _obstacle_to_pruning(search: Search, objectives: list[str]) -> str | None:
    obstacles = {
        f"the {search.sampler} sampler": search.runs_in_full,
        "several objectives": len(objectives) > 1,
        "a cost as the objective": objectives[0] in COSTS,
        "repeats above 1": search.repeats > 1,
    }
    return next((what for what, applies in obstacles.items() if applies), None)


def _check_margin(search: Search) -> None:
    if search.margin is None:
        return
    if search.confirm < 3:
        raise InputError(
            "search.confirm: a margin needs 3 or more, since the spread of these first seeds "
            "decides how many more to train."
        )
    if search.max_confirm < search.confirm:
        raise InputError(
            f"search.max_confirm: {search.max_confirm} is below search.confirm "
            f"({search.confirm}). Raise it."
        )
