"""What `check` and `run` say of a search: what holds it back, and which of its parts are idle.

An idle part is not refused, since the sweep is sound without it.
"""

from collections.abc import Iterator

from sweeper.spec.samplers import GRACE_CONFIGS, SAMPLERS, blind_configs, default_parallel
from sweeper.spec.sweep import Sweep
from sweeper.text import wording


def search_notes(sweep: Sweep) -> list[str]:
    most = max(map(sweep.budget, sweep.contestants))
    return [*_of_parallel(sweep, most), *_of_pruner(sweep, most)]


def _of_parallel(sweep: Sweep, most: int) -> Iterator[str]:
    search = sweep.search
    at_once = (search.parallel or most * search.repeats) // search.repeats
    useful = default_parallel(search.sampler, search.trials) or most
    informed = most - blind_configs(search.trials)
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
    elif brief := [
        name
        for name, space in sweep.contestants.items()
        if not space.trainer.reports_midway(sweep, space)
    ]:
        yield (
            f"The {pruner} pruner will stop no trial of {wording.listed(brief)}, since a trial of "
            "one epoch is scored only at its end. Set training.eval_every to a part of an "
            "epoch's steps, or write `pruner: none`."
        )
