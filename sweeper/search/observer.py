"""What the scheduler tells whoever shows a sweep's progress."""

from typing import Protocol

from sweeper.record.trials import Evaluation, Trial
from sweeper.spec.sweep import Sweep


class Observer(Protocol):
    def begin(self, sweep: Sweep, trials: list[Trial]) -> None: ...

    def notify(self, message: str) -> None: ...

    def expect(self, remaining: int) -> None:
        """At most this many trials are running or yet to run."""

    def started(self, trial: Trial, probing: bool) -> None: ...

    def evaluated(self, trial: Trial, evaluation: Evaluation) -> None: ...

    def ended(self, trial: Trial) -> None: ...

    def dismiss(self, trial: Trial) -> None:
        """The trial no longer runs, and there is nothing to say of it."""
