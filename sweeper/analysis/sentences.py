"""The verdict in words."""

from collections.abc import Iterable

from sweeper.analysis.intervals import Interval, mean_interval
from sweeper.analysis.judge import Judge
from sweeper.metrics import is_accuracy, is_minimised
from sweeper.spec import wording
from sweeper.spec.contrasts import Effect


def of_pair(judge: Judge, a: str, b: str, over_seeds: Interval, over_images: Interval) -> str:
    metric = judge.metric
    if (over_seeds.estimate < 0) != is_minimised(metric):
        a, b, over_seeds, over_images = b, a, over_seeds.negated(), over_images.negated()
    on, lead = f"on {judge.sweep.label(metric)}", wording.gap(over_seeds.estimate, metric)
    if over_images.is_known and any(judge.evidence[name].is_checkpoint for name in (a, b)):
        span = wording.span(over_images.low, over_images.high, metric, "+")
        return (
            f"No verdict between {a} and {b} {on}: as trained, {a} leads by {lead} (95% interval "
            f"over images {span}), {_luck(judge, (a, b))}"
        )
    if not over_seeds.is_known:
        return f"No verdict between {a} and {b} {on}: they are {lead} apart, {_luck(judge, (a, b))}"
    interval = _interval(over_seeds, metric)
    if over_seeds.excludes_zero:
        sentence = (
            f"The best {a} config is better than the best {b} config {on}, by {lead} {interval}."
        )
        if over_seeds.is_within(judge.margin):
            sentence += _still_equal(judge)
        if over_images.is_known and not over_images.excludes_zero:
            sentence += " That holds on these images; another sample of them could reverse it."
    elif over_seeds.is_within(judge.margin):
        sentence = f"{a} and {b} are {_equal(judge)} {on}: {a} leads by {lead} {interval}."
    else:
        sentence = (
            f"No difference was detected between {a} and {b} {on}: {a} leads by {lead} "
            f"{interval}, and {_largest_gap(over_seeds, metric)}."
        )
    return sentence + _left_out(judge, (a, b))


def of_effect(
    judge: Judge, effect: Effect, change: Interval, is_equal: bool, averaged_over: list[str]
) -> str:
    metric, names = judge.metric, list(effect.weights)
    value, base = (wording.option_value(each) for each in (effect.value, effect.base))
    step = f"changing {effect.option} from {base} to {value}"
    lead, on = f"In {effect.arm}, {step}", judge.sweep.label(metric)
    if not judge.can_measure(names):
        return f"{lead} has not been measured on {on}."
    verb = "lowers" if change.estimate < 0 else "raises"
    moves = f"{verb} {on} by {wording.gap(change.estimate, metric)}"
    if not change.is_known:
        return f"No verdict in {effect.arm}: {step} {moves}, {_luck(judge, names)}"
    interval = _interval(change, metric)
    if averaged_over:
        interval += f", on average over {wording.listed(averaged_over)}"
    signed = wording.gap(change.estimate, metric, "+")
    if change.excludes_zero:
        sentence = f"{lead} {moves} {interval}.{_still_equal(judge) if is_equal else ''}"
    elif is_equal:
        sentence = f"{lead} leaves {on} {_equal(judge)}: the change is {signed} {interval}."
    else:
        sentence = (
            f"{lead} has no detectable effect on {on}: the change is {signed} {interval}, and "
            f"{_largest_gap(change, metric)}."
        )
    return sentence + _left_out(judge, names)


def of_one(judge: Judge, name: str) -> str:
    """For a contestant that is in no comparison."""
    evidence, scores, metric = judge.evidence[name], judge.scores[name], judge.metric
    label = judge.sweep.label(metric)
    if evidence.winner is None:
        return f"{name} has no complete config."
    if not evidence.complete():
        return f"The winner of {name} has no complete confirmation, so it has no score."
    if not scores:
        return f"The winner of {name} was not scored on {label}."
    mean = mean_interval(scores).clipped(metric)
    interval = (
        f"95% interval {wording.span(mean.low, mean.high, metric)}, " if mean.is_known else ""
    )
    if is_accuracy(metric) and mean[1:] == (0, 1):
        interval = "too uncertain to tell from "
    is_alone = len(judge.scores) > 1 and sum(map(bool, judge.scores.values())) == 1
    if evidence.is_checkpoint:
        return f"The checkpoint of {name} scores {wording.level(mean.estimate, metric)} on {label}."
    return (
        f"The best {name} config scores {wording.level(mean.estimate, metric)} on {label} "
        f"({interval}{wording.counted(len(scores), 'seed')})."
        f"{' No other arm has a score.' if is_alone else ''}"
    )


def _interval(interval: Interval, metric: str) -> str:
    return f"(95% interval {wording.span(interval.low, interval.high, metric, '+')})"


def _luck(judge: Judge, names: Iterable[str]) -> str:
    if any(judge.evidence[name].is_checkpoint for name in names):
        return (
            "but a checkpoint is one run of its training, and can't show how much of that is "
            "luck. To compare the architectures, train each on several seeds."
        )
    if all(len(judge.scores[name]) > 1 for name in names):
        return "but seeds that all score the same can't show how much of that is luck."
    setting = "confirm" if judge.sweep.search.confirm else "repeats"
    return f"but one seed can't show how much of that is luck. Raise search.{setting}."


def _equal(judge: Judge) -> str:
    assert judge.margin
    return f"equal within the margin of {wording.gap(judge.margin, judge.metric)}"


def _still_equal(judge: Judge) -> str:
    return f" That still counts as {_equal(judge)}."


def _largest_gap(interval: Interval, metric: str) -> str:
    reach = max(abs(interval.low), abs(interval.high))
    if is_accuracy(metric) and reach >= 1:
        return "the true gap may be of any size: there are too few seeds to tell"
    return f"the true gap may be as large as {wording.gap(reach, metric)}"


def _left_out(judge: Judge, names: Iterable[str]) -> str:
    return "".join(
        f" This leaves out {wording.counted(diverged, 'diverged seed')} of {name}."
        for name in names
        if (diverged := judge.evidence[name].count("diverged"))
    )
