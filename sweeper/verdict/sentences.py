"""The verdict in words."""

from collections.abc import Iterable, Iterator

from sweeper.record.selection import diverged_score
from sweeper.spec.contrasts import Effect, Weights
from sweeper.text import wording
from sweeper.verdict.intervals import Interval
from sweeper.verdict.judge import Judge
from sweeper.vision.metrics import is_accuracy, is_minimised


def of_pair(judge: Judge, weights: Weights, over_images: Interval) -> str:
    (a, b), gap, metric = weights, judge.interval(weights), judge.metric
    if (gap.estimate < 0) != is_minimised(metric):
        a, b, gap, over_images = b, a, gap.negated(), over_images.negated()
    on, lead = f"on {judge.sweep.label(metric)}", wording.gap(gap.estimate, metric)
    if over_images.is_known and any(judge.evidence[name].is_checkpoint for name in (a, b)):
        span = wording.span(over_images.low, over_images.high, metric, "+")
        return (
            f"No verdict between {a} and {b} {on}: as trained, {a} leads by {lead} (95% interval "
            f"over images {span}), {_luck(judge, (a, b))}"
        )
    if not gap.excludes_zero and weights.keys() <= judge.guessing.keys():
        return f"No verdict between {a} and {b} {on}: neither is {_guess(judge, a)}."
    if not gap.is_known:
        apart = f"they are {lead} apart, {_luck(judge, (a, b))}"
        return f"No verdict between {a} and {b} {on}: {apart}{_diverged(judge, (a, b))}"
    interval = _interval(gap, metric)
    standing = f"{a} leads by {lead}" if round(gap.estimate, 12) else "they tie"
    if gap.excludes_zero:
        sentence = _as_tuned(judge, (a, b), f"{a} is better than {b} {on}, by {lead} {interval}.")
        sentence += _still_equal(judge) if judge.is_equal(weights) else _pick(judge, weights)
        if over_images.is_known and not over_images.excludes_zero:
            sentence += " That holds on these images; another sample of them could reverse it."
    elif judge.is_equal(weights):
        clause = f"{a} and {b} are {_equal(judge)} {on}: {standing} {interval}."
        sentence = _as_tuned(judge, (a, b), clause)
    else:
        sentence = (
            f"No difference was detected between {a} and {b} {on}{_aside(judge, (a, b))}: "
            f"{standing} {interval}, and {_largest_gap(gap, metric)}."
        )
    return sentence + _diverged(judge, (a, b))


def of_effect(
    judge: Judge, effect: Effect, change: Interval, is_equal: bool, averaged_over: list[str]
) -> str:
    metric, names = judge.metric, list(effect.weights)
    value, base = (wording.option_value(each) for each in (effect.value, effect.base))
    step = f"changing {effect.option} from {base} to {value}"
    lead, on = f"In {effect.arm}{_aside(judge, names)}, {step}", judge.sweep.label(metric)
    if not judge.can_measure(names):
        return f"In {effect.arm}, {step} has not been measured on {on}."
    is_trained = not any(judge.evidence[name].is_checkpoint for name in names)
    if is_trained and not change.excludes_zero and set(names) <= judge.guessing.keys():
        return f"No verdict in {effect.arm} on {step}: neither side is {_guess(judge, names[0])}."
    verb = "lowers" if change.estimate < 0 else "raises"
    moves = f"{verb} {on} by {wording.gap(change.estimate, metric)}"
    if not change.is_known:
        reason = _luck(judge, names) + _diverged(judge, names)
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


def of_one(judge: Judge, name: str) -> str:
    """For a contestant that is in no comparison."""
    evidence, scores, metric = judge.evidence[name], judge.scores[name], judge.metric
    label = judge.sweep.label(metric)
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
    if is_accuracy(metric) and mean[1:] == (0, 1):
        interval = "too uncertain to tell from "
    is_alone = len(judge.scores) > 1 and len(judge.measured) == 1
    score = f"scores {wording.level(mean.estimate, metric)} on {label}"
    if evidence.is_checkpoint:
        return f"The checkpoint of {name} {score}."
    clause = f"{name} {score} ({interval}{wording.counted(len(scores), 'seed')})."
    others = " No other arm has a score." if is_alone else ""
    return _as_tuned(judge, [name], clause) + _diverged(judge, [name]) + others


def of_guessers(judge: Judge) -> Iterator[str]:
    if names := list(judge.guessing):
        label, verb = judge.sweep.label(judge.metric), "are" if names[1:] else "is"
        yield f"On {label}, {wording.listed(names)} {verb} no {_guess(judge, names[0])}."


def of_ties(judge: Judge) -> Iterator[str]:
    tied = {name: each.tied for name, each in judge.evidence.items() if each.tied > 1}
    if tied:
        groups = wording.listed(f"{count} configs of {name}" for name, count in tied.items())
        yield f"In the search, {groups} tied for first place. {wording.TIE_RULE}"


def _guess(judge: Judge, name: str) -> str:
    guess = judge.guessing[name]
    return f"better than {guess.manner} ({wording.level(guess.accuracy, judge.metric)})"


def _budget(judge: Judge, names: Iterable[str]) -> str:
    """Nothing where nothing was tuned."""
    sides = list(names)
    if not any(judge.sweep.contestants[name].searched for name in sides):
        return ""
    *others, last = dict.fromkeys(judge.evidence[name].tried for name in sides)
    counts = wording.listed([*map(str, others), wording.counted(last, "config")])
    return f"tuned with {counts}{' each' * (len(sides) > 1 and not others)}"


def _as_tuned(judge: Judge, names: Iterable[str], clause: str) -> str:
    return f"As {budget}, {clause}" if (budget := _budget(judge, names)) else clause


def _aside(judge: Judge, names: Iterable[str]) -> str:
    return f", as {budget}" if (budget := _budget(judge, names)) else ""


def _interval(interval: Interval, metric: str) -> str:
    return f"(95% interval {wording.span(interval.low, interval.high, metric, '+')})"


def _luck(judge: Judge, names: Iterable[str]) -> str:
    sides = [judge.measured[name] for name in names]
    if any(judge.evidence[name].is_checkpoint for name in names):
        return (
            "but a checkpoint is one run of its training, and can't show how much of that is "
            "luck. To compare the architectures, train each on several seeds."
        )
    if not all(side.noise.is_known for side in sides):
        return "but one seed can't show how much of that is luck."
    if not all(side.luck.is_known for side in sides):
        return "but one scored config can't show how much of that is the luck of the search."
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


def _largest_gap(interval: Interval, metric: str) -> str:
    reach = max(abs(interval.low), abs(interval.high))
    if is_accuracy(metric) and reach >= 1:
        return "the true gap may be of any size: there are too few trials to tell"
    return f"the true gap may be as large as {wording.gap(reach, metric)}"


def _diverged(judge: Judge, names: Iterable[str]) -> str:
    worst = diverged_score(judge.metric)
    seeds = [
        f"{wording.counted(diverged, 'diverged seed')} of {name}"
        for name in names
        if (diverged := judge.evidence[name].count("diverged"))
    ]
    if not seeds:
        return ""
    if worst is None:
        return f" This leaves out {wording.listed(seeds)}."
    return f" This counts {wording.listed(seeds)} as {wording.level(worst, judge.metric)}."
