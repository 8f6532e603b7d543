"""Ways in which code that works in a script spoils a contest, mostly without any error."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

import safetensors.torch
import torch
from torch import Tensor, nn

from sweeper.errors import InputError, UnbuildableError
from sweeper.spec.components import component_of
from sweeper.spec.configs import Configs
from sweeper.spec.space import Choice, Range
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.user_code import describe_error, is_reference
from sweeper.user_code.isolation import forked_generators, seed_generators
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.adapter import CustomModel
from sweeper.vision.models.own.builder import sample_images, shake
from sweeper.vision.models.parts import head_of, rates_by_weight
from sweeper.vision.models.with_priors import without_priors
from sweeper.vision.spec import COMPONENTS, PART_LR, weight_files
from sweeper.vision.spec.shipped_losses import shipped_loss
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.rehearsal.configs import (
    SEED,
    TRAINING_OPTIONS,
    Arm,
    Config,
    all_alike,
    some_values,
)
from sweeper.vision.training.transforming import BatchTransform
from sweeper.vision.training.weights import serialise

_MODELS_FITTED = 8
"""Of each contestant, to a file of weights. Each trial fits its own again."""
_NEVER_CALLED = ("configure_optimizers", "training_step")
_EPOCHS, _STEPS, _BATCH, _TRANSFORMED_IMAGES = 2, 2, 4, 128


class Refusal(InputError):
    """The sweep must not start."""


class Note(str):
    """On how a model is read. It is no warning."""


def weights_fit(arm: Arm) -> Iterator[str]:
    for contestant, space in arm.contestants.items():
        for path in filter(None, space.listed("training.weights")):
            with _refused_as(f"arms.{contestant}."):
                state_dicts = weight_files.state_dicts_in(weight_files.read_file(path), path)
                for config in islice(_distinct_models(arm.sweep, contestant), _MODELS_FITTED):
                    with config.built() as model:
                        trains = all(space.listed("training.epochs"))
                        find_head = partial(head_of, model) if trains else dict
                        left_out = weight_files.load_into(model, state_dicts, path, find_head)
                    if left_out:
                        yield Note(left_out)


def parts_exist(arm: Arm) -> Iterator[str]:
    for contestant, space in arm.contestants.items():
        offered = {
            key.removeprefix(PART_LR): [rate for rate in space.listed(key) if rate is not None]
            for key in (*space.fixed, *space.searched)
            if key.startswith(PART_LR)
        }
        highest = {part: max(rates) for part, rates in offered.items() if rates}
        for config in islice(_distinct_models(arm.sweep, contestant), _MODELS_FITTED):
            with config.built() as model, _refused_as(f"arms.{contestant}."):
                rates = rates_by_weight(model, highest)
            if any(rate and not weight.requires_grad for weight, rate in rates.items()):
                yield "training.part_lr gives a rate to weights that the model itself freezes."
            is_partial = any(None in space.listed(PART_LR + part) for part in highest)
            others = [each for each in model.parameters() if each not in rates]
            if "training.lr" in space.searched and not (others or is_partial):
                yield "training.lr is searched, but training.part_lr leaves no weight to it."


def _distinct_models(sweep: Sweep, contestant: str) -> Iterator[Config]:
    """The first value of each of the model's options, and then each other value in turn."""
    space, configs = sweep.contestants[contestant], Configs(sweep, contestant)
    base = {key: space.listed(key)[0] for key in space.searched}
    changes = [
        {key: value}
        for key in space.searched
        if not key.startswith("training.")
        for value in space.listed(key)[1:]
    ]
    for change in ({}, *changes):
        try:
            configs.costs(base | change)
        except UnbuildableError:
            continue
        yield Config(sweep, space.target, space.values(base | change))


def loss_fits(arm: Arm) -> Iterable[str]:
    for config in arm.neighbours:
        if (loss := shipped_loss(config.training.loss)) and config.training.epochs:
            with config.built() as model, _refused_as(f"arms.{arm.name}: "):
                loss.check(model)
    return ()


@contextmanager
def _refused_as(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal(f"{place}{error}") from error.__cause__


def _fault_of_model(arm: Arm, text: str, is_certain: bool = False) -> str:
    """A warning, as it may be meant. What makes a new arm's results wrong is refused instead."""
    text = f"{arm.space.target} {text}"
    if is_certain and not arm.has_begun and any(arm.space.listed("training.epochs")):
        raise Refusal(f"arms.{arm.name}: {text}")
    return text


def structure(arm: Arm) -> Iterator[str]:
    with arm.configs[0].built() as model:
        own = without_priors(model)
    assert isinstance(own, CustomModel)
    module = own.module
    if names := [name for name in _NEVER_CALLED if hasattr(module, name)]:
        yield _fault_of_model(
            arm,
            f"has {' and '.join(names)}, which Sweeper never calls. It is trained by "
            "training.optimizer, training.lr and training.loss.",
        )
    known = set(module.parameters())
    for name, value in (pair for layer in module.modules() for pair in vars(layer).items()):
        if not isinstance(value, list | tuple | dict):
            continue
        members = value.values() if isinstance(value, dict) else value
        hidden = {weight for each in members for weight in _weights_of(each)} - known
        if any(weight.requires_grad for weight in hidden):
            yield _fault_of_model(
                arm,
                f"keeps layers in the plain {type(value).__name__} `{name}`, so they are not "
                "trained, saved or counted. Use nn.ModuleList, nn.ModuleDict or "
                "nn.ParameterList, or freeze them with `requires_grad_(False)`.",
                is_certain=True,
            )
            return


def _weights_of(value: object) -> list[nn.Parameter]:
    if isinstance(value, nn.Module):
        return list(value.parameters())
    return [value] if isinstance(value, nn.Parameter) else []


def randomness(arm: Arm) -> list[str]:
    config = arm.configs[0]
    with config.built() as model:
        return [_fault_of_model(arm, *fault) for fault in _of_chance(config, model)]


def _of_chance(config: Config, model: Model) -> Iterator[tuple[str, bool]]:
    images = config.images(3)
    shake(model, 0.02)
    scores = _scores(model, images)
    if torch.initial_seed() != SEED:
        yield (
            "calls torch.manual_seed, so its trials share their random numbers and the intervals "
            "would be too narrow. Remove the call; Sweeper seeds each trial. For numbers that must "
            "stay the same, draw from a torch.Generator of your own.",
            not config.training.weights,
        )
        return
    with config.built() as twin:
        shake(twin, 0.02)
        repeats = _agree(scores, _scores(twin, images))
        twin.load_state_dict(model.state_dict())
        loads = _agree(scores, _scores(twin, images))
    if not _agree(scores, _scores(model, images)):
        yield (
            "gives other scores each time in eval mode, so its accuracy has noise that its "
            "rivals' lacks. Unless that is meant, look for F.dropout without "
            "training=self.training.",
            False,
        )
    elif not repeats:
        yield (
            "differs between two builds with one seed, so "
            + ("its trials can't be repeated" if loads else "a loaded model would be another one")
            + ". Draw from torch, np.random or random, which Sweeper seeds, and not from an "
            "unseeded generator such as np.random.default_rng().",
            not loads,
        )
    elif not _agree(scores[:1], _scores(model, torch.cat([images[:1], images[1:] / 4]))[:1]):
        yield (
            "scores an image differently according to the others in its batch, so its accuracy "
            "depends on Sweeper's batches. Look for a softmax or a mean over dimension 0.",
            False,
        )


@torch.no_grad()
def _scores(model: Model, images: Tensor) -> Tensor:
    return model.eval()(images)


def _agree(one: Tensor, other: Tensor) -> bool:
    scale = one.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(one, other, rtol=0, atol=1e-4 * scale, equal_nan=True)


def bounded_scores(arm: Arm) -> Iterator[str]:
    if bounded := list(filter(_is_bounded, arm.configs)):
        yield _fault_of_model(
            arm,
            "gives scores from 0 to 1, such as capsule lengths or probabilities, which are "
            "read as logits. It would learn slowly. Set `scores_are: lengths` or "
            "`scores_are: probabilities` in the arm, or return logits.",
            is_certain=any(map(_is_misread, bounded)),
        )


def _is_bounded(config: Config) -> bool:
    """Whether scores that are read as logits stay from 0 to 1, whatever the weights."""
    with config.built() as built:
        model = without_priors(built)
        if model.scores_are != "logits":
            return False
        for scale in (0, 0.3, -0.6):
            shake(model, scale)
            scores = _scores(model, sample_images(model.task, 3))
            if not ((scores >= 0) & (scores <= 1)).all():
                return False
    return bool(scores.any())


def _is_misread(config: Config) -> bool:
    """Unless the spec says that they are logits, or the user's own loss reads them."""
    is_guessed = config.values.get("scores_are", "auto") == "auto"
    return is_guessed and not is_reference(component_of(config.training.loss).name)


def keyword_types(arm: Arm) -> Iterator[str]:
    signature = arm.signature()
    for key, name, axis in arm.keywords():
        complaints = (signature.mistyped(name, value) for value in some_values(axis))
        if complaint := next(filter(None, complaints), None):
            yield f"by its annotation, {key} {complaint} Correct the one or the other."
        elif _is_zero_or_one(axis):
            yield (
                f"{key} takes only the values 0 and 1. For the numbers between, annotate it as a "
                "float or write `min: 0.0`; otherwise write [0, 1]."
            )


def _is_zero_or_one(axis: Choice | Range) -> bool:
    return isinstance(axis, Range) and axis.whole and (axis.min, axis.max) == (0, 1)


def idle_keywords(arm: Arm) -> Iterator[str]:
    for key, groups in arm.suspect_keywords.items():
        if all_alike(groups, Config.checksums_as_trained):
            option = TRAINING_OPTIONS.get(key.removeprefix("options."))
            advice = (
                f"Sweeper does the training, so give training.{option} instead."
                if option
                else "Check its spelling and that the model uses it, or take it out of the spec."
            )
            yield (
                f"{key} changed nothing in {arm.space.target}: neither its weights, nor its "
                f"scores, nor its first training steps. {advice}"
            )


def own_components(arm: Arm) -> Iterator[str]:
    """One config for each set of the user's loss, optimiser and transform that the arm may use."""
    seen = set()
    for contestant, space in arm.contestants.items():
        if not any(is_reference(name) for _, name in space.components):
            continue
        base = next(arm.configs_of(contestant))
        axes = arm.sweep.varied.get(arm.name, {}) | space.searched
        searched = [key for key in COMPONENTS if key in space.searched]
        others = [base.with_value(key, value) for key in searched for value in space.listed(key)]
        for config in (base, *others):
            if (names := tuple(config.values[key] for key in COMPONENTS)) not in seen:
                seen.add(names)
                yield from _of_components(config, axes)


def _of_components(config: Config, axes: dict[str, Choice | Range]) -> Iterator[str]:
    """`axes` are searched or varied around `config`."""
    own = {key: name for key in COMPONENTS if is_reference(name := config.values[key])}
    if not own or not config.training.epochs:
        return
    if _trained(config) != _trained(config, resumed=True):
        yield (
            f"with {', '.join(own.values())}, a resumed trial would not end as one that ran "
            "straight. Draw from torch, np.random or random, which Sweeper seeds, and keep state "
            "in an attribute of the model, the loss or the optimiser, not in a global."
        )
        return
    for key, axis in axes.items():
        component = "training.optimizer" if key == "training.lr" else key.rpartition(".")[0]
        # A schedule's keywords may take many epochs to show.
        if component not in own or component == "training.schedule":
            continue
        outcome = _transformed if component == "training.transform" else _trained
        if all_alike([[config.with_value(key, value) for value in some_values(axis)]], outcome):
            yield (
                f"{key} changed nothing in a short rehearsal. Check that {own[component]} uses "
                "it, or take it out of the search."
            )
        elif _is_zero_or_one(axis):
            yield (
                f"{key} takes only the values 0 and 1. For the numbers between, write `min: 0.0`; "
                "otherwise write [0, 1]."
            )


def _trained(config: Config, resumed: bool = False) -> bytes:
    options, state = config.training.model_copy(update={"epochs": _EPOCHS}), None
    stretches = [[epoch] for epoch in range(_EPOCHS)] if resumed else [list(range(_EPOCHS))]
    for epochs in stretches:
        with config.built() as model:
            shake(model, 0.02)
            learner = Learner(model, options, _STEPS, torch.device("cpu"))
            if state:
                learner.restore(safetensors.torch.load(state))
            for epoch in epochs:
                seed_generators(epoch, cuda=False)
                for _ in range(_STEPS):
                    learner.step(config.batch(_BATCH))
            state = serialise(learner.state())
    return serialise(model.state_dict())


def _transformed(config: Config) -> bytes:
    with forked_generators(SEED):
        batch = BatchTransform(config.training.transform)(config.batch(_TRANSFORMED_IMAGES))
    return batch.images.numpy().tobytes()


def whole_trial(arm: Arm) -> Iterator[str]:
    """All that a trial asks of the user's code: training, checkpoints, scoring and loading."""
    configs, failures = arm.neighbours, []
    for config in configs:
        try:
            yield from _short_trial(config)
        except (Exception, SystemExit) as error:
            failures.append((config, describe_error(error)))
    if not failures:
        return
    config, reason = failures[0]
    if len(failures) == len(configs):
        raise Refusal(
            f"arms.{arm.name}: every trial would fail with {reason}. "
            "To look into it, use `sweeper run --debug`."
        )
    settings = wording.settings({key: config.values[key] for key in arm.space.searched})
    yield (
        f"{len(failures)} of {len(configs)} configs failed a short rehearsal, so it would be "
        f"tuned less than its rivals. With {settings}, it raised {reason}."
    )


def _short_trial(config: Config) -> Iterator[Note]:
    with config.built() as model:
        learner = config.learner(model)
        # An epoch's last batch has a size of its own.
        smallest = min(2, config.training.batch_size)
        for count in (smallest, smallest + 1) if config.training.epochs else ():
            learner.step(config.batch(count))
        learner.restore(safetensors.torch.load(serialise(learner.state())))
        own = without_priors(model)
        returns_several = (
            isinstance(own, CustomModel)
            and config.training.epochs
            and isinstance(own.module(sample_images(own.task, 2)), tuple | list)
        )
        with learner.scoring([config.batch(2)]):
            for count in (3, 1):
                shape = list(_scores(model, config.images(count)).shape)
                if shape != [count, config.task.classes]:
                    images = wording.counted(count, "image")
                    raise ValueError(f"it gave scores {shape} for {images}")
            weights = serialise(model.state_dict())
    with config.built() as loaded, torch.no_grad():
        loaded.load_state_dict(safetensors.torch.load(weights))
    if returns_several:
        yield Note(
            f"{config.model} returns several outputs in training. Unless training.loss reads "
            "the others, only the first is trained on."
        )
    if isinstance(own, CustomModel) and own.scores_are == "probabilities":
        yield Note(
            f"{config.model} returns probabilities, so the loss takes their logarithms as logits."
        )
