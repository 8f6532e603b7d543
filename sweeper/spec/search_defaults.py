"""The settings of a search that depend on the rest of the spec."""

from typing import Any

from sweeper.errors import InputError
from sweeper.spec.metrics import split_of
from sweeper.spec.samplers import SAMPLERS, default_parallel
from sweeper.spec.search_options import Search
from sweeper.spec.sweep import Sweep

# One search by a sampler that learns shows little of its own luck, so its intervals are wide.
_WITH_RIVALS = {"sampler": "qmc"}
# Contestants try the same points to the end, so that luck in tuning isn't taken for an effect.
_WHEN_VARYING = {"pruner": "none"}
# A proposal takes time in proportion to the configs considered, or more.
_LEARN_FROM = 500
_MAX_MARGIN = 0.2


def settle_search(sweep: Sweep) -> Search:
    """Fill in the defaults that follow other settings, and refuse settings that clash."""
    search, varies = sweep.search, bool(sweep.varied)
    written = search.model_fields_set.copy()

    def by_default(**values: Any) -> Search:
        return search.model_copy(update={k: v for k, v in values.items() if k not in written})

    if varies or len(sweep.contestants) > 1:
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
    if obstacle := _obstacle_to_pruning(search, sweep):
        search = by_default(pruner="none")
        if search.pruner != "none":
            raise InputError(f"search.pruner: can't prune with {obstacle}. Write `pruner: none`.")
    for trainer in sweep.trainers if search.pruner != "none" else ():
        search = by_default(**trainer.pruning_defaults(sweep))
    configs_at_once = default_parallel(search.sampler, search.trials)
    search = by_default(parallel=configs_at_once and configs_at_once * search.repeats)
    if SAMPLERS[search.sampler].learns and search.trials > _LEARN_FROM:
        search = by_default(learn_from=_LEARN_FROM)
    _check_margin(search, sweep)
    if search.start_from and search.runs_in_full:
        raise InputError(
            f"search.start_from: the {search.sampler} sampler tries every config in any case. "
            "Remove it, or choose another sampler."
        )
    return search


def _obstacle_to_pruning(search: Search, sweep: Sweep) -> str | None:
    obstacles = {
        f"the {search.sampler} sampler": search.runs_in_full,
        "several objectives": len(sweep.objectives) > 1,
        "a cost as the objective": split_of(sweep.objective) == "cost",
        "repeats above 1": search.repeats > 1,
    }
    return next((what for what, applies in obstacles.items() if applies), None)


def _check_margin(search: Search, sweep: Sweep) -> None:
    if search.margin is None:
        return
    if sweep.score.is_share and search.margin > _MAX_MARGIN:
        raise InputError(
            f"search.margin: {sweep.score} runs from 0 to 1 here, so write "
            f"{search.margin / 100:g} for {search.margin:g} points."
        )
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
