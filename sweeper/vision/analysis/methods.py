"""What a methods paragraph says of the images, and of how models were trained on them."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

from sweeper.record.snapshot import Snapshot
from sweeper.spec.space import Space
from sweeper.text import prose, wording
from sweeper.text.prose import code
from sweeper.user_code import is_well_formed
from sweeper.verdict.methods.design import by_company, named
from sweeper.vision.metrics import set_of
from sweeper.vision.problem import Problem, problem_of
from sweeper.vision.suite import ATTACKS, GROUP, SHIPPED_GROUP, Entry

_PUBLISHED = {
    "mnist": "MNIST",
    "mnist-sample": "a subset of MNIST",
    "multimnist": "overlapping pairs that we generated from MNIST digits",
    "multimnist-sample": "overlapping pairs that we generated from a subset of MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "smallnorb": "smallNORB",
    "usps": "USPS",
}
_SCORED = _PUBLISHED | {
    "affnist": "regenerated from the held-out images by affNIST's recipe, not the published set",
    "affnist-official": "the published affNIST test set",
    "multimnist": "overlapping pairs that we generated from the held-out images",
    "mnist-c": "the published MNIST-C",
    "rotated": "the held-out images turned by random angles",
    "unseen": "the held-out domain",
    "novel-azimuths": "azimuths that training left out",
    "novel-elevations": "elevations that training left out",
}
_SPLITS = {"train": "training", "val": "validation", "test": "test"}
_OPTIMISERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD"}
_SCHEDULES = {"one_cycle": "one-cycle"}
_NEEDS = {"momentum": ("optimizer", "sgd"), "lr_decay": ("schedule", "exponential")}
"""Options that matter only beside a value of another."""
_TOLD_APART = ("precision", "capture", "compile", "eval_every", "keep", "augment.severity")


def sentences(snapshot: Snapshot) -> Iterator[str]:
    yield from _data(snapshot)
    yield from _scored_sets(snapshot)
    spaces = snapshot.sweep.contestants
    trained = {
        name: space
        for name, space in spaces.items()
        if space.kind == "model" and space.fixed.get("training.epochs") != 0
    }
    used = {name: [*_training(s), *_precision(snapshot, name)] for name, s in trained.items()}
    seen: set[str] = set()
    for names, phrases in by_company(used).items():
        who = f" of {named(snapshot.sweep, names)}" * (len(spaces) > 1)
        yield f"Training{who} {'also ' * seen.issuperset(names)}used {prose.series(phrases)}."
        seen.update(names)


def _data(snapshot: Snapshot) -> Iterator[str]:
    blocks = snapshot.sweep.data_blocks
    tasks = [problem_of(each).task for each in snapshot.sweep.by_setting().values()]
    sizes = _sizes(snapshot, {"train": "train", "val": "val/clean", "test": "test/clean"})
    classes = prose.counted((task.classes for task in tasks), "class", "classes")
    sources = _either(_source(block["train"]) for block in blocks)
    canvas = _either(f"{block['canvas']}×{block['canvas']}" for block in blocks)
    shift = _either(str(block["shift"]) for block in blocks)
    moved = f" and shifted at random by up to {shift} pixel{'s' * (shift != '1')}" * (shift != "0")
    yield (
        f"The data came from {sources} ({'; '.join(filter(None, [classes, sizes]))}), with each "
        f"image placed on a canvas of {canvas} pixels{moved}."
    )
    if not sizes and (caps := [b["train_size"] for b in blocks if b["train_size"] != "all"]):
        yield f"We trained on at most {max(caps):,} images."
    own = [block["train"] for block in blocks if isinstance(block["train"], dict)]
    if groups := [train["group"] for train in own if train["set"] == "own" and train.get("group")]:
        yield f"Images with the same {_either(map(code, groups))} were kept in the same split."
    if blocks[0]["folds"]:
        yield f"Each test split was one of {prose.counted(blocks[0]['folds'], 'fold')} of the data."
    if len(held := {block["hold_out"] for block in blocks}) == 1 and (domain := held.pop()):
        yield f"The domain {code(domain)} was held out of all three splits."


def _either(phrases: Iterable[str]) -> str:
    return wording.listed(dict.fromkeys(phrases), "or")


def _source(train: str | Entry) -> str:
    entry = {"set": train} if isinstance(train, str) else train
    if entry["set"] not in _PUBLISHED:
        return _own(entry)
    options = _options(entry)
    return _PUBLISHED[entry["set"]] + f" with {options}" * bool(options)


def _own(entry: Entry) -> str:
    """Without the folders above it, which say nothing to a reader."""
    path = entry.get("path", entry["set"])
    return code(path if is_well_formed(path) else PurePath(path).name or path)


def _options(entry: Entry) -> str:
    given = {k: v for k, v in entry.items() if k not in ("set", "name", "of", "climbs")}
    return ", ".join(f"{code(k)} = {_value(v)}" for k, v in given.items() if v is not None)


def _value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"{{{', '.join(map(prose.value, value))}}}"
    return prose.value(value)


def _sizes(snapshot: Snapshot, keys: dict[str, str]) -> str:
    """As in `500 to 900 training and 100 test images`, where every setting recorded them."""
    recorded, parts = [within.header.sizes for within in snapshot.by_setting.values()], []
    for split, key in keys.items():
        if all(key in sizes for sizes in recorded):
            parts.append(f"{prose.span([sizes[key] for sizes in recorded])} {_SPLITS[split]}")
    return f"{wording.listed(parts)} images" if parts else ""


def _scored_sets(snapshot: Snapshot) -> Iterator[str]:
    problems = [problem_of(each) for each in snapshot.sweep.by_setting().values()]
    entries = {repr(entry): (entry, each) for each in problems for entry in each.data["score"]}
    later = {repr(entry): (entry, each) for each in problems for entry in each.later_sets}
    measured = {set_of(metric) for trial in snapshot.trials for metric in trial.metrics}
    for lead, listed in (("We also evaluated on", entries), ("Afterwards we evaluated on", later)):
        own = {key: each for key, each in listed.items() if each[0]["name"] in measured}
        sizes = {key: _size_of(snapshot, *each) for key, each in own.items()}
        shared = sizes[next(iter(own))] if len(own) > 1 and len(set(sizes.values())) == 1 else ""
        sets = [
            _scored_set(entry, problem, "" if shared else sizes[key])
            for key, (entry, problem) in own.items()
        ]
        if sets:
            yield f"{lead} {wording.listed(sets)}{f', each with {shared}' * bool(shared)}."


def _scored_set(entry: Entry, problem: Problem, sizes: str) -> str:
    name = entry["name"]
    facts = [_kind(entry), "" if entry["set"] == "own" else _options(entry), sizes]
    if name in problem.zero_shot_sets:
        facts.append("zero-shot, as training saw single objects only")
    if entry["set"] in ATTACKS and problem.suite.is_flawed(f"test/{name}"):
        facts.append("run on the training loss, which overstates robustness")
    return f"{code(name)} ({'; '.join(filter(None, facts))})"


def _size_of(snapshot: Snapshot, entry: Entry, problem: Problem) -> str:
    """Nothing for a group, whose members give their own, or for levels that differ in size."""
    singles = problem.suite.singles_of(entry["name"])
    sizes = {
        _sizes(snapshot, {split: f"{split}/{name}" for split in ("val", "test")})
        for name in singles
    }
    if entry["set"] == GROUP or len(sizes) > 1:
        return ""
    return (text := sizes.pop()) + " per level" * bool(text and singles[1:])


def _kind(entry: Entry) -> str:
    kind = entry["set"]
    if kind == GROUP:
        return f"the group of {prose.codes(entry['of'])}"
    if kind == SHIPPED_GROUP:
        return f"{prose.counted(len(entry['of']), 'corruption')} that Sweeper generated"
    if kind in ATTACKS:
        return f"a white-box {kind.upper()} attack on each model"
    if kind == "own":
        return f"images from {_own(entry)}"
    if is_well_formed(kind):
        return f"made by our code {code(kind)}"
    return _SCORED.get(kind) or f"generated by Sweeper's {code(kind)}"


def _training(space: Space) -> Iterator[str]:
    """Its fixed options, but for those that are switched off."""
    fixed = {
        key.removeprefix("training."): value
        for key, value in space.fixed.items()
        if key.startswith("training.")
    }
    may_stop = any(
        filter(None, space.listed("training.patience") + space.listed("training.stop_at"))
    )
    switches = [key for key, value in fixed.items() if key.startswith("augment.") and value is True]
    first = ("optimizer", "epochs", "batch_size", "lr", "schedule")
    for key in dict.fromkeys([*(key for key in first if key in fixed), *fixed]):
        value, is_rate = fixed[key], key.startswith("part_lr.") and fixed[key] is not None
        if key in _NEEDS and _NEEDS[key][1] not in space.listed(f"training.{_NEEDS[key][0]}"):
            continue
        if key not in (*_TOLD_APART, *switches) and (value or is_rate):
            yield _training_option(key, value, may_stop)
    if switches:
        yield f"augmentation ({', '.join(code(key.partition('.')[2]) for key in switches)})"
    if fixed.get("augment.corruption") and "augment.severity" in fixed:
        yield f"a severity of {prose.value(fixed['augment.severity'])} for its corruptions"
    keep = fixed.get("keep")
    if keep == "best" or (keep == "auto" and fixed.get("patience")):
        yield "the weights of the best epoch on validation data for the final scores"


def _training_option(key: str, value: Any, may_stop: bool) -> str:
    shown = _value(value)
    match key.split(".", 1):
        case ["optimizer"]:
            return _OPTIMISERS.get(str(value)) or f"the optimiser {shown}"
        case ["epochs"]:
            return "at most " * may_stop + prose.counted(value, "epoch")
        case ["batch_size"]:
            return f"batches of {shown}"
        case ["lr"]:
            return f"a learning rate of {shown}"
        case ["schedule"] if value in ("constant", "exponential", "one_cycle", "cosine"):
            article = "an" if value == "exponential" else "a"
            return f"{article} {_SCHEDULES.get(value, value)} learning-rate schedule"
        case ["momentum" | "weight_decay" | "label_smoothing"]:
            return f"{key.replace('_', ' ')} {shown}"
        case ["patience"]:
            return f"early stopping with a patience of {prose.counted(value, 'epoch')}"
        case ["weights"]:
            return f"initial weights from {code(PurePath(value).name)}"
        case ["loss" | "transform" | "schedule"]:
            return f"the {key} {shown}"
    return f"{code(key)} = {shown}"


def _precision(snapshot: Snapshot, contestant: str) -> Iterator[str]:
    """Only if that of every complete trial is known."""
    space, used = snapshot.sweep.contestants[contestant], set()
    for trial in snapshot.trials:
        if trial.contestant == contestant and trial.state == "complete":
            asked = space.values(trial.point).get("training.precision", "auto")
            used.add(trial.environment.get("auto_precision", "") if asked == "auto" else asked)
    if used and all(used):
        yield f"{_either(sorted(used))} precision"
