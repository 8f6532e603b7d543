"""The verdict in words, and the notes on how it was reached."""

import math
from collections.abc import Iterable, Iterator, Mapping

from sweeper.record.evidence import left_out
from sweeper.spec.contrasts import Effect, Weights, rival_pairs
from sweeper.spec.metrics import Metric, in_split
from sweeper.spec.search import SAMPLERS
from sweeper.spec.settings import FOLD, HOLD_OUT, describe_settings, values_by_column
from sweeper.stats.spread import NO_SPREAD
from sweeper.text import wording
from sweeper.verdict.intervals import Interval
from sweeper.verdict.judge import Judge

_LEARNING = {name for name, sampler in SAMPLERS.items() if sampler.learns}


def of_pair(judge: Judge, weights: Weights, sampling: Interval) -> str:
    """`sampling` is the interval over the examples that were scored."""
    (a, b), gap, metric = weights, judge.interval(weights), judge.metric
    if (gap.estimate < 0) != metric.is_minimised:
        a, b, gap, sampling = b, a, gap.negated(), sampling.negated()
    if metric.is_minimised:  # The intervals are of the lead, which is positive.
        gap, sampling = gap.negated(), sampling.negated()
    on, lead = f"on {metric.label}", wording.gap(gap.estimate, metric)
    if sampling.is_known and any(judge.evidence[name].is_checkpoint for name in (a, b)):
        span = wording.span(sampling.low, sampling.high, metric, "+")
        return (
            f"No verdict between {a} and {b} {on}: as trained, {a} leads by {lead} (95% interval "
            f"over {judge.examples} {span}), {_why_no_interval(judge, (a, b))}"
        )
    if not gap.excludes_zero and weights.keys() <= judge.guessing.keys():
        return f"No verdict between {a} and {b} {on}: neither is {_guess(judge, a)}."
    if not gap.is_known:
        apart = f"they are {lead} apart, {_why_no_interval(judge, (a, b))}"
        return f"No verdict between {a} and {b} {on}: {apart}{_diverged(judge, (a, b))}"
    interval = _interval(gap, metric)
    is_tie = math.isclose(judge.measured[a].mean, judge.measured[b].mean, rel_tol=1e-12)
    standing = "they tie" if is_tie else f"{a} leads by {lead}"
    if gap.excludes_zero:
        sentence = _as_tuned(judge, (a, b), f"{a} is better than {b} {on}, by {lead} {interval}.")
        sentence += _still_equal(judge) if judge.is_equal(weights) else _pick(judge, weights)
        if sampling.is_known and not sampling.excludes_zero:
            sentence += (
                f" That holds on these {judge.examples}; another sample of them could reverse it."
            )
    elif judge.is_equal(weights):
        clause = f"{a} and {b} are {_equal(judge)} {on}: {standing} {interval}."
        sentence = _as_tuned(judge, (a, b), clause)
    else:
        sentence = (
            f"No difference was detected between {a} and {b} {on}{_aside(judge, (a, b))}: "
            f"{standing} {interval}, and {_largest_gap(gap, metric)}."
        )
    return sentence + _diverged(judge, (a, b))


def scoped(judge: Judge, sentence: str, weights: Weights | None = None) -> str:
    """With the settings that it is about, and with any in which its comparison is reversed."""
    sweep = judge.sweep
    if sweep.chosen_by:
        sentence += f" These winners were chosen by {sweep.chosen_by}."
    if not (sweep.settings or sweep.setting):
        return sentence
    if weights and judge.is_reversed_in_a_setting(weights):
        leads = (
            f"{_leader(judge, weights, gap)} leads by {wording.gap(gap.estimate, judge.metric)} "
            f"with {name}"
            for name, gap in judge.found_in_settings(weights).items()
        )
        sentence += f" That average misleads: {wording.listed(leads)}."
    if sweep.setting:
        return f"With {sweep.setting}: {sentence}"
    return f"On average over {describe_settings(sweep.settings)}: {sentence}"


def _leader(judge: Judge, weights: Weights, gap: Interval) -> str:
    ahead = [
        name for name, weight in weights.items() if weight * gap.estimate * judge.direction > 0
    ]
    return ahead[0] if len(ahead) == 1 else f"the mean of {wording.listed(ahead)}"


def of_effect(judge: Judge, effect: Effect, is_equal: bool, averaged_over: list[str]) -> str:
    metric, names, change = judge.metric, list(effect.weights), judge.interval(effect.weights)
    value, base = (wording.option_value(each) for each in (effect.value, effect.base))
    step = f"changing {effect.option} from {base} to {value}"
    lead, on = f"In {effect.arm}{_aside(judge, names)}, {step}", metric.label
    if not judge.can_measure(names):
        return f"In {effect.arm}, {step} has not been measured on {on}."
    is_trained = not any(judge.evidence[name].is_checkpoint for name in names)
    if is_trained and not change.excludes_zero and set(names) <= judge.guessing.keys():
        return f"No verdict in {effect.arm} on {step}: neither side is {_guess(judge, names[0])}."
    verb = "lowers" if change.estimate < 0 else "raises"
    moves = f"{verb} {on} by {wording.gap(change.estimate, metric)}"
    if not change.is_known:
        reason = _why_no_interval(judge, names) + _diverged(judge, names)
        return f"No verdict in {effect.arm}: {step} {moves}, {reason}"
    interval = _interval(change, metric)
    if averaged_over:
        interval += f", on average over {wording.listed(averaged_over)}"
    signed = wording.gap(change.estimate, metric, "+")
    if change.excludes_zero:
        sentence = f"{lead} {moves} {interval}."
        sentence += _still_equal(judge) if is_equal else _pick(judge, effect.weights)
    elif is_equal:
        sentence = f"{lead} leaves {on} {_equal(judge)}: the change is {signed} {interval}."
    else:
        sentence = (
            f"{lead} has no detectable effect on {on}: the change is {signed} {interval}, and "
            f"{_largest_gap(change, metric)}."
        )
    return sentence + _diverged(judge, names)


def of_dependence(judge: Judge, option: str, by_value: Mapping[str, Weights]) -> str:
    apart = (
        f"{wording.gap(judge.of_configs(weights).estimate, judge.metric, '+')} at {value}"
        for value, weights in by_value.items()
    )
    return (
        f" The effect depends on {option}, so that average misleads: it is {wording.listed(apart)}."
    )


def of_one(judge: Judge, name: str) -> str:
    """For a contestant that is in no comparison."""
    evidence, scores, metric = judge.evidence[name], judge.scores[name], judge.metric
    label = metric.label
    if lacking := [setting for setting, own in judge.by_setting.items() if not own.scores[name]]:
        return (
            f"{name} has no score on {label} with {wording.listed(lacking)}, so it has no average."
        )
    if evidence.winner is None:
        return f"{name} has no complete config."
    if not scores and not evidence.complete():
        return f"The winner of {name} has no complete confirmation, so it has no score."
    if not scores:
        return f"The winner of {name} was not scored on {label}."
    mean = judge.levels[name]
    interval = (
        f"95% interval {wording.span(mean.low, mean.high, metric)}, " if mean.is_known else ""
    )
    if metric.is_share and mean[1:] == (0, 1):
        interval = "too uncertain to tell from "
    is_alone = len(judge.scores) > 1 and len(judge.measured) == 1
    score = f"scores {wording.level(mean.estimate, metric, mean.high - mean.low)} on {label}"
    if evidence.is_checkpoint:
        return f"The checkpoint of {name} {score}."
    clause = f"{name} {score} ({interval}{wording.counted(len(scores), 'seed')})."
    others = " No other arm has a score." if is_alone else ""
    return scoped(judge, _as_tuned(judge, [name], clause) + _diverged(judge, [name]) + others)


def of_guessers(judge: Judge) -> Iterator[str]:
    if names := list(judge.guessing):
        label, verb = judge.metric.label, "are" if names[1:] else "is"
        sentence = f"On {label}, {wording.listed(names)} {verb} no {_guess(judge, names[0])}."
        yield scoped(judge, sentence)


def of_ties(judge: Judge) -> Iterator[str]:
    tied = {name: each.tied for name, each in judge.evidence.items() if each.tied > 1}
    if tied and not judge.by_setting:
        groups = wording.listed(f"{count} configs of {name}" for name, count in tied.items())
        yield f"In the search, {groups} tied for first place. {wording.TIE_RULE}"


def _guess(judge: Judge, name: str) -> str:
    guess = judge.guessing[name]
    return f"better than {guess.manner} ({wording.level(guess.score, judge.metric)})"


def _budget(judge: Judge, names: Iterable[str]) -> str:
    """Nothing where nothing was tuned."""
    sides = list(names)
    if not any(judge.sweep.contestants[name].searched for name in sides):
        return ""
    evidence = [judge.evidence[name] for name in sides]
    if len(times := {each.training_time for each in evidence}) == 1 and (allowed := times.pop()):
        each_one = " each" * (len(sides) > 1)
        return f"tuned with a budget of {wording.exact_duration(allowed)} of training{each_one}"
    # A side that stopped short of its time is not said to have had it.
    *others, last = dict.fromkeys(each.tried for each in evidence)
    counts = wording.listed([*map(str, others), wording.counted(last, "config")])
    return f"tuned with {counts}{' each' * (len(sides) > 1 and not others)}"


def _as_tuned(judge: Judge, names: Iterable[str], clause: str) -> str:
    return f"As {budget}, {clause}" if (budget := _budget(judge, names)) else clause


def _aside(judge: Judge, names: Iterable[str]) -> str:
    return f", as {budget}" if (budget := _budget(judge, names)) else ""


def _interval(interval: Interval, metric: Metric) -> str:
    return f"(95% interval {wording.span(interval.low, interval.high, metric, '+')})"


def _why_no_interval(judge: Judge, names: Iterable[str]) -> str:
    evidence = {name: judge.evidence[name] for name in names}
    sides = [judge.measured[name] for name in evidence]
    if any(each.is_checkpoint for each in evidence.values()):
        return (
            "but a checkpoint is one run of its training, and can't show how much of that is "
            "luck. To compare the architectures, train each on several seeds."
        )
    if ignoring := [name for name, each in evidence.items() if each.ignores_seed]:
        return (
            f"but every seed of {wording.listed(ignoring)} scores the same, as if it were ignored, "
            "and one run can't show how much of that is luck."
        )
    if flattered := judge.flattered(evidence):
        return f"but only the seeds that went well are counted for {wording.listed(flattered)}."
    if not all(side.noise.is_known for side in sides):
        return "but one seed can't show how much of that is luck."
    unsure = [each for name, each in evidence.items() if not judge.measured[name].luck.is_known]
    if any(len(each.searches[0].contenders) == 1 for each in unsure):
        return "but one scored config can't show how much of that is the luck of the search."
    if unsure:
        return "but the search never measured it, so one search can't show how much is its luck."
    return "but seeds that all score the same can't show how much of that is luck."


def _equal(judge: Judge) -> str:
    assert judge.margin
    return f"equal within the margin of {wording.gap(judge.margin, judge.metric)}"


def _still_equal(judge: Judge) -> str:
    return f" That still counts as {_equal(judge)}."


def _pick(judge: Judge, weights: Weights) -> str:
    return (
        " That holds for these winners, but their runners-up were close enough to change it. "
        "Raise search.searches to find out."
    ) * judge.rests_on_the_pick(weights)


def _largest_gap(interval: Interval, metric: Metric) -> str:
    reach = max(abs(interval.low), abs(interval.high))
    if metric.is_share and reach >= 1:
        return "the true gap may be of any size: there are too few trials to tell"
    return f"the true gap may be as large as {wording.gap(reach, metric)}"


def _diverged(judge: Judge, names: Iterable[str]) -> str:
    metric, diverged, unscored = judge.metric, [], []
    for name in names:
        if count := judge.evidence[name].count("diverged"):
            diverged.append(f"{wording.counted(count, 'diverged seed')} of {name}")
        if (others := left_out(judge.evidence[name].seeds, metric) - count) > 0:
            unscored.append(f"{wording.counted(others, 'seed')} of {name} without a score")
    if not (diverged or unscored):
        return ""
    if metric.worst is None:
        return f" This leaves out {wording.listed([*diverged, *unscored])}."
    return f" This counts {wording.listed(diverged)} as {wording.level(metric.worst, metric)}."


def notes(judge: Judge) -> Iterator[str]:
    """How the winners were chosen and measured, and what the intervals leave out."""
    sweep, metric = judge.sweep, judge.metric
    rules = [judge.snapshot.rules(name) for name in sweep.contestants]
    for own, _ in judge.snapshot.by_origin():
        objective = own.sweep.objective
        remarks = (trainer.selection_note(own.sweep, objective) for trainer in own.sweep.trainers)
        yield f"Winners were chosen by {objective.label}{next(filter(None, remarks), '')}."
    shared = (each for each in sweep.criteria if all(each in own.criteria for own in rules))
    if others := [each for each in shared if each != sweep.objective]:
        flags = wording.listed((f"`--chosen-by {each}`" for each in others), "or")
        yield f"For the winners by another objective, compare with {flags}."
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
    is_tuned = any(each.tried > 1 for each in judge.evidence.values())
    if is_tuned and metric == sweep.objective == judge.snapshot.tested(sweep.objective):
        yield (
            f"No test figure was reported, so the verdict is on {metric}, which also chose the "
            "winners. Fresh seeds don't undo a fit to that data, so scores may look too good."
        )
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
    if any(each.training_time for each in judge.evidence.values()):
        yield (
            "The budget was in training time, so the verdict also depends on how fast each "
            "implementation runs on this hardware."
        )
    if judge.margin:
        yield (
            f"The spread of the first trials on {judge.snapshot.margin_metric} decided how many "
            "seeds and searches there were in all (Stein's two stages)."
        )
    yield from _what_intervals_cover(judge)
    yield from _what_the_average_covers(judge)
    for trainer in sweep.trainers:
        yield from trainer.verdict_notes(judge)


def _what_the_average_covers(judge: Judge) -> Iterator[str]:
    if not judge.by_setting:
        return
    yield (
        "Each contestant was tuned and confirmed in each setting apart, and every setting counts "
        "equally in the average. The intervals of single settings are corrected for each other."
    )
    columns = values_by_column(judge.sweep.settings)
    if judge.has_folds:
        yield (
            "The average's interval also covers the spread between folds, widened because their "
            "training sets overlap (Nadeau and Bengio). More trials narrow it little, and a margin "
            "may stay undecided. A single fold's interval holds for that fold's data alone."
        )
    if HOLD_OUT in columns:
        yield (
            "The average is over exactly these held-out domains. Its interval says nothing of "
            "another domain, where the gap may differ as much as it does between these."
        )
    if varied := [key for key in columns if key not in (FOLD, HOLD_OUT) and columns[key][1:]]:
        yield (
            f"The average is over exactly these values of {wording.listed(varied)}. Its interval "
            "says nothing of other values" + ("." if judge.has_folds else ", or of other data.")
        )


def _what_intervals_cover(judge: Judge) -> Iterator[str]:
    count, metric = judge.comparisons, judge.metric
    lucky = [name for name, each in judge.measured.items() if each.luck != NO_SPREAD]
    covered = (
        "Intervals cover the seeds and the luck of the search"
        if lucky
        else "Intervals cover the seeds. No config was left untried, but noise may pick the winner"
    )
    corrected = f" Differences are corrected for {count:,} comparisons (Holm)." if count > 1 else ""
    data = "this training set" if judge.sweep.training_set else "this data"
    data = "these settings" if judge.by_setting else data
    cut_off = ", and are cut off at what is possible" * math.isfinite(metric.least)
    yield f"{covered}.{corrected} They hold for these spaces, this budget and {data}{cut_off}."
    single = [name for name in lucky if judge.measured[name].searches == 1]
    if samplers := {judge.snapshot.rules(name).search.sampler for name in single} & _LEARNING:
        yield (
            f"One search by {wording.listed(sorted(samplers), 'or')} shows little of its own luck, "
            "so these intervals are cautious. Raise search.searches to narrow them."
        )
    searched = {m for t in judge.snapshot.trials if t.stage == "search" for m in t.metrics}
    is_carried_over = metric.is_share and judge.sweep.objective.is_share
    if single and is_carried_over and not searched & {metric, in_split(metric, "val")}:
        yield (
            f"The search never saw {metric.partition('/')[2]}, so its luck there is estimated from "
            "that on the objective. Raise search.searches to measure it."
        )
