"""The named parts of any model, and which of its weights are the head."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from torch import nn

from sweeper.errors import InputError, suggest
from sweeper.user_code.isolation import forked_generators, quietly
from sweeper.vision.models import registry
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.adapter import CustomModel
from sweeper.vision.models.with_priors import without_priors

HEAD, BODY = "head", "body"
COMPILED = "_orig_mod."
_WRAPPERS = ("module.", "model.", "network.")
"""What DataParallel, Lightning and Sweeper itself put before every key."""

Head = dict[str, list[int]]
"""For each key of a state dict, the dimensions that grow with the number of classes."""
_HEADS: dict[str, Head] = {}


def head_of(model: Model) -> Head:
    """What has another shape in the same model for one more class."""
    shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
    if (known := repr((model.built_from, model.task, shapes))) not in _HEADS:
        try:
            with forked_generators(seed=0), quietly():
                task = replace(model.task, classes=model.task.classes + 1)
                twin = registry.build(*model.built_from, task).state_dict()
        except InputError:  # Its constructor has the number of classes written in.
            _HEADS[known] = _last_layer(model)
        else:
            _HEADS[known] = {
                key: [dim for dim, size in enumerate(shape) if size != twin[key].shape[dim]]
                for key, shape in shapes.items()
                if key in twin and twin[key].dim() == len(shape) and twin[key].shape != shape
            }
    return _HEADS[known]


def _last_layer(model: Model) -> Head:
    """Of those whose weights have a row for each class."""
    rows = (model.task.classes,)
    weights = {key: each for key, each in model.named_parameters() if each.shape[:1] == rows}
    layers = [key.rpartition(".")[0] for key, weight in weights.items() if weight.dim() > 1]
    return {key: [0] for key in weights if [key.rpartition(".")[0]] == layers[-1:]}


def rates_by_weight(model: Model, rates: Mapping[str, float]) -> dict[nn.Parameter, float]:
    """Of the weights in these parts. Where parts overlap, the narrower one decides."""
    parts = {name: _weights_in(model, name.replace("/", ".")) for name in rates}
    widest_first = sorted(parts, key=lambda name: (-len(parts[name]), len(name), name))
    found = {weight: rates[name] for name in widest_first for weight in parts[name]}
    if found and all(found.get(weight) == 0 for weight in model.parameters()):
        raise InputError(
            "training.part_lr: this freezes the whole model. To only score it, write `epochs: 0`."
        )
    return found


def _weights_in(model: Model, part: str) -> set[nn.Parameter]:
    own = without_priors(model)
    module = own.module if isinstance(own, CustomModel) else own
    weights = dict(module.named_parameters(remove_duplicate=False))
    short = unwrapped(weights)
    spellings = (*short.items(), *((key, key) for key in weights))
    if found := {weights[key] for name, key in spellings if f"{name}.".startswith(f"{part}.")}:
        return found
    if part in (HEAD, BODY) and (keys := head_of(model)):
        head = {each for key, each in model.named_parameters(remove_duplicate=False) if key in keys}
        return head if part == HEAD else set(weights.values()) - head
    raise InputError(f"training.part_lr: the model has no part {part!r}. {_offer(part, short)}")


def _offer(part: str, keys: Iterable[str]) -> str:
    """The parts at the level where the name goes astray."""
    prefix = f"{part}."
    while prefix and not any(key.startswith(prefix) for key in keys):
        prefix = prefix[: prefix.rfind(".", 0, -1) + 1]
    below = (key.removeprefix(prefix) for key in keys if key.startswith(prefix))
    names = list(dict.fromkeys(prefix + key.partition(".")[0] for key in below))
    hint = suggest(part, [*names, HEAD, BODY])
    return f"{hint} " * hint.endswith("?") + (
        f"It has {', '.join(names)}. `{HEAD}` is what depends on the number of classes, and "
        f"`{BODY}` is the rest."
    )


def freeze(model: nn.Module, weights: set[nn.Parameter]) -> None:
    """Their layers go into eval mode, so that batch norms keep their statistics too."""
    for layer in model.modules():
        if (own := set(layer.parameters())) and own <= weights:
            layer.eval()
    for weight in weights:
        weight.requires_grad_(False)


def unwrapped(keys: Iterable[str]) -> dict[str, str]:
    """Each key by its name without the wrappers that all the keys have."""
    names = {key.replace(COMPILED, ""): key for key in keys}
    while len(firsts := {name.partition(".")[0] + "." for name in names}) == 1:
        [first] = firsts
        if first not in _WRAPPERS or first[:-1] in names:
            break
        names = {name.removeprefix(first): key for name, key in names.items()}
    return names
