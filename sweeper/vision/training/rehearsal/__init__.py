"""Trying each arm on a few made-up images, before any trial is spent on it."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sweeper.runtime.workers_code import code_for_workers
from sweeper.spec.sweep import Sweep
from sweeper.trainer import Rehearsal
from sweeper.vision.training.rehearsal import checks
from sweeper.vision.training.rehearsal.checks import Note, Refusal
from sweeper.vision.training.rehearsal.configs import Arm

_MOST_SECONDS = 90


class Check(NamedTuple):
    find: Callable[[Arm], Iterable[str]]
    """Gives warnings and notes, or raises a Refusal."""
    applies: Callable[[Arm], object]
    trains: bool = False
    is_thorough: bool = False
    """Whether only `sweeper check` takes the time."""


CHECKS = (
    Check(checks.weights_fit, lambda arm: any(arm.space.listed("training.weights"))),
    Check(checks.parts_exist, lambda arm: arm.has_part_rates),
    Check(checks.structure, lambda arm: arm.space.is_users_own),
    Check(checks.randomness, lambda arm: arm.space.is_users_own),
    Check(checks.bounded_scores, lambda arm: arm.space.is_users_own),
    Check(checks.keyword_types, lambda arm: arm.space.is_users_own),
    Check(checks.loss_fits, lambda arm: arm.trains_adversarially and not arm.has_begun),
    Check(checks.whole_trial, lambda arm: arm.has_users_code, trains=True, is_thorough=True),
    Check(checks.idle_keywords, lambda arm: arm.suspect_keywords, trains=True),
    Check(checks.own_components, lambda arm: arm.has_own_components, trains=True),
)


def rehearse(sweep: Sweep, begun: Collection[str] = (), thorough: bool = False) -> Rehearsal:
    """Raises InputError for an arm whose results would be wrong without any error.

    Arms that have `begun` go on as they began, with warnings. Before a run, a model that crashes or
    hangs in training must cost only its own trials, so the checks that train are left to a process
    of their own. Most sweeps need none of them.
    """
    arms = [Arm(sweep, name, name in begun) for name in sweep.arm_names]
    found = list(_findings(_due(arms, [check for check in CHECKS if not check.trains])))
    due = _due(arms, [c for c in CHECKS if c.trains and (thorough or not c.is_thorough)])
    found += _findings(due) if thorough or not due else _in_another_process(sweep, due)
    notes = [str(text) for text in found if isinstance(text, Note)]
    return Rehearsal(notes, [text for text in found if not isinstance(text, Note)])


_Due = list[tuple[Arm, Callable[[Arm], Iterable[str]]]]


def _due(arms: list[Arm], wanted: list[Check]) -> _Due:
    return [(arm, check.find) for arm in arms for check in wanted if check.applies(arm)]


def _findings(due: _Due) -> Iterator[str]:
    for arm, find in due:
        found: list[str] = []
        try:
            found.extend(find(arm))
        except Refusal:
            raise
        except (Exception, SystemExit):
            pass  # `whole_trial` and the trials themselves report an error in the user's code.
        yield from (type(text)(f"{arm.name}: {text}") for text in dict.fromkeys(found))


def _in_another_process(sweep: Sweep, due: _Due) -> list[str]:
    """What was found until it ended. The trials will show what made it crash or hang."""
    with TemporaryDirectory() as folder:
        answer = Path(folder, "warnings.txt")
        answer.touch()
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-c", f"from {__name__} import _serve; _serve()", answer],
                input=pickle.dumps((code_for_workers(sweep), due)),
                capture_output=True,
                timeout=_MOST_SECONDS,
            )
        return answer.read_text(encoding="utf-8").splitlines()


def _serve() -> None:
    code, due = pickle.load(sys.stdin.buffer)
    code.open()
    with Path(sys.argv[1]).open("w", encoding="utf-8") as answer:
        for warning in _findings(due):
            print(warning, file=answer, flush=True)
