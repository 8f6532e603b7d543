"""The warning about arms whose geometric priors differ."""

from collections.abc import Iterator

from sweeper.analysis.audit.spaces import by_arm, differing
from sweeper.models.priors.prior_options import Priors
from sweeper.spec import wording
from sweeper.spec.space import Arm, Choice, Range
from sweeper.spec.sweep import Sweep

_MOST_LISTED = 20


def unequal_priors(sweep: Sweep) -> Iterator[str]:
    if described := differing(sweep, _described):
        yield (
            f"Unequal priors: {by_arm(described)}. A gap may come from the priors and not from "
            "the models. Give the arms the same `priors` or, to study one, use `vary`."
        )


def trains_on_poses(arm: Arm) -> bool:
    """Whether any of its configs shows the model rotated images in training."""
    return "poses" not in _idle(arm) and any(arm.listed("priors.pool_in_training"))


def _described(arm: Arm) -> str:
    idle = _idle(arm)
    settings = [
        f"{name} ({wording.axis_values(_in_order(axis))})"
        for name, field in Priors.model_fields.items()
        if name not in idle and (axis := arm.axis(f"priors.{name}"))
        if axis != Choice(values=[field.default])
    ]
    return ", ".join(settings) or "none"


def _idle(arm: Arm) -> list[str]:
    """The options that have no effect in any of the arm's configs."""
    offered = arm.listed("priors.normalise")
    most = {
        "normalise": next((kind for kind in ("moments", "position") if kind in offered), "none"),
        "poses": max(arm.listed("priors.poses"), default=1),
        "degrees": max(arm.listed("priors.degrees"), default=0),
    }
    return Priors.parse(most).idle()


def _in_order(axis: Choice | Range) -> Choice | Range:
    """Alike for axes that offer the same values, however they were written."""
    if isinstance(axis, Range) and axis.count > _MOST_LISTED:
        return axis
    values = map(axis.at, range(int(axis.count)))
    return Choice(values=sorted(values, key=lambda value: (value is not None, value)))
