"""Choosing among configs: pure functions of trial records, shared by the search and by queries."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from sweeper.record.trials import Stage, Trial
from sweeper.spec.metrics import PARAMS
from sweeper.vision.metrics import is_accuracy, is_calibration, is_minimised

_WORST_LOG_LOSS = -math.log(1e-12)
"""Scoring gives no label a lower probability."""


def diverged_score(metric: str) -> float | None:
    """What a seed that diverged counts as: the worst that the metric can be, if it has a worst."""
    if is_calibration(metric):
        return _WORST_LOG_LOSS if metric.endswith("/log_loss") else 1.0
    return 0.0 if is_accuracy(metric) else None


@dataclass
class Candidate:
    """One config in one search of a contestant, with all its trials."""

    search: list[Trial] = field(default_factory=list)
    confirmations: list[Trial] = field(default_factory=list)

    @property
    def first(self) -> Trial:
        return self.search[0]

    @property
    def shown(self) -> Trial:
        """The trial that stands for it: the first whose weights were kept, if any were."""
        confirmed = [trial for trial in self.confirmations if trial.state == "complete"]
        return next((t for t in (*self.search, *confirmed) if t.has_weights), self.first)

    def is_complete(self, repeats: int) -> bool:
        return sum(trial.state == "complete" for trial in self.search) >= repeats

    def missing_repeats(self, stage: Stage, wanted: int) -> list[int]:
        """Those without a trial. A failed confirmation says nothing, so it counts as missing."""
        standing = [trial for trial in self.confirmations if trial.state != "failed"]
        begun = {trial.repeat for trial in (self.search if stage == "search" else standing)}
        return [repeat for repeat in range(wanted) if repeat not in begun]

    def has(self, metric: str) -> bool:
        return all(metric in trial.metrics for trial in self.search)

    def mean(self, metric: str) -> float:
        """Over the search stage."""
        return fmean(trial.metrics[metric] for trial in self.search)

    def loss(self, metric: str) -> float:
        """The mean, signed so that lower is better, and rounded so that equal scores tie."""
        return round(self.mean(metric), 12) * (1 if is_minimised(metric) else -1)

    @property
    def tested(self) -> list[Trial]:
        """The trials that its test figures come from: its confirmations, if it has any."""
        trials = self.confirmations or self.search
        return [trial for trial in trials if trial.state == "complete" and trial.is_tested]

    @property
    def diverged(self) -> int:
        return sum(trial.state == "diverged" for trial in self.confirmations)

    def reported(self, metric: str) -> float | None:
        """The mean over the search stage or, for a test figure, over the confirmations."""
        is_test = metric.startswith("test/")
        trials = self.tested if is_test else self.search
        if not trials or not all(metric in trial.metrics for trial in trials):
            return None
        scores = [trial.metrics[metric] for trial in trials]
        if is_test and (worst := diverged_score(metric)) is not None:
            scores += [worst] * self.diverged
        return fmean(scores)


def candidates(trials: Iterable[Trial]) -> list[Candidate]:
    grouped: dict[tuple[str, int, str], Candidate] = {}
    for trial in sorted(trials, key=lambda trial: trial.number):
        candidate = grouped.setdefault(
            (trial.contestant, trial.search, trial.config_id), Candidate()
        )
        trials_of_stage = candidate.search if trial.stage == "search" else candidate.confirmations
        # A trial that is tried again stands in for the one that failed.
        trials_of_stage[:] = [
            *(
                each
                for each in trials_of_stage
                if (each.state, each.seed) != ("failed", trial.seed)
            ),
            trial,
        ]
    return [candidate for candidate in grouped.values() if candidate.search]


def ranked(configs: Iterable[Candidate], metric: str, repeats: int) -> list[Candidate]:
    """Configs whose repeats all completed, best first; ties go to the smaller model."""
    return sorted(
        (config for config in configs if config.is_complete(repeats) and config.has(metric)),
        key=lambda config: (
            config.loss(metric),
            config.first.metrics.get(PARAMS, 0),
            config.first.number,
            config.first.contestant,
        ),
    )


def first_of_each_search(ranking: Iterable[Candidate]) -> list[Candidate]:
    firsts: dict[int, Candidate] = {}
    for config in ranking:
        firsts.setdefault(config.first.search, config)
    return list(firsts.values())


def each_once(chosen: Iterable[Candidate], among: Iterable[Candidate]) -> list[Candidate]:
    """A config that several searches tried stands once, with the confirmations of them all."""
    once: dict[tuple[str, str], Candidate] = {}
    for config in chosen:
        once.setdefault((config.first.contestant, config.first.config_id), Candidate(config.search))
    for config in among:
        if kept := once.get((config.first.contestant, config.first.config_id)):
            kept.confirmations += config.confirmations
    return list(once.values())


def pareto_front(
    configs: Iterable[Candidate], metrics: Sequence[str], repeats: int
) -> list[Candidate]:
    """The complete configs that no other beats on one metric and equals on the rest."""
    scored = [
        (tuple(config.loss(metric) for metric in metrics), config)
        for config in ranked(configs, metrics[0], repeats)
        if all(config.has(metric) for metric in metrics)
    ]
    front: list[tuple[tuple[float, ...], Candidate]] = []
    # In this order a config can only be dominated by one that came before it.
    for losses, config in sorted(scored, key=lambda pair: pair[0]):
        if not any(_dominates(other, losses) for other, _ in front):
            front.append((losses, config))
    return [config for _, config in front]


def _dominates(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return one != other and all(a <= b for a, b in zip(one, other, strict=True))
