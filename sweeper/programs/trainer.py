"""What the trainers of functions and of commands share: reading and checking an arm."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from sweeper.errors import InputError
from sweeper.programs.readings import misnamed
from sweeper.record.trials import PRINTED
from sweeper.spec.axes import as_axes, fixed_and_searched, read_axis, settle_axis
from sweeper.spec.space import Range, Space
from sweeper.spec.sweep import Sweep
from sweeper.text import prose
from sweeper.trainer import Rehearsal, Trainer

if TYPE_CHECKING:
    from sweeper.record.snapshot import Snapshot
    from sweeper.verdict.findings import Rule
    from sweeper.verdict.judge import Judge

_OF_AN_AXIS = {*Range.model_fields, "vary", "value"}
_NAME = re.compile(r"(?=.{1,200}$)[\w-]+([./][\w-]+)*")
_OF_LENGTH = re.compile(r"epoch|steps|iter|rounds", re.IGNORECASE)


class ProgramTrainer(Trainer):
    def pruning_defaults(self, sweep: Sweep) -> dict[str, Any]:
        """At the same step, a short training is further through its schedule than a long one."""
        own = (space for space in sweep.contestants.values() if space.trainer is self)
        may_differ = any(_OF_LENGTH.search(key) for space in own for key in space.searched)
        return {"pruner": "none"} if may_differ else {}

    def checked(self, sweep: Sweep) -> Sweep:
        for name, declared in sweep.declared.items():
            if complaint := misnamed(name):
                raise InputError(f"metrics: {complaint}")
            if declared.pattern is not None:
                _check_pattern(declared.pattern, f"metrics.{name}.pattern")
        return sweep

    def rehearse(self, sweep: Sweep, begun: Iterable[str], thorough: bool) -> Rehearsal:
        """A program may run for days, so it is only read."""
        arms = {name: sweep.arm(name) for name in sweep.arm_names}
        own = {name: space for name, space in arms.items() if space.trainer is self}
        return Rehearsal(
            [note for name, space in own.items() for note in self.notes(name, space)],
            [text for name, space in own.items() for text in self.warnings(f"arms.{name}", space)],
        )

    def audit_rules(self) -> Sequence["Rule"]:
        from sweeper.programs.audit import RULES

        return RULES

    def verdict_notes(self, judge: "Judge") -> Iterable[str]:
        from sweeper.programs.audit import notes

        return notes(judge)

    def methods(self, snapshot: "Snapshot") -> Iterator[str]:
        """What a program does with its data, the record can't tell."""
        sweep = snapshot.sweep
        own = [
            name for name in sweep.arm_names if isinstance(sweep.arm(name).trainer, ProgramTrainer)
        ]
        if sweep.data:
            yield f"For {prose.codes(own)}, a program with access to these data did the training."
        printed = {n for t in snapshot.trials for n in t.environment.get(PRINTED, "").split(", ")}
        if names := sorted(printed - {""}):
            yield f"We read {prose.codes(names)} from the printed output of the training program."

    def notes(self, arm: str, space: Space) -> Iterable[str]:
        return ()

    def warnings(self, path: str, space: Space) -> Iterator[str]:
        for key, axis in space.searched.items():
            if isinstance(axis, Range) and axis.whole and (axis.min, axis.max) == (0, 1):
                yield f"{path}.{key} takes only 0 and 1. For fractions, write 0.0 and 1.0."


def read_options(
    kind: str,
    body: Mapping[str, Any],
    path: str,
    check: Callable[[str, Any], Any],
    defaults: Mapping[str, Any],
) -> Space:
    """`check` takes an option's name and one of its values, and gives the value as it was meant."""
    axes = {}
    for key, written in _flat({key: value for key, value in body.items() if key != kind}):
        where = f"{path}.{key}"
        if not _NAME.fullmatch(key):
            raise InputError(f"{where}: an option's name has letters, digits and '_-./' only.")
        if key == "seed":
            raise InputError(
                f"{where}: each trial gets its own seed, or the confirmations would all be the "
                "same. Remove this key. To change all the seeds, set search.seed."
            )
        axes[key] = settle_axis(read_axis(written, where), partial(check, key), where)
    given = {key.partition(".")[0] for key in axes}
    left = {key: value for key, value in defaults.items() if key not in given}
    fixed, searched = fixed_and_searched(as_axes(left) | axes)
    return Space(kind=kind, target=body[kind], family=body[kind], fixed=fixed, searched=searched)


def _flat(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """`optimizer: {lr: 0.1}` is the option `optimizer.lr`."""
    for key, written in options.items():
        if isinstance(written, dict) and written and not written.keys() & _OF_AN_AXIS:
            yield from _flat(written, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", written


def _check_pattern(pattern: str, path: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise InputError(f"{path}: this is no regular expression: {error}.") from None
    if groups != 1:
        raise InputError(
            rf"{path}: put one pair of brackets around the number, as in 'loss: (\S+)'. "
            r"Write any other bracket as \( or (?: so that it makes no group."
        )
