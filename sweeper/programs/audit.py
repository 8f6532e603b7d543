"""The audit's rules for programs, whose options Sweeper knows only by their names.

Arms of one program are compared option by option, as those of any trainer are. These rules are for
what is left: the program's own defaults, and rivals that are different programs.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.metrics import in_split
from sweeper.spec.space import Space, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.audit import GIVE_THE_SAME, keys_for, role_of
from sweeper.verdict.findings import Found, Rule, among, by_arm, values_of
from sweeper.verdict.judge import Judge

_KINDS = ("function", "command")
_BUDGETS = ("epochs", "steps")
_NUMBER_IN_COMMAND = re.compile(r"(?<!\S)[-+]*([\w.-]+)(?:=|\s+)(\d*\.?\d+(?:e-?\d+)?)(?!\S)")
"""`--epochs 20`, or Hydra's `trainer.max_epochs=20`."""
Pair = tuple[str, str]


def options_left_to_defaults(sweep: Sweep) -> Found:
    spaces, unequal = sweep.contestants, defaultdict(list)
    for a, b in _pairs(sweep, of_one_program=True):
        for key in sorted(_keys(spaces[a]) ^ _keys(spaces[b])):
            unequal[key].append((a, b))
    for key, pairs in unequal.items():
        offered = {name: _offered(spaces[name], [key]) for name in among(sweep, pairs)}
        yield offered, f"{key} differs: {by_arm(offered)}. {GIVE_THE_SAME}"


def unequal_training_lengths(sweep: Sweep) -> Found:
    for role in _BUDGETS:
        if offered := _unequal_in(sweep, role):
            message = (
                f"Unequal budgets: the number of {role} is {by_arm(offered)}. The arm that trains "
                "longer has an advantage, so give each the same."
            )
            yield offered, message


def unequal_learning_rates(sweep: Sweep) -> Found:
    if offered := _unequal_in(sweep, "learning rate"):
        message = (
            f"The learning rate differs: {by_arm(offered)}. Different programs may need different "
            "rates, but make sure that each arm's range holds its best."
        )
        yield offered, message


def options_of_one_name(sweep: Sweep) -> Found:
    spaces, unequal = sweep.contestants, defaultdict(list)
    for a, b in _pairs(sweep, of_one_program=False):
        ours, theirs = _by_name(spaces[a]), _by_name(spaces[b])
        for name, keys in ours.items():
            if name in theirs and _values(spaces[a], keys) != _values(spaces[b], theirs[name]):
                unequal[name].append((a, b))
    for name, pairs in unequal.items():
        offered = {c: _offered(spaces[c], _by_name(spaces[c])[name]) for c in among(sweep, pairs)}
        message = (
            f"Different programs have an option {name}, with different values: {by_arm(offered)}. "
            "If it means the same in each, give them the same values."
        )
        yield offered, message


def doubtful_readings(snapshot: Snapshot) -> Found:
    """What a winner's seeds noted of a pattern that matched too much, or of a missing metric."""
    found: dict[tuple[str, str], tuple[str, list[str]]] = {}
    for name, evidence in snapshot.evidence.items():
        noted = {k: v for trial in evidence.complete() for k, v in trial.environment.items()}
        for key in (key for key in noted if key.startswith("pattern.")):
            found.setdefault((arm_of(name), key), (noted[key], []))[1].append(name)
    for text, names in found.values():
        yield names, f"{arm_of(names[0])}: {text}"


def notes(judge: Judge) -> Iterator[str]:
    """What no rule can check, where a program meets a rival that is not the same program."""
    sweep, metric = judge.sweep, judge.metric
    if sweep.settings and any(space.kind in _KINDS for space in sweep.contestants.values()):
        yield (
            "A program gets a setting's data from `trial.dataset` alone. One that reads its own "
            "trains alike in every setting, and perhaps on what it is then tested on."
        )
    if not _pairs(sweep, of_one_program=False):
        return
    note = (
        "The audit can't see inside a program, so check for yourself that the arms have the same "
        "data, augmentation and length of training."
    )
    if metric in sweep.declared or in_split(metric, "val") in sweep.declared:
        note += f" Each measures {metric} for itself, so check that they do so in the same way."
    yield note


def _unequal_in(sweep: Sweep, role: str) -> dict[str, str]:
    """What different programs are given for the options of that role, where they differ in it."""
    spaces = {name: _with_numbers_in_command(space) for name, space in sweep.contestants.items()}
    keys = {name: keys_for(space, role) for name, space in spaces.items()}
    unequal = [
        (a, b)
        for a, b in _pairs(sweep, of_one_program=False)
        if keys[a] and keys[b] and _values(spaces[a], keys[a]) != _values(spaces[b], keys[b])
    ]
    return {name: _offered(spaces[name], keys[name]) for name in among(sweep, unequal)}


def _with_numbers_in_command(space: Space) -> Space:
    """Those that are written into it count as fixed options, unless an option overrides them."""
    found = _NUMBER_IN_COMMAND.findall(space.target) if space.kind == "command" else []
    written = {
        key: int(text) if text.isdigit() else float(text)
        for key, text in found
        if not space.axis(key)
    }
    return space.model_copy(update={"fixed": written | space.fixed})


def _pairs(sweep: Sweep, of_one_program: bool) -> list[Pair]:
    """The rivals of which at least one is a program."""
    programs = {name: (space.kind, space.target) for name, space in sweep.contestants.items()}
    return [
        (a, b)
        for a, b in rival_pairs(sweep)
        if programs[a][0] in _KINDS or programs[b][0] in _KINDS
        if (programs[a] == programs[b]) == of_one_program
    ]


def _keys(space: Space) -> set[str]:
    return {*space.searched, *space.fixed}


def _by_name(space: Space) -> dict[str, list[str]]:
    """The options that have no known role, with `training.batch_size` as `batch_size`."""
    keys = defaultdict(list)
    for key in (*space.searched, *space.fixed):
        if not role_of(key):
            keys[key.removeprefix("training.").replace("-", "_")].append(key)
    return keys


def _values(space: Space, keys: list[str]) -> set[object]:
    return {values_of(axis) for key in keys if (axis := space.axis(key))}


def _offered(space: Space, keys: list[str]) -> str:
    texts = [wording.axis_values(axis) for key in keys if (axis := space.axis(key))]
    return wording.listed(texts) if texts else "the program's default"


RULES = (
    Rule("doubtful-reading", "high", of_results=doubtful_readings),
    Rule("unequal-options", "medium", of_spec=options_left_to_defaults),
    Rule("unequal-training-lengths", "medium", of_spec=unequal_training_lengths),
    Rule("unequal-learning-rates", "low", of_spec=unequal_learning_rates),
    Rule("same-option-name", "low", of_spec=options_of_one_name),
)
