"""Warnings about losses, optimisers, transforms and starting weights that favour an arm."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from sweeper.record.evidence import gather
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.space import PARTS, Choice, Space, split_part
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.audit.spaces import by_arm, differing
from sweeper.vision.problem import problem_of

SCORED_BY_LENGTH = ("capsnet", "efficient_capsnet", "matrix_capsnet")
_FROM_SCRATCH = "random weights"
_PRETRAINING_KEYS = ("training.weights", "pretrained", "weights")
"""The last two are the keywords by which timm and torchvision load weights."""
_CLIPPED = "train/clipped"
_UNEQUAL_CLIPPING = 0.5


def unequal_parts(sweep: Sweep) -> Iterator[str]:
    for key in (f"training.{kind}" for kind in PARTS):
        if described := differing(sweep, partial(_whole_part, key=key)):
            yield (
                f"{key} differs: {by_arm(described)}. Give the arms the same values or, to study "
                "the option, use `vary`."
            )


def _whole_part(space: Space, key: str) -> str:
    if key in space.searched:
        return wording.axis_values(Choice(values=sorted(space.listed(key), key=repr)))
    keywords = sorted(
        f"{name.removeprefix(f'{key}.')}={wording.axis_values(axis)}"
        for name in (*space.fixed, *space.searched)
        if name.startswith(f"{key}.") and (axis := space.axis(name))
    )
    name = wording.option_value(split_part(space.fixed.get(key))[0])
    return f"{name}({', '.join(keywords)})" if keywords else name


def unequal_starts(sweep: Sweep) -> Iterator[str]:
    described = differing(sweep, _start)
    if _FROM_SCRATCH in described.values():
        yield (
            f"Only some arms are pretrained: they start from {by_arm(described)}. A gap may come "
            "from the data of that pretraining. Start all arms alike or, to study pretraining, "
            "write `weights: {vary: [none, FILE]}`."
        )
    elif described:
        yield (
            f"The arms start from different weights: {by_arm(described)}. Sweeper can't see how "
            "those were trained, so make sure that they had the same data and no scored image."
        )


def _start(space: Space) -> str:
    for key in _PRETRAINING_KEYS:
        for spelling in (key, f"options.{key}"):
            if any(space.listed(spelling)) and (axis := space.axis(spelling)):
                values = wording.axis_values(axis)
                return values if key == "training.weights" else f"{key}={values}"
    return _FROM_SCRATCH


def untrained(sweep: Sweep) -> Iterator[str]:
    for name, space in sweep.contestants.items():
        has_weights = space.is_users_own or all(space.listed("training.weights"))
        if 0 in space.listed("training.epochs") and not has_weights:
            yield (
                f"{name} has `epochs: 0` and no weights, so it is scored with random ones. "
                "Name a file in training.weights."
            )


def losses_of_lengths(sweep: Sweep) -> Iterator[str]:
    for loss, requests in problem_of(sweep).loss_requests.items():
        arms = [
            name
            for name in sweep.arm_names
            if ("loss", loss) in (space := sweep.arm(name)).parts
            if space.family in SCORED_BY_LENGTH or "lengths" in space.listed("scores_are")
        ]
        if arms and not {"own_loss", "to_logits"} & set(requests):
            yield (
                f"In {wording.listed(arms)}, {loss} gets scores from 0 to 1, and a loss that was "
                "written for logits learns little from those. Give it a parameter `to_logits`, and "
                "use `to_logits(model(images))`."
            )


def replaced_losses(sweep: Sweep) -> Iterator[str]:
    for name in sweep.arm_names:
        space = sweep.arm(name)
        is_built_in = not space.is_users_own
        lost = {
            "its decoder": is_built_in and set(space.listed("reconstruction")) - {"none"},
            "its generator": space.family == "transforming_autoencoder",
            "its label_smoothing": is_built_in and any(space.listed("label_smoothing")),
            "its choice of loss": "loss" in space.searched,
        }
        unused = [what for what, is_lost in lost.items() if is_lost]
        for loss, requests in problem_of(sweep).loss_requests.items():
            if unused and ("loss", loss) in space.parts and "own_loss" not in requests:
                yield (
                    f"{loss} replaces the whole loss of {name}, which leaves "
                    f"{wording.listed(unused)} without effect. Give it a parameter `own_loss`, "
                    "and use `own_loss(images, labels)`."
                )


def unequal_clipping(snapshot: Snapshot) -> Iterator[str]:
    """Each family's loss has its own scale, so one limit can bind one arm and not another."""
    shares = {
        e.contestant: fmean(e.scores(_CLIPPED)) for e in gather(snapshot) if e.scores(_CLIPPED)
    }
    if shares and not any(shares.values()):
        yield "training.max_grad_norm never clipped a winner's gradient. Lower it, or leave it out."
    unequal = {
        name: f"{shares[name]:.0%}"
        for a, b in rival_pairs(snapshot.sweep)
        if a in shares and b in shares and abs(shares[a] - shares[b]) >= _UNEQUAL_CLIPPING
        for name in (a, b)
        if "training.max_grad_norm" in snapshot.sweep.contestants[name].fixed
    }
    if unequal:
        yield (
            f"training.max_grad_norm clipped unequal shares of the steps: {by_arm(unequal)}. "
            "Each loss has gradients of its own size, so search the limit."
        )
