"""Whether an arm's training options go together."""

from collections.abc import Iterator
from itertools import product

from sweeper.errors import InputError
from sweeper.spec.components import component_of
from sweeper.spec.space import Space
from sweeper.spec.sweep import Sweep
from sweeper.user_code import is_reference
from sweeper.vision.data import DataOptions
from sweeper.vision.spec import weight_files
from sweeper.vision.spec.components import (
    LOSS_HELPERS,
    TAG_OF,
    loss_keywords,
    optimizer_keywords,
    tag_parameters,
)
from sweeper.vision.spec.schedulers import cycles_momentum
from sweeper.vision.spec.shipped_losses import Adversarial
from sweeper.vision.spec.training_options import OPTIMIZERS, TrainingOptions
from sweeper.vision.task import DOMAIN


def with_training_checked(sweep: Sweep) -> Sweep:
    """The sweep with what was learned of its files and losses. Raises InputError."""
    digests: dict[str, str] = {}
    requests = {
        name: [helper for helper in LOSS_HELPERS if helper in loss_keywords(name).names]
        for space in sweep.contestants.values()
        for kind, name in space.components
        if kind == "loss" and is_reference(name)
    }
    for name, space in sweep.contestants.items():
        try:
            for clash in (
                *_smoothing_clashes(space, requests),
                *_balance_clashes(space, requests),
                *_optimizer_clashes(space),
            ):
                raise InputError(clash)
            _check_attack(space)
            _check_tags(space, sweep)
            _check_kept_epoch(space)
            _check_momentum(space)
            for path in filter(None, space.listed("training.weights")):
                digests[path] = weight_files.digest_of(weight_files.read_file(path))
        except InputError as error:
            raise InputError(f"arms.{name}.{error}") from error.__cause__
    return sweep.with_facts(weight_files=digests, loss_requests=requests)


def _check_tags(space: Space, sweep: Sweep) -> None:
    keys = (key for key in (*space.fixed, *space.searched) if key.startswith("training.loss."))
    shared = [key.removeprefix("training.loss.") for key in keys]
    for name, own in map(component_of, space.listed("training.loss")):
        given = [*shared, *own]
        for key, is_required in tag_parameters(name, given).items() if is_reference(name) else ():
            if is_required and TAG_OF[key] not in sweep.derived(_read_tags):
                raise InputError(
                    f"training.loss.{key}: {name} needs each image's {TAG_OF[key]}, and data.train "
                    f"has none. Give it a table with a `{TAG_OF[key]}` column"
                    + ", or `domains: true`" * (TAG_OF[key] == DOMAIN)
                    + "."
                )


def _read_tags(sweep: Sweep) -> set[str]:
    return set(DataOptions.parse({"train": sweep.data["train"]}, "data").train.tag_names())


def _smoothing_clashes(space: Space, requests: dict[str, list[str]]) -> Iterator[str]:
    if not any(space.listed("training.label_smoothing")):
        return
    if any(space.listed("label_smoothing")):
        yield "label_smoothing: `training.label_smoothing` is set too. Keep one of the two."
    for _, name in space.components:
        if "own_loss" not in requests.get(name, ["own_loss"]):
            yield (
                f"training.label_smoothing: this smooths the model's own loss, which {name} "
                "replaces. Smooth the labels in that function, or have it call `own_loss`."
            )


def _balance_clashes(space: Space, requests: dict[str, list[str]]) -> Iterator[str]:
    for _, name in space.components if "weights" in space.listed("training.balance") else ():
        if "own_loss" not in requests.get(name, ["own_loss"]):
            yield (
                f"training.balance: `weights` go into the model's own loss, which {name} replaces. "
                "Write `sampling`, or have that function call `own_loss`."
            )


def _optimizer_clashes(space: Space) -> Iterator[str]:
    for written in space.listed("training.optimizer"):
        name, given = component_of(written)
        for key in ("weight_decay", "momentum"):
            default = TrainingOptions.model_fields[key].default
            if all(value == default for value in space.listed(f"training.{key}")):
                continue
            if key == "momentum" and "momentum" not in getattr(
                OPTIMIZERS.get(name), "keywords", ()
            ):
                continue
            keywords = optimizer_keywords(name)
            if key in given or space.axis(f"training.optimizer.{key}"):
                yield f"training.{key}: `training.optimizer.{key}` is set too. Keep one of the two."
            elif keywords.unknown(key):
                yield f"training.{key}: {name} takes no `{key}`, so this would have no effect."


def _check_kept_epoch(space: Space) -> None:
    keeps = product(space.listed("training.keep"), space.listed("training.patience"))
    if any(space.listed("training.stop_at")) and any(
        TrainingOptions(keep=keep, patience=patience).keeps_best for keep, patience in keeps
    ):
        raise InputError(
            "training.stop_at: this matches models by their last weights, so it needs `keep: last`."
        )


def _check_momentum(space: Space) -> None:
    is_set = space.listed("training.momentum") != [TrainingOptions().momentum]
    if is_set and space.listed("training.schedule.cycle_momentum") != [False]:
        for name, given in map(component_of, space.listed("training.schedule")):
            if is_reference(name) and cycles_momentum(name, given):
                raise InputError(
                    f"training.momentum: {name} sets the momentum itself. Give it "
                    "`cycle_momentum: false`, or leave this out."
                )


def _check_attack(space: Space) -> None:
    """Each keyword was read by itself, but what is too large depends on the norm."""
    if space.listed("training.loss") != ["adversarial"]:
        return
    keys = ("norm", "epsilon", "step_size")
    for values in product(*(space.listed(f"training.loss.{key}") for key in keys)):
        Adversarial.parse(dict(zip(keys, values, strict=True)), "training.loss")
