"""A running sweep on stderr: a live display in a terminal, plain lines anywhere else."""

import time
from typing import Self

from rich import progress
from rich.console import Console
from rich.text import Text

from sweeper.record.locations import redact
from sweeper.record.trials import Evaluation, Trial
from sweeper.spec.notes import search_notes
from sweeper.spec.settings import describe_settings
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.text.terminal import printable

_STYLES = {"complete": "green", "pruned": "dim", "interrupted": "yellow"}


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=24),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._tasks: dict[str, progress.TaskID] = {}
        self._over = self._total = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def notify(self, message: str, style: str = "") -> None:
        """Safe to call from any thread."""
        stamp = "" if self._console.is_terminal else time.strftime("%H:%M:%S ")
        self._console.print(Text(stamp + printable(redact(message)), style), soft_wrap=True)

    def say_in_log(self, message: str) -> None:
        """For what the live display shows anyway."""
        if not self._console.is_terminal:
            self.notify(message)

    def begin(self, sweep: Sweep, trials: list[Trial]) -> None:
        self._objective, self._about = sweep.objective, "~" * bool(sweep.search.training_time)
        self._has_searches = sweep.search.searches > 1
        self._over = sum(trial.is_over for trial in trials)
        self._steps = {name: each.trainer.step_label for name, each in sweep.contestants.items()}
        data = f" on {sweep.training_set}" if sweep.data else ""
        data += f", in each of {describe_settings(sweep.settings)}" if sweep.settings else ""
        resumed = f", {self._over} trials already done" if trials else ""
        self.notify(f"Sweep {sweep.name}{data}: {', '.join(sweep.contestants)}{resumed}.")
        for note in search_notes(sweep):
            self.notify(note)
        self._overall = self._bars.add_task(sweep.name, total=None, status="starting Ray")
        self._bars.start()

    def expect(self, remaining: int) -> None:
        """At most so many trials are running or yet to run. A budget in time makes it a guess."""
        self._total = self._over + remaining
        self._count()

    def started(self, trial: Trial, probing: bool) -> None:
        status = "probing" if probing else "confirming" if trial.stage == "confirm" else "training"
        done = trial.curve[-1].percent if trial.curve else None
        total = None if probing or done is None else 100
        task = self._bars.add_task(
            f"  {trial.key}", total=total, completed=done or 0, status=status
        )
        self._tasks[trial.key] = task
        if trial.curve and not probing:
            steps = f"{trial.curve[-1].step:,} {self._steps[trial.contestant]}"
            self.notify(f"{trial.key} resumes after {steps}.")

    def evaluated(self, trial: Trial, evaluation: Evaluation) -> None:
        if self._objective not in evaluation.metrics:
            return
        status = self._score(evaluation.metrics)
        task = self._tasks[trial.key]
        total = None if evaluation.percent is None else 100
        self._bars.update(task, total=total, completed=evaluation.percent, status=status)

    def ended(self, trial: Trial) -> None:
        self.dismiss(trial)
        self._over += trial.is_over
        self._count()
        outcome = self._score(trial.metrics) if trial.state in ("complete", "pruned") else ""
        about = "confirmation" if trial.stage == "confirm" else wording.settings(trial.point)
        varied = trial.contestant.removeprefix(arm_of(trial.contestant))
        search = f"search {trial.search}" * (self._has_searches or trial.search > 0)
        count = f"[{self._over}/{self._about}{self._total}]"
        parts = [f"{count} {trial.key} {trial.state}", outcome, varied]
        message = "  ".join(filter(None, [*parts, trial.setting, search, about, trial.reason]))
        self.notify(message, _STYLES.get(trial.state, "red"))

    def dismiss(self, trial: Trial) -> None:
        self._bars.remove_task(self._tasks.pop(trial.key))

    def _count(self) -> None:
        status = f"{self._over} of {self._about}{self._total} trials"
        self._bars.update(self._overall, total=self._total, completed=self._over, status=status)

    def _score(self, metrics: dict[str, float]) -> str:
        return f"{self._objective} {wording.level(metrics[self._objective], self._objective)}"
