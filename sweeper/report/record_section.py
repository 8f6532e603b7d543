"""What was run and on what, and which trials were lost."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import get_args

import pandas as pd

from sweeper.errors import SweeperError
from sweeper.record.locations import redact
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import State, Trial
from sweeper.report.blocks import Section, Sheet
from sweeper.spec.space import arm_of
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.comparison import Comparison
from sweeper.verdict.methods import methods

_MOST_REASONS, _MOST_NAMED, _LONGEST_REASON = 8, 6, 200


def record(snapshot: Snapshot, comparison: Comparison) -> Section:
    section = Section("Record", "What was run, and on what.", sheets=[_counts(snapshot)])
    if compute := comparison.tables().get("compute"):
        section.sheets.append(Sheet("compute", compute, comparison.compute))
    if lost := _lost(snapshot):
        section.sheets.append(_lost_sheet(lost))
    return section


def methods_paragraph(snapshot: Snapshot, metric: str | None) -> dict[str, str]:
    """As `text` and as `latex`, once there is anything to describe."""
    with suppress(SweeperError):
        forms = {"text": False, "latex": True}
        return {form: redact(methods(snapshot, metric, latex)) for form, latex in forms.items()}
    return {}


def _counts(snapshot: Snapshot) -> Sheet:
    counts = Counter((trial.contestant, trial.state) for trial in snapshot.trials)
    states, spaces = get_args(State), snapshot.sweep.contestants
    rows = [
        [name, redact(space.target), *(counts[name, state] for state in states)]
        for name, space in spaces.items()
    ]
    kinds = wording.listed(dict.fromkeys(space.kind for space in spaces.values()), "or")
    frame = pd.DataFrame(rows, columns=["arm", kinds, *states])
    columns, cells = [*map(str.capitalize, frame.columns)], [[*map(str, row)] for row in rows]
    return Sheet("trials", Table("Trials, confirmations included.", columns, cells, 2), frame)


def _lost(snapshot: Snapshot) -> list[Trial]:
    lost = (trial for trial in snapshot.trials if trial.state in ("diverged", "failed"))
    return sorted(lost, key=lambda trial: (arm_of(trial.contestant), trial.number))


def _lost_sheet(lost: list[Trial]) -> Sheet:
    frame = pd.DataFrame(
        {"trial": trial.key, "contestant": trial.contestant}
        | ({"setting": trial.setting} if trial.setting else {})
        | {"stage": trial.stage, "config": redact(wording.settings(trial.point))}
        | {"state": trial.state, "reason": redact(trial.reason)}
        for trial in lost
    )
    # An error's last words usually name its cause.
    ends = [r if len(r) <= _LONGEST_REASON else f"…{r[-_LONGEST_REASON:]}" for r in frame["reason"]]
    shown = frame.assign(reason=ends).rename(columns={"contestant": "arm"})
    shown = shown.loc[:, (shown != "").any()]
    columns, rows = [*map(str.capitalize, shown.columns)], shown.to_numpy().tolist()
    table = Table("Every trial that diverged or failed.", columns, rows, len(columns))
    return Sheet("lost", table, frame, is_folded=True)


def reasons_for_losses(snapshot: Snapshot) -> list[str]:
    """The commonest, each with the trials that it cost. The table has them all."""
    groups = defaultdict(list)
    for trial in _lost(snapshot):
        groups[trial.state, redact(trial.reason)].append(trial)
    sentences = []
    for (state, reason), own in sorted(groups.items(), key=lambda group: -len(group[1])):
        keys, contestants = [trial.key for trial in own], {trial.contestant for trial in own}
        whose = f" of {own[0].contestant}" * (len(contestants) == 1)
        more = [f"{len(keys) - _MOST_NAMED:,} more"] if keys[_MOST_NAMED:] else []
        names = wording.listed([*keys[:_MOST_NAMED], *more])
        trials = wording.counted(len(keys), "trial")
        sentences.append(f"{trials}{whose} {state} ({names}): {reason}")
    if others := len(sentences[_MOST_REASONS:]):
        sentences[_MOST_REASONS:] = [f"The table has {wording.counted(others, 'more reason')}."]
    return sentences


def environment(snapshot: Snapshot) -> dict[str, str]:
    """Every value that any trial recorded."""
    seen: dict[str, set[str]] = {}
    for trial in snapshot.trials:
        for key, value in trial.environment.items():
            seen.setdefault(key, set()).add(redact(value))
    return {key: ", ".join(sorted(values)) for key, values in sorted(seen.items())}
