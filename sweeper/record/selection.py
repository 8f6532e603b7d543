"""Choosing among configs: pure functions of trial records, shared by the search and by queries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from sweeper.errors import InputError
from sweeper.record.trials import Stage, Trial
from sweeper.spec.metrics import PARAMS, Metric, split_of


def direction(metric: Metric) -> int:
    """1 where more is better, and -1 where less is."""
    if metric.goal is None:
        raise InputError(
            f"metric: nothing says whether more {metric} is better, so it can be shown but nothing "
            f"is chosen or judged by it. Declare it, as in `metrics: {{{metric}: {{goal: min}}}}`."
        )
    return -1 if metric.is_minimised else 1


def as_loss(score: float, metric: Metric) -> float:
    """Signed so that lower is better, and rounded so that equal scores tie."""
    return -direction(metric) * float(f"{score:.12g}")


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

    def of_stage(self, stage: Stage) -> list[Trial]:
        return self.search if stage == "search" else self.confirmations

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

    def loss(self, metric: Metric) -> float:
        return as_loss(self.mean(metric), metric)

    @property
    def tested(self) -> list[Trial]:
        """The trials that its test figures come from: its confirmations, if it has any."""
        trials = self.confirmations or self.search
        return [trial for trial in trials if trial.state == "complete" and trial.is_tested]

    @property
    def diverged(self) -> int:
        return sum(trial.state == "diverged" for trial in self.confirmations)

    def reported(self, metric: Metric) -> float | None:
        """The mean over the search stage or, for a test figure, over the confirmations."""
        is_test = split_of(metric) == "test"
        trials = self.tested if is_test else self.search
        if not trials or not all(metric in trial.metrics for trial in trials):
            return None
        scores = [trial.metrics[metric] for trial in trials]
        if is_test and metric.worst is not None:
            scores += [metric.worst] * self.diverged
        return fmean(scores)


def candidates(trials: Iterable[Trial]) -> list[Candidate]:
    grouped: dict[tuple[str, str, int, str], Candidate] = {}
    for trial in sorted(trials, key=lambda trial: trial.number):
        candidate = grouped.setdefault(
            (trial.contestant, trial.setting, trial.search, trial.config_id), Candidate()
        )
        trials_of_stage = candidate.of_stage(trial.stage)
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


def ranked(configs: Iterable[Candidate], metric: Metric, repeats: int) -> list[Candidate]:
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


def winners_by(
    configs: Sequence[Candidate], criteria: Iterable[Metric], repeats: int
) -> list[Candidate]:
    """The best of each search by each criterion. One that wins by several stands once."""
    firsts: dict[tuple[Metric, int], Candidate] = {}
    for criterion in criteria:
        for config in ranked(configs, criterion, repeats):
            firsts.setdefault((criterion, config.first.search), config)
    return list({config.first.key: config for config in firsts.values()}.values())


def each_once(
    chosen: Iterable[Candidate], among: Iterable[Candidate], pooled: Stage = "confirm"
) -> list[Candidate]:
    """A config that several searches tried stands once, with all their trials of one stage."""
    once: dict[tuple[str, str], Candidate] = {}
    for config in chosen:
        start = Candidate([] if pooled == "search" else config.search)
        once.setdefault((config.first.contestant, config.first.config_id), start)
    for config in among:
        if kept := once.get((config.first.contestant, config.first.config_id)):
            kept.of_stage(pooled).extend(config.of_stage(pooled))
    return list(once.values())


def pareto_front(
    configs: Iterable[Candidate], metrics: Sequence[Metric], repeats: int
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
