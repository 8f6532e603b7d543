"""Which trials speak for a contestant."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from sweeper.record.compute import charged
from sweeper.record.selection import Candidate, ranked
from sweeper.record.trials import UNFINISHED, Trial
from sweeper.spec.metrics import Metric, is_scored
from sweeper.spec.search import SAMPLERS, blind_configs
from sweeper.spec.sweep import Sweep

if TYPE_CHECKING:
    from sweeper.record.snapshot import Snapshot

Figure = Callable[[Trial], float | None]
"""A trial's score, or None if it has none."""
_LONGEST_LEARNING = 6
"""A longer search has more blind configs, but more of its configs lie in the crowd too."""
_ROUNDING = 1e-6
"""Scores that are closer than this share of their size differ by rounding alone."""


@dataclass(frozen=True)
class SearchResult:
    """What one search found."""

    ranking: list[Candidate]
    """Its complete configs, best first."""
    contenders: list[Candidate]
    """The same, with the pruned ones that were already ahead of the last of these."""
    tried: int
    """With those that were pruned or lost."""
    length: int
    """How many independent draws they are worth. A sampler that learns crowds its configs together
    wherever it happens to settle, so only its opening blind ones count."""
    seeds: list[Trial]
    """The winner's, in any state: its confirmations or, in a sweep that has none, its repeats."""
    seconds: float = 0
    """That its configs trained for."""


@dataclass(frozen=True)
class Evidence:
    """A contestant's winners and the seeds that measure them."""

    contestant: str
    objective: Metric
    searches: list[SearchResult] = field(default_factory=list)
    """Those that have a winner, with the best winner first."""
    is_exhausted: bool = False
    """Whether each search trained all the configs that there are, and left none to luck."""
    picked_from: int = 1
    """How many configs the winner was picked from on these very seeds; 1 where they are fresh."""
    is_checkpoint: bool = False
    """Whether the winner is a file's weights as they are. That counts as one seed."""
    first_seeds: int | None = None
    """Under a margin, how many seeds of each winner decided how many there are in all."""
    ignores_seed: bool = False
    """Whether its seeds all gave the same run, and so count as one."""
    training_time: float | None = None
    """The budget in seconds, if that is what ended each of its searches."""

    @property
    def winner(self) -> Candidate | None:
        return self.searches[0].ranking[0] if self.searches else None

    @property
    def winners(self) -> list[Candidate]:
        return [search.ranking[0] for search in self.searches]

    @property
    def seeds(self) -> list[Trial]:
        return [trial for search in self.searches for trial in search.seeds]

    @property
    def tried(self) -> int:
        """The configs of one search."""
        return max((search.tried for search in self.searches), default=0)

    @property
    def tied(self) -> int:
        """How many configs have the winner's objective in its search, with the winner itself."""
        losses = [c.loss(self.objective) for search in self.searches[:1] for c in search.ranking]
        return losses.count(losses[0]) if losses else 0

    def complete(self, metric: str | None = None) -> list[Trial]:
        """The seeds that trained to the end and, if a metric is named, were scored on it."""
        complete = [trial for trial in self.seeds if trial.state == "complete"]
        return [trial for trial in complete if metric is None or metric in trial.metrics]

    def scores(self, metric: Metric) -> list[float]:
        """With those of the seeds that diverged."""
        is_scored = self.complete(metric) or not self.complete()
        return figures(self.seeds, partial(score_of, metric=metric)) if is_scored else []

    def count(self, state: str) -> int:
        return sum(trial.state == state for trial in self.seeds)


def score_of(trial: Trial, metric: Metric) -> float | None:
    score = trial.metrics.get(metric) if trial.state == "complete" else None
    is_lost = trial.state == "diverged" or (score is not None and not math.isfinite(score))
    return metric.worst if is_lost else score


def left_out(trials: Iterable[Trial], metric: Metric) -> int:
    """How many trials went wrong, where the metric has no worst score to count them as."""
    if metric.worst is not None or metric.unit != "number":
        return 0
    ended = (trial for trial in trials if trial.state in ("complete", "diverged"))
    due = (t for t in ended if t.state == "diverged" or is_scored(metric) or metric in t.metrics)
    return sum(score_of(trial, metric) is None for trial in due)


def figures(trials: Iterable[Trial], figure: Figure) -> list[float]:
    return [score for score in map(figure, trials) if score is not None]


def gather(snapshot: Snapshot, contestant: str) -> Evidence:
    configs = snapshot.configs_of(contestant)
    rules, space = snapshot.rules(contestant), snapshot.sweep.contestants[contestant]
    search, objective = rules.search, rules.objective
    rankings: dict[int, list[Candidate]] = defaultdict(list)
    for config in ranked(configs, objective, search.repeats):
        rankings[config.first.search].append(config)
    if not rankings:
        return Evidence(contestant, objective)
    results, is_finished = [], snapshot.header.state == "finished"
    for index, ranking in rankings.items():
        own = [config for config in configs if config.first.search == index]
        tried, contenders = len(own), _contenders(ranking, own, objective)
        learns = SAMPLERS[search.sampler].learns
        planned = tried if search.training_time else search.trials
        length = min(blind_configs(planned), _LONGEST_LEARNING) if learns else tried
        # Even while there are no confirmations yet: the search trial won partly by luck.
        seeds = ranking[0].confirmations or ([] if search.confirm else ranking[0].search)
        length = min(length, tried)
        results.append(SearchResult(ranking, contenders, tried, length, seeds, charged(own)))
    allowed = search.training_time or math.inf
    if not is_finished:
        # A search that was cut short answers a question about a smaller budget.
        longest = max(each.tried for each in results)
        spent = [each for each in results if each.seconds >= allowed]
        results = spent or [each for each in results if each.tried == longest]
    best, has_spent = results[0], [each.seconds >= allowed for each in results]
    if space.trainer.is_untrained(space, best.ranking[0].first.point):
        scored = [trial for trial in best.seeds if trial.state == "complete"] or best.seeds
        only = replace(best, seeds=scored[:1])
        return Evidence(contestant, objective, [only], is_exhausted=True, is_checkpoint=True)
    # A finished search stops short only where no other config is distinct and can be built.
    is_short = is_finished and (search.runs_in_full or best.tried < search.trials)
    ran_out = is_short and not any(has_spent) and (space.size < math.inf or best.tried == 1)
    is_whole = ran_out or min(each.tried for each in results) >= (
        snapshot.sweep.budget(contestant) if search.runs_in_full else space.size
    )
    is_fresh = search.confirm or best.ranking[0].confirmations
    return Evidence(
        contestant,
        objective,
        results,
        is_exhausted=is_whole
        and not any(c.first.state in ("pruned", *UNFINISHED) for c in configs),
        picked_from=1 if is_fresh else len(best.ranking),
        first_seeds=search.confirm if search.margin else None,
        ignores_seed=not space.trainer.sets_every_seed and _ignores_seed(rules, results),
        training_time=allowed if all(has_spent) else None,
    )


def over_settings(parts: Sequence[Evidence]) -> Evidence:
    """A contestant's searches in all settings. It has no one winner."""
    return replace(
        parts[0],
        searches=[search for each in parts for search in each.searches],
        is_exhausted=all(each.is_exhausted for each in parts),
        picked_from=math.prod(each.picked_from for each in parts),
        is_checkpoint=any(each.is_checkpoint for each in parts),
        ignores_seed=any(each.ignores_seed for each in parts),
        training_time=parts[0].training_time if all(e.training_time for e in parts) else None,
    )


def _ignores_seed(sweep: Sweep, searches: list[SearchResult]) -> bool:
    repeated: dict[str, list[Trial]] = defaultdict(list)
    for trial in (trial for search in searches for trial in search.seeds):
        repeated[trial.config_id].append(trial)
    # A single confirmation can still be held against the trial that won its search.
    with_winner = ([*search.ranking[0].search, *search.seeds] for search in searches)
    groups = _of_several_seeds(repeated.values()) or _of_several_seeds(with_winner)
    return bool(groups) and all(_are_alike(sweep, own[0], t) for own in groups for t in own[1:])


def _of_several_seeds(groups: Iterable[list[Trial]]) -> list[list[Trial]]:
    ended = ([t for t in trials if t.state in ("complete", "diverged")] for trials in groups)
    return [trials for trials in ended if len({trial.seed for trial in trials}) > 1]


def _are_alike(sweep: Sweep, one: Trial, other: Trial) -> bool:
    """In their scores. Anything else that a program reports may be a time."""
    shared = map(sweep.metric, one.metrics.keys() & other.metrics.keys())
    scores = [
        metric
        for metric in shared
        if metric.goal and metric.unit != "seconds"
        if is_scored(metric) or metric in sweep.objectives
    ]
    return (
        one.state == other.state == "complete"
        and bool(scores)
        and all(math.isclose(one.metrics[m], other.metrics[m], rel_tol=_ROUNDING) for m in scores)
    )


def _contenders(
    ranking: list[Candidate], own: list[Candidate], objective: Metric
) -> list[Candidate]:
    """A pruned config stands with its last scores, as it would hardly have ended lower."""
    winner, *others = ranking
    ahead = [
        Candidate([replace(config.first, state="complete")])
        for config in own
        if config.first.state == "pruned" and config.loss(objective) < ranking[-1].loss(objective)
    ]
    return [winner, *sorted([*others, *ahead], key=lambda config: config.loss(objective))]
