"""What a pruner needs before it can stop a trial."""

from sweeper.spec.space import Choice, Space

GRACE_CONFIGS = 4
"""A contestant's first configs are never pruned: there is too little to compare them with."""


def is_scored_midway(space: Space, train_size: int | str) -> bool:
    """Whether any of its trials may be scored before the end of training."""

    def values(option: str) -> list[int]:
        axis = space.axis(f"training.{option}")
        assert axis
        given = axis.values if isinstance(axis, Choice) else [axis.min, axis.max]
        return [int(value) for value in given if value is not None]

    if max(values("epochs")) > 1:
        return True
    gaps = (steps * min(values("batch_size")) for steps in values("eval_every"))
    return any(isinstance(train_size, str) or images < train_size for images in gaps)
