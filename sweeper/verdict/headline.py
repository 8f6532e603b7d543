"""The whole verdict in one sentence, which claims nothing that an interval does not."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from sweeper.spec.contrasts import mean_difference, rival_pairs
from sweeper.spec.settings import describe_settings
from sweeper.spec.space import arm_of
from sweeper.text import wording
from sweeper.verdict.effects import average_effects
from sweeper.verdict.judge import Judge

_MOST_NAMED = 4
Pair = tuple[str, str]


class _Match(NamedTuple):
    """All the comparisons of one arm with another, as the first sees them."""

    pairs: list[Pair]
    won: list[Pair]

    @property
    def is_won(self) -> bool:
        return self.won == self.pairs


def headline(judge: Judge) -> str:
    """Without a full stop."""
    sweep, sentence = judge.sweep, claim(judge, f" on {judge.metric.label}")
    if not (sweep.settings and judge.levels):
        return sentence
    sentence = re.sub("^No ", "no ", sentence)
    return f"On average over {describe_settings(sweep.settings)}, {sentence}"


def claim(judge: Judge, on: str) -> str:
    """`on` says which metric it is about, and is empty where the reader knows."""
    is_split = any(map(judge.is_reversed_in_a_setting, judge.asked))
    return _on_average(judge, on) + ", though the settings disagree" * is_split


def _on_average(judge: Judge, on: str) -> str:
    metric, levels = judge.metric, judge.levels
    if not levels:
        return "No verdict: no winner has been measured"
    if levels.keys() <= judge.guessing.keys():
        return f"No winner does better than guessing{on}"
    if not judge.asked:
        best = max(levels, key=lambda name: judge.direction * levels[name].estimate)
        return f"{best} scores {wording.level(levels[best].estimate, metric)}{on}{_absent(judge)}"
    gaps = [gap for gap in map(judge.interval, judge.asked) if gap.is_known]
    if not gaps:
        return "No verdict: these trials can't tell a gap from luck"
    if metric.is_share and all(not g.excludes_zero and max(-g.low, g.high) >= 1 for g in gaps):
        return "No verdict: there are too few trials to tell"
    effects = average_effects(judge).dropna(subset="difference")
    if not (matches := _matches(judge)):
        clause = re.sub("^no ", "No ", _of_effects(judge, effects))
        return f"{clause}{on}{_absent(judge)}"
    varied = f"; {_of_effects(judge, effects)}" if len(effects) else ""
    return f"{_of_arms(judge, matches, on)}{varied}{_absent(judge)}"


def _absent(judge: Judge) -> str:
    """Of those that were in the contest, and of which the rest of the sentence says nothing."""
    names = [name for name in judge.sweep.contestants if name not in judge.levels]
    if not names:
        return ""
    return f", while {_named(names, 'contestants')} {'have' if names[1:] else 'has'} no score"


def _matches(judge: Judge) -> dict[Pair, _Match]:
    """For every two arms that were compared, in both orders."""
    matches: dict[Pair, _Match] = {}
    for a, b in filter(judge.can_measure, rival_pairs(judge.sweep)):
        gap = judge.interval(mean_difference([(a, b)]))
        for pair, sign in (((a, b), judge.direction), ((b, a), -judge.direction)):
            # A query can leave contestants of one arm as each other's rivals.
            arms = pair if arm_of(a) == arm_of(b) else (arm_of(pair[0]), arm_of(pair[1]))
            match = matches.setdefault(arms, _Match([], []))
            match.pairs.append(pair)
            if gap.excludes_zero and sign * gap.estimate > 0:
                match.won.append(pair)
    return matches


def _of_arms(judge: Judge, matches: Mapping[Pair, _Match], on: str) -> str:
    arms = list(dict.fromkeys(arm for arm, _ in matches))
    if not any(match.won for match in matches.values()):
        return _of_no_lead(judge, matches, arms, on)
    beaten = {a: [b for b in arms if (a, b) in matches and matches[a, b].is_won] for a in arms}
    if not any(beaten.values()):
        return f"No clear winner{on}: {_of_partial_lead(judge, matches)}"
    losers = {name for own in beaten.values() for name in own}
    leader = max((a for a in arms if beaten[a]), key=lambda a: (a not in losers, len(beaten[a])))
    leaders = [arm for arm in arms if beaten[arm] == beaten[leader]]
    rivals = beaten[leader]
    where = _where(judge, [matches[a, b].pairs for a in leaders for b in rivals])
    if len(rivals) == len(arms) - 1:
        others = wording.listed(rivals) if len(rivals) <= _MOST_NAMED else ""
        return f"{leader} beats {others or f'the other {len(rivals)} arms'}{on}{where}"
    if leaders[1:]:
        return f"No clear winner{on}: {_named(leaders)} each beat {_named(rivals)}{where}"
    rest = [arm for arm in arms if arm != leader and arm not in rivals]
    return (
        f"No clear winner{on}: {leader} beats {_named(rivals)}{where}, but is not shown to beat "
        f"{_named(rest, 'others', 'or')}"
    )


def _of_no_lead(judge: Judge, matches: Mapping[Pair, _Match], arms: list[str], on: str) -> str:
    in_order = [match.pairs for (a, b), match in matches.items() if arms.index(a) < arms.index(b)]
    ordered = set(rival_pairs(judge.sweep))
    met = (pair for match in matches.values() for pair in match.pairs if pair in ordered)
    asked = [mean_difference([pair]) for pair in met]
    who, where = _named(arms), _where(judge, in_order)
    if all(map(judge.is_equal, asked)):
        return f"{who} are equal within the margin{on}{where}"
    if not any(judge.interval(weights).is_known for weights in asked):
        return f"No verdict between {who}{on}"
    return f"No difference detected between {who}{on}{where}"


def _of_partial_lead(judge: Judge, matches: Mapping[Pair, _Match]) -> str:
    """Where no arm beats another at every value of the options that both vary."""
    a, b = max(matches, key=lambda arms: len(matches[arms].won))
    match = matches[a, b]

    def at(pairs: list[Pair]) -> str:
        if len(pairs) > 2:
            return f"in {len(pairs)} of their {len(match.pairs)} comparisons"
        return "with " + " or ".join(_values(judge, [pair])[0] for pair in pairs)

    lead = f"{a} beats {b} {at(match.won)}"
    if lost := matches[b, a].won:
        return f"{lead}, but loses {at([(mine, theirs) for theirs, mine in lost])}"
    rest = [pair for pair in match.pairs if pair not in match.won]
    return lead if len(match.won) > 2 or len(rest) > 2 else f"{lead}, but not clearly {at(rest)}"


def _where(judge: Judge, matches: Iterable[list[Pair]]) -> str:
    """The varied values at which the arms met. At another, an arm may do better or worse."""
    met = [_values(judge, pairs) for pairs in matches]
    held, ranged = ({each[part] for each in met} - {""} for part in (0, 1))
    if len(held) > 1 or len({options for _, options in met}) > 1:
        return " at the values that were compared"
    return "".join([*(f" with {v}" for v in held), *(f" at each shared {o}" for o in ranged)])


def _values(judge: Judge, pairs: list[Pair]) -> tuple[str, str]:
    """In these comparisons of two arms: the varied values that are held, and the other options."""
    sweep, held, ranged = judge.sweep, dict[str, list[str]](), dict[str, None]()
    is_named_in_full = arm_of(pairs[0][0]) == arm_of(pairs[0][1])
    for names in zip(*pairs, strict=True):
        for option in () if is_named_in_full else sweep.varied.get(arm_of(names[0]), ()):
            own = {wording.settings({option: sweep.contestants[n].fixed[option]}) for n in names}
            if len(own) > 1:
                ranged[_short(option)] = None
            else:
                held.setdefault(option, []).extend(own)
    values = (" against ".join(dict.fromkeys(own)) for own in held.values())
    return " and ".join(values), wording.listed(ranged) if ranged else ""


def _of_effects(judge: Judge, effects: pd.DataFrame) -> str:
    depends = effects["depends_on"].map(bool)
    found = effects[(effects["significant"] & ~effects["equal"]) | depends]
    if found.empty:
        options = list(dict.fromkeys(map(_short, effects["option"])))
        any_one = _named(options, "varied options", "or")
        if effects["low"].isna().all():
            return f"no verdict was reached for {any_one}"
        if effects["equal"].all():
            return f"no effect of {any_one} exceeds the margin"
        beyond = " beyond the margin" * bool(effects["significant"].any())
        return f"no effect of {any_one} was detected{beyond}"
    arms, options = (list(dict.fromkeys(found[key])) for key in ("arm", "option"))
    within = f" in {_named(arms)}" * (len(judge.sweep.arm_names) > 1)
    gains = set(found["difference"] * judge.direction > 0)
    if arms[1:] or options[1:] or depends.any() or len(gains) > 1 or len(found) > _MOST_NAMED:
        verb = "make" if options[1:] else "makes"
        return f"{_named(list(map(_short, options)), 'options')} {verb} a difference{within}"
    values = [wording.settings({options[0]: value}) for value in found["value"]]
    base = [wording.settings({options[0]: found["base"].iloc[0]})]
    better, worse = (values, base) if gains.pop() else (base, values)
    verb = "beat" if better[1:] else "beats"
    return f"{wording.listed(better)} {verb} {wording.listed(worse)}{within}"


def _named(names: Collection[str], kind: str = "arms", last: str = "and") -> str:
    return wording.listed(names, last) if len(names) <= _MOST_NAMED else f"{len(names)} {kind}"


def _short(option: str) -> str:
    return option.removeprefix("training.")
