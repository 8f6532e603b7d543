"""Arms that have no result because every one of their trials went wrong."""

from sweeper.record.snapshot import Snapshot


def failed_arms(snapshot: Snapshot) -> dict[str, str]:
    """A sentence for each, with the last reason."""
    sentences = {}
    for arm in snapshot.sweep.arms:
        trials = [trial for trial in snapshot.trials if trial.arm == arm]
        states = sorted({trial.state for trial in trials})
        if trials and set(states) <= {"failed", "diverged"}:
            sentences[arm] = (
                f"Every trial of {arm} {' or '.join(states)}, so it is missing from the "
                f"comparison. The last was {trials[-1].key}: {trials[-1].reason}"
            )
    return sentences
