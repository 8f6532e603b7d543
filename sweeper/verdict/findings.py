"""What the audit finds, and what its rules are written with. Trainers add rules of their own."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.space import Choice, Range, Space, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording

Severity = Literal["high", "medium", "low"]
"""High: a score can't be taken as it stands. Medium: this may explain a gap. Low: mention it."""
Found = Iterator[tuple[Iterable[str], str]]
"""For each thing that a rule finds, the contestants concerned and the message."""
_MOST_VALUES_COMPARED = 1000


@dataclass(frozen=True)
class Finding:
    code: str
    """Such as `unequal-budgets`. It stays the same when the message is reworded."""
    severity: Severity
    contestants: list[str]
    message: str
    """What is wrong, and what to do about it."""


@dataclass(frozen=True)
class Rule:
    code: str
    severity: Severity
    of_spec: Callable[[Sweep], Found] | None = None
    of_results: Callable[[Snapshot], Found] | None = None
    """Once there are results, this takes the place of `of_spec`."""

    def findings(self, sweep: Sweep, snapshot: Snapshot | None) -> list[Finding]:
        if snapshot and self.of_results:
            found = self.of_results(snapshot)
        else:
            found = self.of_spec(sweep) if self.of_spec else iter(())
        return [Finding(self.code, self.severity, list(names), text) for names, text in found]


def most_severe_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


def differing(sweep: Sweep, describe: Callable[[Space], str | None]) -> dict[str, str]:
    """The descriptions of those contestants that are compared with one described otherwise.

    `describe` gives None for a contestant of which nothing is known.
    """
    described = {
        name: text for name, space in sweep.contestants.items() if (text := describe(space))
    }
    unequal = [
        (a, b)
        for a, b in rival_pairs(sweep)
        if a in described and b in described and described[a] != described[b]
    ]
    return {name: described[name] for name in among(sweep, unequal)}


def among(sweep: Sweep, pairs: Iterable[tuple[str, str]]) -> list[str]:
    """The contestants of these pairs, in the spec's order."""
    names = {name for pair in pairs for name in pair}
    return [name for name in sweep.contestants if name in names]


def by_arm(descriptions: Mapping[str, str]) -> str:
    """As in `3 in a and b; 9 in c`. Contestants that agree go by their arm's name."""
    groups: dict[str, dict[str, None]] = defaultdict(dict)
    for name, description in descriptions.items():
        siblings = [text for other, text in descriptions.items() if arm_of(other) == arm_of(name)]
        agree = len(siblings) > 1 and len(set(siblings)) == 1
        groups[description][arm_of(name) if agree else name] = None
    return "; ".join(f"{what} in {wording.listed(names)}" for what, names in groups.items())


def values_of(axis: Choice | Range) -> Hashable:
    """Equal for axes that offer the same values, however they were written."""
    if isinstance(axis, Range) and axis.count > _MOST_VALUES_COMPARED:
        return axis
    return frozenset(repr(axis.at(position)) for position in range(int(axis.count)))
