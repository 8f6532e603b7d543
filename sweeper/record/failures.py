"""Arms that have no result because every one of their trials went wrong."""

from sweeper.record.snapshot import Snapshot


def failed_arms(snapshot: Snapshot) -> dict[str, str]:
    """A sentence for each, with the last reason."""
    sentences = {}
    for contestant in snapshot.sweep.contestants:
        trials = [trial for trial in snapshot.trials if trial.contestant == contestant]
        states = sorted({trial.state for trial in trials})
        if trials and set(states) <= {"failed", "diverged"}:
            sentences[contestant] = (
                f"Every trial of {contestant} {' or '.join(states)}, so it is missing from the "
                f"comparison. The last was {trials[-1].key}: {trials[-1].reason}"
            )
    return sentences
