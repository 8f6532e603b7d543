"""Warnings about arms whose options differ in more than what is being studied."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.space import PARTS, Choice, Range, Space, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording

_AUGMENT = "training.augment."
_COMPARED_WHOLE = (_AUGMENT, "priors.", "training.weights", *(f"training.{kind}" for kind in PARTS))
_BUDGETS = {"training.epochs", "training.stop_at"}
_WITHOUT_EFFECT = {"training.capture", "training.compile", "training.eval_every"}
# Each family has its own loss and output, so these are compared within a family only.
_PART_OF_THE_FAMILY = {"loss", "class_dim"}


def unequal_options(sweep: Sweep) -> Iterator[str]:
    keys = dict.fromkeys(
        key for space in sweep.contestants.values() for key in (*space.searched, *space.fixed)
    )
    pairs = rival_pairs(sweep)
    for key in keys:
        if key in _WITHOUT_EFFECT or key.startswith(_COMPARED_WHOLE):
            continue
        axes = {
            name: axis for name, space in sweep.contestants.items() if (axis := space.axis(key))
        }
        unequal = [
            (a, b)
            for a, b in pairs
            if a in axes and b in axes and _values(axes[a]) != _values(axes[b])
            if key not in _PART_OF_THE_FAMILY
            or sweep.contestants[a].family == sweep.contestants[b].family
        ]
        if unequal:
            lead = f"Unequal budgets: {key} is" if key in _BUDGETS else f"{key} differs:"
            offered = {name: wording.axis_values(axes[name]) for name in _among(sweep, unequal)}
            yield (
                f"{lead} {by_arm(offered)}. Give the arms the same values or, to study the "
                "option, use `vary`."
            )


def unequal_augmentation(sweep: Sweep) -> Iterator[str]:
    if described := differing(sweep, _augmentation):
        yield f"Unequal augmentation: {by_arm(described)}. Set it once, in the sweep's `training`."


def autoencoders(sweep: Sweep) -> Iterator[str]:
    for name in sweep.arm_names:
        if sweep.arm(name).family == "transforming_autoencoder":
            yield (
                f"{name} is a transforming auto-encoder: it sees transformed images in training, "
                "so a shifted set is less new to it. Give its rivals the same augmentation."
            )


def differing(sweep: Sweep, describe: Callable[[Space], str]) -> dict[str, str]:
    """The descriptions of those contestants that are compared with one described otherwise."""
    described = {name: describe(space) for name, space in sweep.contestants.items()}
    unequal = [(a, b) for a, b in rival_pairs(sweep) if described[a] != described[b]]
    return {name: described[name] for name in _among(sweep, unequal)}


def by_arm(descriptions: Mapping[str, str]) -> str:
    """As in `3 in a and b; 9 in c`. Contestants that agree go by their arm's name."""
    groups: dict[str, dict[str, None]] = defaultdict(dict)
    for name, description in descriptions.items():
        siblings = [text for other, text in descriptions.items() if arm_of(other) == arm_of(name)]
        agree = len(siblings) > 1 and len(set(siblings)) == 1
        groups[description][arm_of(name) if agree else name] = None
    return "; ".join(f"{what} in {wording.listed(names)}" for what, names in groups.items())


def _among(sweep: Sweep, pairs: list[tuple[str, str]]) -> list[str]:
    names = {name for pair in pairs for name in pair}
    return [name for name in sweep.contestants if name in names]


def _values(axis: Choice | Range) -> Hashable:
    """Equal for axes that offer the same values, however they were written."""
    if isinstance(axis, Range) and axis.count > 1000:
        return axis
    return frozenset(repr(axis.at(position)) for position in range(int(axis.count)))


def _augmentation(space: Space) -> str:
    idle = f"{_AUGMENT}severity" if space.fixed.get(f"{_AUGMENT}corruption", "") is None else ""
    settings = [
        key if value == 1 and "severity" not in key else f"{key} ({wording.option_value(value)})"
        for key, value in space.fixed.items()
        if key.startswith(_AUGMENT) and value and key != idle
    ]
    settings += [
        f"{key} ({wording.axis_values(axis)})"
        for key, axis in space.searched.items()
        if key.startswith(_AUGMENT)
    ]
    return ", ".join(sorted(text.removeprefix(_AUGMENT) for text in settings)) or "none"
