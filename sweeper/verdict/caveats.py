"""What must be read with a verdict: how it was reached, and what could still change it."""

from collections.abc import Iterator

from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.metrics import in_split, is_scored
from sweeper.spec.samplers import SAMPLERS
from sweeper.stats.spread import NO_SPREAD
from sweeper.text import wording
from sweeper.verdict.conditions import Where
from sweeper.verdict.judge import Judge
from sweeper.vision.metrics import is_accuracy, set_of
from sweeper.vision.problem import problem_of

_LEARNING = {name for name, sampler in SAMPLERS.items() if sampler.learns}


def cautions(judge: Judge, where: Where | None) -> Iterator[str]:
    header = judge.snapshot.header
    if header.state != "finished":
        yield f"The sweep is not finished ({header.state}), so its winners may change."
    if count := len(header.extensions):
        times = {1: "once", 2: "twice"}.get(count, f"{count} times")
        yield (
            f"The contest was extended {times} after it began ({'; '.join(header.extensions)}). "
            "No interval allows for that, so report it or, if test scores prompted it, run the "
            "final spec again under a new name and `search.seed`."
        )
    unconfirmed = any(not s.seeds for each in judge.evidence.values() for s in each.searches)
    if where and unconfirmed:
        yield (
            "Only an arm's overall winner is confirmed. To measure the best config with "
            f"{wording.settings(where)}, vary that option in a new sweep."
        )


def notes(judge: Judge) -> Iterator[str]:
    sweep, metric = judge.sweep, judge.metric
    rules = [judge.snapshot.rules(name) for name in sweep.contestants]
    for objective in dict.fromkeys(each.objective for each in rules):
        yield _how_chosen(sweep.label(objective), objective)
    if checkpoints := [name for name, each in judge.evidence.items() if each.is_checkpoint]:
        yield (
            f"Nothing was trained in {wording.listed(checkpoints)}: the figures there are those "
            "of one checkpoint, so they have no interval over seeds."
        )
        if len(checkpoints) == len(sweep.contestants):
            return
    if any(each.picked_from > 1 for each in judge.evidence.values()):
        yield (
            "Figures are from the same repeats that picked each winner, so they lean high, and an "
            "interval is widened for all the configs that could have won. Set search.confirm to "
            "measure on fresh seeds, which gives narrower intervals."
        )
    elif all(each.search.confirm for each in rules):
        yield "The figures come from fresh seeds, which were trained after the winners were chosen."
    else:
        yield "Figures are from the repeats of each arm's only config."
    if sweep.varied and rival_pairs(sweep):
        yield (
            "Arms are compared at each value of a varied option that both have, and otherwise at "
            "the option's first value."
        )
    in_turn = (each for each in rules if each.search.design == "one_at_a_time")
    if any(len(options) > 1 for each in in_turn for options in each.varied.values()):
        yield (
            "Each effect is measured with the other varied options at their first values. Whether "
            "it holds at their other values was not tested; `search.design: full` would tell."
        )
    if judge.margin:
        yield (
            f"The spread of the first trials on {judge.snapshot.margin_metric} decided how many "
            "seeds and searches there were in all (Stein's two stages)."
        )
    if set_of(metric) in problem_of(sweep).zero_shot_sets:
        yield "Zero-shot: the models were trained on single objects and are scored on pairs."
    yield from _what_intervals_cover(judge)
    if is_accuracy(metric) and any(map(judge.can_measure, rival_pairs(sweep))):
        yield (
            "The interval over images is a paired bootstrap over source objects, with the trained "
            "models held fixed. It shows what other test images might give, and plays no part in "
            "the verdict."
        )


def _what_intervals_cover(judge: Judge) -> Iterator[str]:
    count, metric = judge.comparisons, judge.metric
    lucky = [name for name, each in judge.measured.items() if each.luck != NO_SPREAD]
    covered = (
        "Intervals cover the seeds and the luck of the search"
        if lucky
        else "Intervals cover the seeds. No config was left untried, so the search adds no luck"
    )
    corrected = f" Differences are corrected for {count:,} comparisons (Holm)." if count > 1 else ""
    yield (
        f"{covered}.{corrected} They hold for these spaces, this budget and this training set, and "
        "are cut off at what is possible."
    )
    single = [name for name in lucky if judge.measured[name].searches == 1]
    if samplers := {judge.snapshot.rules(name).search.sampler for name in single} & _LEARNING:
        yield (
            f"One search by {wording.listed(sorted(samplers), 'or')} shows little of its own luck, "
            "so these intervals are cautious. Raise search.searches to narrow them."
        )
    searched = {m for t in judge.snapshot.trials if t.stage == "search" for m in t.metrics}
    if single and is_accuracy(metric) and not searched & {metric, in_split(metric, "val")}:
        yield (
            f"The search never saw {set_of(metric)}, so its luck there is estimated from that on "
            "the objective. Raise search.searches to measure it."
        )


def _how_chosen(label: str, objective: str) -> str:
    rule = f"Winners were chosen by {label}"
    if set_of(objective) == "clean":
        return f"{rule}: on clean validation data, without a look at any shift."
    if is_scored(objective):
        return f"{rule}: on shifted validation data, so the search has seen that kind of shift."
    return f"{rule}, without regard to accuracy."
