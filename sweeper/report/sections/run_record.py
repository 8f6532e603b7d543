"""The last section: what was run, and on what."""

from collections import Counter
from typing import get_args

import pandas as pd

from sweeper.record.locations import redact
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import State
from sweeper.report.blocks import Sheet
from sweeper.text import wording
from sweeper.text.tables import Table

_MAX_REASONS = 8


def trial_counts(snapshot: Snapshot) -> Sheet:
    counts = Counter((trial.contestant, trial.state) for trial in snapshot.trials)
    states = get_args(State)
    rows = [
        [name, space.target, *(counts[name, state] for state in states)]
        for name, space in snapshot.sweep.contestants.items()
    ]
    frame = pd.DataFrame(rows, columns=["arm", "model", *states])
    columns, cells = [*map(str.capitalize, frame.columns)], [[*map(str, row)] for row in rows]
    return Sheet("trials", Table("Trials, confirmations included.", columns, cells, 2), frame)


def losses(snapshot: Snapshot) -> list[str]:
    """The commonest reasons why trials diverged or failed."""
    lost = (trial for trial in snapshot.trials if trial.state in ("diverged", "failed"))
    reasons = Counter((trial.contestant, trial.state, redact(trial.reason)) for trial in lost)
    return [
        f"{wording.counted(count, 'trial')} of {arm} {state}: {reason}"
        for (arm, state, reason), count in reasons.most_common(_MAX_REASONS)
    ]


def environment(snapshot: Snapshot) -> dict[str, str]:
    """Every value that any trial recorded."""
    seen: dict[str, set[str]] = {}
    for trial in snapshot.trials:
        for key, value in trial.environment.items():
            seen.setdefault(key, set()).add(redact(value))
    return {key: ", ".join(sorted(values)) for key, values in seen.items()}
