"""The options that release 1 lacked, and the value that each has in a sweep stored without it.

A stored sweep has every option of its own release written out. It is completed from this table as
it is read, so it keeps its behaviour whatever the new option's default is. The tests refuse a new
option that has no line here.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

ADDED: dict[str, dict[str, Any]] = {
    "model.capsnet": {"vote_gain": None, "vote_std": None},
    "model.matrix_capsnet": {"norm": "none", "transform_init": "random"},
    "model.own": {"scores_are": "logits"},
    "priors": {
        "normalise": "none",
        "width_exponent": 0.4,
        "size": None,
        "poses": 1,
        "degrees": 14.0,
        "pooling": "max",
        "pool_in_training": False,
    },
    "model.transforming_autoencoder": {"both_ways": False},
    "training": {
        "loss": None,
        "transform": None,
        "weights": None,
        "label_smoothing": 0.0,
        "max_grad_norm": None,
        "capture": False,
    },
    "search": {
        "parallel": None,
        "learn_from": None,
        "prune_after": 0.25,
        "design": "full",
        "margin": None,
        "max_confirm": 20,
        "searches": 1,
        "max_searches": 1,
        "start_from": [],
        "trial_timeout": None,
        "stall_timeout": None,
    },
    "training.augment": {"corruption": None, "severity": 3.0},
    "data": {"curves": "all"},
    "train.own": {"black": 0.0, "white": None, "merge_sub_folders": True},
    "score.own": {"black": 0.0, "white": None, "merge_sub_folders": True},
    "score.fgsm": {"norm": "linf", "climbs": "training_loss"},
    "score.bim": {"norm": "linf", "climbs": "training_loss"},
}
"""By part of the spec: `search`, `resources`, `data`, `training`, `training.augment`, `priors`,
`model.FAMILY` (`model.own` for users' models), `train.SET` or `score.SET`."""


def header(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored header's JSON in today's format."""
    found = {**stored, "sweep": completed(stored["sweep"])}
    if "extra_sets" in found:
        later = [completed_set(entry) for entry in found.pop("extra_sets").values()]
        scored = [entry["name"] for entry in (*found["sweep"]["data"]["score"], *later)]
        found["sweep"]["facts"] |= {
            "later_sets": later,
            "later_zero_shot": found.pop("extra_zero_shot", []),
            "unchecked_sets": ["clean", *scored],
        }
        found["digests"] = found.pop("image_digests", {})
    return found


def completed(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored sweep's JSON, with the options that were added since it was written."""
    sweep = copy.deepcopy(stored)
    for part in ("search", "resources"):
        sweep[part] = ADDED.get(part, {}) | sweep[part]
    if sweep["data"]:
        for part, options in _data_parts(sweep["data"]):
            options |= ADDED.get(part, {}) | options
        _shorten(sweep["data"])
    if "arms" in sweep:
        sweep["contestants"] = sweep.pop("arms")
        sweep["earlier_contestants"] = sweep.pop("earlier_arms", [])
        for spaces in (sweep["contestants"], *sweep["earlier_contestants"]):
            for space in spaces.values():
                space["target"] = space.pop("model")
        names = ("task", "zero_shot", "weight_files", "loss_requests", "fast_kernels")
        sweep["facts"] = {name: sweep.pop(name) for name in names if name in sweep}
        sweep["facts"]["accuracies"] = sweep.pop("metrics")
    for arm in (
        each for each in sweep["contestants"].values() if each.get("kind", "model") == "model"
    ):
        added = ADDED.get(f"model.{'own' if ':' in arm['target'] else arm['family']}", {}).copy()
        present = arm["fixed"].keys() | arm["searched"].keys()
        # A user's model may have a keyword of the same name as the block.
        for part in ("training", "training.augment", *({"priors"} - present)):
            added |= {f"{part}.{key}": value for key, value in ADDED.get(part, {}).items()}
        arm["fixed"] |= {key: value for key, value in added.items() if key not in present}
    return sweep


def completed_set(entry: dict[str, Any]) -> dict[str, Any]:
    """The same for one scored set."""
    return ADDED.get(f"score.{entry['set']}", {}) | entry


def without_idle_additions(data: dict[str, Any]) -> dict[str, Any]:
    """A `data` block as the earliest release that could mean the same would have stored it."""
    data = copy.deepcopy(data)
    for part, options in _data_parts(data):
        for key, before in ADDED.get(part, {}).items():
            if key in options and options[key] == before:
                del options[key]
    _shorten(data)
    return data


def _data_parts(data: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(data["train"], str):
        data["train"] = {"set": data["train"]}
    yield "data", data
    yield f"train.{data['train']['set']}", data["train"]
    for entry in data["score"]:
        yield f"score.{entry['set']}", entry


def _shorten(data: dict[str, Any]) -> None:
    if data["train"].keys() == {"set"}:
        data["train"] = data["train"]["set"]
