"""What was compared and searched, and how the paragraph refers to the contestants."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from sweeper.record.locations import redact
from sweeper.record.snapshot import Snapshot
from sweeper.spec.document import mentions
from sweeper.spec.settings import FOLD, HOLD_OUT, values_by_column
from sweeper.spec.space import Choice, Range, Space, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import prose, wording
from sweeper.text.prose import code


def named(sweep: Sweep, contestants: Collection[str]) -> str:
    """As in `each method`, or `a and b`. An arm's name stands for all its contestants."""
    if len(contestants) == len(sweep.contestants) > 1:
        return f"each {'variant' if sweep.varied else 'method'}"
    arms = dict.fromkeys(map(arm_of, contestants))
    whole = {arm for arm in arms if set(sweep.contestants_of(arm)) <= set(contestants)}
    return prose.codes(dict.fromkeys(arm_of(n) if arm_of(n) in whole else n for n in contestants))


def for_each(sweep: Sweep, counts: Mapping[str, Collection[int]], noun: str) -> str:
    """As in `three seeds` if all have that many, or else `3 seeds for a and 2 to 5 for b`."""
    (first, names), *others = prose.grouped({n: prose.span(c) for n, c in counts.items()}).items()
    if not others:
        return prose.counted(counts[names[0]], noun)
    groups = [(f"{first} {noun}{'s' * (first != '1')}", names), *others]
    return prose.series(f"{amount} for {named(sweep, own)}" for amount, own in groups)


def by_company(phrases: Mapping[str, Iterable[str]]) -> dict[tuple[str, ...], list[str]]:
    """Each contestant's phrases, gathered under those who share them, the most shared first."""
    holders, found = defaultdict(list), defaultdict(list)
    for name, own in phrases.items():
        for phrase in own:
            holders[phrase].append(name)
    for phrase, names in holders.items():
        found[tuple(names)].append(phrase)
    return dict(sorted(found.items(), key=lambda item: -len(item[0])))


def option(space: Space, key: str) -> str:
    return space.trainer.option_words.get(key) or code(key)


def arms(snapshot: Snapshot) -> Iterator[str]:
    sweep = snapshot.sweep
    verb = "compared" if sweep.arm_names[1:] else "studied"
    yield f"We {verb} {prose.series(_arm(snapshot, name) for name in sweep.arm_names)}."
    for name, axes in sweep.varied.items():
        space = sweep.arm(name)
        varied = wording.listed(
            f"{option(space, key)} ({wording.listed(map(prose.value, axis.values), 'or')})"
            for key, axis in axes.items()
        )
        if len(axes) > 1:
            is_full = sweep.search.design == "full"
            varied += (
                " in all combinations" if is_full else " one at a time from their first values"
            )
        variants = prose.counted(len(sweep.contestants_of(name)), "variant")
        yield f"In {code(name)} we varied {varied}, which gave {variants}."


def _arm(snapshot: Snapshot, name: str) -> str:
    """With the fixed options that its spec gave, or that set it apart from an arm like it.

    The trainer speaks of those in its own blocks.
    """
    sweep, written = snapshot.sweep, snapshot.header.written.get("arms", {}).get(name)
    space = sweep.arm(name)
    alike = [each.fixed for each in sweep.contestants.values() if each.target == space.target]
    given = [
        f"{code(key)} = {prose.value(redact(value) if isinstance(value, str) else value)}"
        for key, value in space.fixed.items()
        if mentions(written, key) or any(other.get(key, value) != value for other in alike)
        if key.partition(".")[0] not in space.trainer.blocks
    ]
    options = f" with {wording.listed(given)}" if given else ""
    if name == space.target:
        return f"the {space.kind} {code(name)}" + (f" ({wording.listed(given)})" if given else "")
    return f"{code(name)} (the {space.kind} {code(redact(space.target))}{options})"


def settings(sweep: Sweep) -> Iterator[str]:
    if sweep.setting:
        yield f"All that follows is of the setting {code(sweep.setting)} alone."
    if not sweep.settings:
        return
    parts = []
    for key, values in values_by_column(sweep.settings).items():
        shown = wording.listed(map(prose.value, values))
        if key == FOLD:
            parts.append(prose.counted(len(values), "fold"))
        elif key == HOLD_OUT:
            parts.append(f"{prose.counted(len(values), 'held-out domain')} ({shown})")
        else:
            parts.append(f"{prose.counted(len(values), 'value')} of {code(key)} ({shown})")
    if others := parts[1:]:
        count = prose.counted(len(sweep.settings), "setting")
        parts = [f"{count}, the combinations of {wording.listed([parts[0], *others])}"]
    called = ", which we call settings" * (not others)
    yield f"The whole procedure was carried out separately for each of {parts[0]}{called}."


def spaces(sweep: Sweep) -> Iterator[str]:
    searched = {
        name: [f"{option(space, key)} {_values(axis)}" for key, axis in space.searched.items()]
        for name, space in sweep.contestants.items()
    }
    seen: set[str] = set()
    for names, axes in by_company(searched).items():
        who = f"For {named(sweep, names)} we" if len(searched) > 1 else "We"
        yield f"{who} {'also ' * seen.issuperset(names)}searched {prose.series(axes)}."
        seen.update(names)
    if not seen:
        yield "No hyperparameter was tuned in this study."  # Its values may come from another.
    elif untuned := [name for name in searched if name not in seen]:
        yield f"No hyperparameter was tuned for {named(sweep, untuned)}."


def _values(axis: Choice | Range) -> str:
    if isinstance(axis, Choice):
        return f"over {{{', '.join(map(prose.value, axis.values))}}}"
    steps = f" in steps of {prose.value(axis.step)}" if axis.step else ""
    scale = " on a logarithmic scale" if axis.log else steps
    return f"from {prose.value(axis.min)} to {prose.value(axis.max)}{scale}"
