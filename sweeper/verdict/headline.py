"""The whole verdict in one sentence, which claims nothing that an interval does not."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from sweeper.spec.contrasts import mean_difference, rival_pairs
from sweeper.spec.settings import describe_settings
from sweeper.spec.space import arm_of
from sweeper.text import wording
from sweeper.verdict.effects import average_effects
from sweeper.verdict.findings import Finding
from sweeper.verdict.judge import Judge

_MOST_NAMED, _MOST_HELD = 4, 2
Pair = tuple[str, str]


class _Match(NamedTuple):
    """All the comparisons of one arm with another, as the first sees them."""

    pairs: list[Pair]
    won: list[Pair]

    @property
    def is_won(self) -> bool:
        return self.won == self.pairs


def headline(judge: Judge, findings: Iterable[Finding], where: Mapping[str, Any]) -> str:
    """Without a full stop. It is quoted alone, so it carries its own scope and doubts."""
    sweep, sentence = judge.sweep, claim(judge, f" on {judge.metric.label}")
    if not sentence.startswith("No verdict") and any(map(_casts_doubt, findings)):
        sentence += " (but see the warnings)"
    scopes = [f"with {sweep.setting}"] if sweep.setting else []
    if sweep.settings and judge.levels:
        scopes.append(f"on average over {describe_settings(sweep.settings)}")
    if sweep.chosen_by:
        scopes.append(f"as chosen by {sweep.chosen_by}")
    if where:
        scopes.append(f"among the configs with {wording.settings(where)}")
    if not (scope := ", ".join(scopes)):
        return sentence
    return f"{scope[0].upper()}{scope[1:]}, {re.sub('^No ', 'no ', sentence)}"


def _casts_doubt(finding: Finding) -> bool:
    is_unfair = finding.severity == "medium" and finding.code.startswith("unequal-")
    return is_unfair or finding.severity == "high"


def claim(judge: Judge, on: str) -> str:
    """`on` says which metric it is about, and is empty where the reader knows."""
    gaps = [w for w in judge.asked if judge.interval(w).excludes_zero and not judge.is_equal(w)]
    doubts = {
        "the settings disagree": any(map(judge.is_reversed_in_a_setting, judge.asked)),
        "luck in picking the winners may explain a gap": any(map(judge.rests_on_the_pick, gaps)),
    }
    sentence, held = _on_average(judge, on), [doubt for doubt, holds in doubts.items() if holds]
    is_claimed = held and not sentence.startswith("No verdict")
    return f"{sentence}, though {wording.listed(held)}" if is_claimed else sentence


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
    in_order = [match.pairs for (a, b), match in matches.items() if arms.index(a) < arms.index(b)]
    met = set(rival_pairs(judge.sweep)) & {pair for each in matches.values() for pair in each.pairs}
    if all(judge.is_equal(mean_difference([pair])) for pair in met):
        return f"{_named(arms)} are equal within the margin{on}{_where(judge, in_order)}"
    if not any(match.won for match in matches.values()):
        known = [set(pair) for pair in met if judge.interval(mean_difference([pair])).is_known]
        judged = {
            both: own
            for both, match in matches.items()
            if (own := [pair for pair in match.pairs if set(pair) in known])
        }
        return _of_no_lead(judge, judged, arms, on)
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


def _of_no_lead(judge: Judge, judged: Mapping[Pair, list[Pair]], arms: list[str], on: str) -> str:
    """`judged` has only the comparisons that have an interval."""
    if not judged:
        return f"No verdict between {_named(arms)}{on}"
    alike = [arm for arm in arms if any(arm in both for both in judged)]
    where = _where(judge, [own for (a, b), own in judged.items() if arms.index(a) < arms.index(b)])
    rest = [arm for arm in arms if arm not in alike]
    unjudged = f", and no verdict on {_named(rest)}" if rest else ""
    return f"No difference detected between {_named(alike)}{on}{where}{unjudged}"


def _of_partial_lead(judge: Judge, matches: Mapping[Pair, _Match]) -> str:
    """Where no arm beats another at every value of the options that both vary."""
    a, b = max(matches, key=lambda arms: len(matches[arms].won))
    match = matches[a, b]

    def at(pairs: list[Pair]) -> str:
        if len(pairs) > 2:
            return f"in {len(pairs)} of their {len(match.pairs)} comparisons"
        return "with " + " or ".join(" and ".join(_values(judge, [pair])[0]) for pair in pairs)

    lead = f"{a} beats {b} {at(match.won)}"
    if lost := matches[b, a].won:
        return f"{lead}, but loses {at([(mine, theirs) for theirs, mine in lost])}"
    rest = [pair for pair in match.pairs if pair not in match.won]
    return lead if len(match.won) > 2 or len(rest) > 2 else f"{lead}, but not clearly {at(rest)}"


def _where(judge: Judge, matches: Iterable[list[Pair]]) -> str:
    """The varied values at which the arms met. At another, an arm may do better or worse."""
    met = [_values(judge, pairs) for pairs in matches]
    held, ranged = {values for values, _ in met if values}, {options for _, options in met}
    if len(held) > 1 or len(ranged) > 1 or any(len(values) > _MOST_HELD for values in held):
        return " at the values that were compared"
    with_values = "".join(f" with {' and '.join(values)}" for values in held)
    return with_values + "".join(f" at each shared {options}" for options in ranged if options)


def _values(judge: Judge, pairs: list[Pair]) -> tuple[tuple[str, ...], str]:
    """In these comparisons of two arms: the varied values that are held, and the other options."""
    sweep, held, ranged = judge.sweep, list[str](), list[str]()
    sides = {arm_of(names[0]): names for names in zip(*pairs, strict=True)}
    if len(sides) == 1:  # The contestants are named in full.
        return (), ""
    for option in dict.fromkeys(key for arm in sides for key in sweep.varied.get(arm, ())):
        own = {
            arm: {
                wording.settings({option: fixed[option]})
                for fixed in (sweep.contestants[name].fixed for name in names)
                if option in fixed
            }
            for arm, names in sides.items()
        }
        one, other = own.values()
        if len(one) > 1 or len(other) > 1:
            ranged.append(_short(option))
        elif one == other:
            held.extend(one)
        else:
            varying = (arm for arm in sides if option in sweep.varied.get(arm, ()))
            held.extend(f"{value} in {arm}" for arm in varying for value in own[arm])
    return tuple(held), wording.listed(ranged) if ranged else ""


def _of_effects(judge: Judge, effects: pd.DataFrame) -> str:
    depends = effects["depends_on"].map(bool)
    found = effects[(effects["significant"] & ~effects["equal"]) | depends]
    if found.empty:
        known = effects.dropna(subset="low")
        options = list(dict.fromkeys(map(_short, (known if len(known) else effects)["option"])))
        any_one = _named(options, "varied options", "or")
        if known.empty:
            return f"no verdict was reached for {any_one}"
        if effects["equal"].all():
            return f"no effect of {any_one} exceeds the margin"
        beyond = " beyond the margin" * bool(effects["significant"].any())
        return f"no effect of {any_one} was detected{beyond}"
    arms, options = (list(dict.fromkeys(found[key])) for key in ("arm", "option"))
    is_in_each = len(found.drop_duplicates(["arm", "option"])) == len(arms) * len(options)
    within = f" in {_named(arms)}" * (is_in_each and len(judge.sweep.arm_names) > 1)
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
