"""Stored records, brought to today's format as they are read. No other code knows of older ones.

Each step takes plain JSON from one released format to the next. It writes out all that the older
format left unsaid, so that a stored sweep never takes a value from one of today's defaults.
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from sweeper.errors import SweeperError

Json = dict[str, Any]

FORMAT = 3
"""The version of everything stored: journals, checkpoints, MLflow runs and their artifacts."""

ADDED_OPTIONS: dict[int, dict[str, Json]] = {
    2: {
        "search": {
            "parallel": None,
            "learn_from": None,
            "prune_after": 0.25,
            "design": "full",
            "margin": None,
            "max_confirm": 20,
            "start_from": [],
            "trial_timeout": None,
            "stall_timeout": None,
        },
        "data": {"curves": "all"},
        "train.own": {"black": 0.0, "white": None, "merge_sub_folders": True},
        "score.own": {"black": 0.0, "white": None, "merge_sub_folders": True},
        "score.fgsm": {"norm": "linf", "climbs": "training_loss"},
        "score.bim": {"norm": "linf", "climbs": "training_loss"},
        "model.capsnet": {"vote_gain": None, "vote_std": None},
        "model.matrix_capsnet": {"norm": "none", "transform_init": "random"},
        "model.transforming_autoencoder": {"both_ways": False},
        "model.own": {"scores_are": "logits"},
        "training": {
            "loss": None,
            "transform": None,
            "weights": None,
            "label_smoothing": 0.0,
            "max_grad_norm": None,
            "capture": False,
        },
        "training.augment": {"corruption": None, "severity": 3.0},
        "priors": {
            "normalise": "none",
            "width_exponent": 0.4,
            "size": None,
            "poses": 1,
            "degrees": 14.0,
            "pooling": "max",
            "pool_in_training": False,
        },
    },
    3: {
        "search": {"searches": 1, "max_searches": 1, "training_time": None},
        "data": {
            "folds": None,
            "fold": None,
            "hold_out": None,
            "metrics": [],
            "probabilities": "auto",
        },
        "training": {"balance": None, "part_lr": {}, "patience": None, "keep": "auto"},
    },
}
"""By format and group: the options that it added, each with the value that behaves as before."""


def check_format(version: int, where: str) -> None:
    if version > FORMAT:
        raise SweeperError(
            f"{where} was written in format {version} by a newer Sweeper; this one reads up to "
            f"format {FORMAT}. Upgrade Sweeper."
        )


def header(stored: Mapping[str, Any]) -> Json:
    steps, found = {2: _header_1_to_2, 3: _header_2_to_3}, copy.deepcopy(dict(stored))
    for version in range(stored["format"] + 1, FORMAT + 1):
        steps[version](found)
    return found | {"format": FORMAT}


def trial(stored: Mapping[str, Any]) -> Json:
    """Each trial says its format, since a journal mixes them. Formats 1 and 2 were alike."""
    found = dict(stored)
    if found.pop("format", 2) < 3:
        found["contestant"] = found.pop("arm")
        found |= {"search": 0, "setting": "", "code": "", "replaced": False}
    return found


def _header_1_to_2(header: Json) -> None:
    sweep = header["sweep"]
    header |= {"extensions": [], "written": {}, "image_digests": {}}
    header |= {"model_warnings": [], "data_warnings": []}
    sweep |= {"varied": {}, "earlier_arms": [], "weight_files": {}, "loss_requests": {}}
    for space in sweep["arms"].values():
        space["first_points"] = []
    _add_options(ADDED_OPTIONS[2], sweep, sweep["arms"].values(), header["extra_sets"].values())


def _header_2_to_3(header: Json) -> None:
    sweep, later_sets = header["sweep"], list(header.pop("extra_sets").values())
    header["digests"] = header.pop("image_digests")
    header |= {"traces": {}, "code": {}, "code_id": "", "replaced": [], "sizes": {}}
    header |= {"names": [], "dropped_weights": [], "has_leftovers": False}

    sweep["contestants"] = sweep.pop("arms")
    sweep["earlier_contestants"] = sweep.pop("earlier_arms")
    versions = sweep["contestants"], *sweep["earlier_contestants"]
    spaces = [space for contestants in versions for space in contestants.values()]
    for space in spaces:
        space |= {"kind": "model", "target": space.pop("model")}
        # Where the count of FLOPs has changed, running the sweep again notices and refuses.
        space.pop("counts_every_product", None)

    facts = {key: sweep.pop(key) for key in ("task", "zero_shot", "weight_files", "loss_requests")}
    scored = [entry["name"] for entry in (*sweep["data"]["score"], *later_sets)]
    sweep |= {"declared": {}, "settings": {}, "varied_data": {}}
    sweep["facts"] = facts | {
        "task": facts["task"] | {"mean": [], "std": []},
        "old_reading": True,
        "accuracies": sweep.pop("metrics"),
        "class_names": [],
        "has_uneven_classes": False,
        "has_majority_class": False,
        "own_metrics": {},
        "later_sets": later_sets,
        "later_zero_shot": header.pop("extra_zero_shot"),
        "unchecked_sets": ["clean", *scored],  # Nothing left copies out of them.
    }
    _add_options(ADDED_OPTIONS[3], sweep, spaces, later_sets)


def _add_options(
    added: Mapping[str, Json], sweep: Json, spaces: Iterable[Json], later_sets: Iterable[Json]
) -> None:
    data = sweep["data"]
    train = data["train"] if isinstance(data["train"], dict) else {"set": data["train"]}
    groups = [(name, sweep[name]) for name in ("search", "resources", "data")]
    groups += [(f"train.{train['set']}", train)]
    groups += [(f"score.{entry['set']}", entry) for entry in (*data["score"], *later_sets)]
    for group, options in groups:
        options |= copy.deepcopy(added.get(group, {})) | options
    data["train"] = train if len(train) > 1 else train["set"]

    for space in spaces:
        options = dict(
            added.get(f"model.{'own' if ':' in space['family'] else space['family']}", {})
        )
        present = space["fixed"].keys() | space["searched"].keys()
        # A user's model may have a keyword that is called `priors`.
        for group in ("training", "training.augment", *({"priors"} - present)):
            options |= {f"{group}.{key}": value for key, value in added.get(group, {}).items()}
        # An empty group has no keys.
        space["fixed"] |= {k: v for k, v in options.items() if k not in present and v != {}}
