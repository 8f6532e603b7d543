"""Warnings about trials that diverged, failed or fell short of `stop_at`."""

from collections.abc import Iterator

from sweeper.record.evidence import gather
from sweeper.record.snapshot import Snapshot
from sweeper.text import wording

MANY_LOST = 0.25
"""The share of an arm's trials that may not diverge or fail unremarked."""

_CURES = {
    "diverged": "Lower the learning rate, or the top of its range.",
    "failed": "Mend the cause, and run the sweep again with `--retry-failed`.",
}
_COUNTED = {
    "diverged": "In its scores, each counts as a model that gets nothing right.",
    "failed": "Its figures are of the others only, which may flatter it.",
}
_REACHED_STOP = "train/reached_stop_at"
_REACH_IT = "Lower `stop_at`, or raise `epochs`."


def lost_trials(snapshot: Snapshot) -> Iterator[str]:
    for evidence in gather(snapshot):
        contestant = evidence.contestant
        own = (config for config in snapshot.candidates if config.first.contestant == contestant)
        states = [trial.state for config in own for trial in config.search if trial.is_over]
        losses = [state for state in states if state in _CURES]
        if losses and len(losses) >= MANY_LOST * len(states):
            kinds = sorted(set(losses))
            yield (
                f"{len(losses)} of {len(states)} search trials of {contestant} "
                f"{' or '.join(kinds)}, so "
                f"it was tuned less than its budget says. {' '.join(_CURES[k] for k in kinds)}"
            )
        for state, cure in _CURES.items():
            if lost := evidence.count(state):
                yield (
                    f"{lost} of {len(evidence.seeds)} seeds of the winner of {contestant} {state}. "
                    f"{_COUNTED[state]} {cure}"
                )


def unmatched_accuracy(snapshot: Snapshot) -> Iterator[str]:
    for evidence in gather(snapshot):
        contestant, reached = evidence.contestant, evidence.scores(_REACHED_STOP)
        if not all(reached):
            yield (
                f"{reached.count(0)} of {len(reached)} seeds of the winner of {contestant} "
                "never reached "
                f"stop_at, so the arms are not matched in clean accuracy. {_REACH_IT}"
            )
        # In a grid the losers are results too: each is shown as a change from the base.
        short = [
            wording.settings(config.first.point)
            for config in (
                snapshot.candidates if snapshot.rules(contestant).search.runs_in_full else ()
            )
            if config.first.contestant == contestant
            and not (evidence.winner and config.first.config_id == evidence.winner.first.config_id)
            and any(trial.metrics.get(_REACHED_STOP) == 0 for trial in config.search)
        ]
        if short:
            yield (
                f"Seeds of {wording.counted(len(short), 'losing config')} of {contestant} "
                "never reached "
                "stop_at, so its configs are not matched in clean accuracy. The first is "
                f"{short[0]}. {_REACH_IT}"
            )
