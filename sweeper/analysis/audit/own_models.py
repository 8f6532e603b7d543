"""What was found wrong with the user's own models when the sweep last ran."""

from sweeper.record.snapshot import Snapshot


def habits_of_models(snapshot: Snapshot) -> list[str]:
    """Each warning starts with its arm's name."""
    compared = tuple(f"{arm}: " for arm in snapshot.sweep.arm_names)
    return [warning for warning in snapshot.header.model_warnings if warning.startswith(compared)]
