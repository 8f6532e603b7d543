"""The warning about arms whose geometric priors differ."""

from collections.abc import Iterator

from sweeper.spec.space import Choice, Range, Space
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.audit.spaces import by_arm, differing
from sweeper.vision.models.priors import Priors

_MOST_LISTED = 20


def unequal_priors(sweep: Sweep) -> Iterator[str]:
    if described := differing(sweep, _described):
        yield (
            f"Unequal priors: {by_arm(described)}. A gap may come from the priors and not from "
            "the models. Give the arms the same `priors` or, to study one, use `vary`."
        )


def trains_on_poses(space: Space) -> bool:
    """Whether any of its configs shows the model rotated images in training."""
    return "poses" not in _idle(space) and any(space.listed("priors.pool_in_training"))


def _described(space: Space) -> str:
    idle = _idle(space)
    settings = [
        f"{name} ({wording.axis_values(_in_order(axis))})"
        for name, field in Priors.model_fields.items()
        if name not in idle and (axis := space.axis(f"priors.{name}"))
        if axis != Choice(values=[field.default])
    ]
    return ", ".join(settings) or "none"


def _idle(space: Space) -> list[str]:
    """The options that have no effect in any of the arm's configs."""
    offered = space.listed("priors.normalise")
    most = {
        "normalise": next((kind for kind in ("moments", "position") if kind in offered), "none"),
        "poses": max(space.listed("priors.poses"), default=1),
        "degrees": max(space.listed("priors.degrees"), default=0),
    }
    return Priors.parse(most).idle()


def _in_order(axis: Choice | Range) -> Choice | Range:
    """Alike for axes that offer the same values, however they were written."""
    if isinstance(axis, Range) and axis.count > _MOST_LISTED:
        return axis
    values = map(axis.at, range(int(axis.count)))
    return Choice(values=sorted(values, key=lambda value: (value is not None, value)))
