"""One contestant's search: it proposes distinct, buildable configs and prunes poor ones.

The study lives in memory and is rebuilt from the workspace, which stays the only record. What it
proposes follows from the configs so far, so a restart changes nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

from optuna import samplers

from sweeper.errors import UnbuildableError
from sweeper.record.selection import Candidate
from sweeper.record.trials import Evaluation
from sweeper.search.encoding import value_at
from sweeper.search.gp import GaussianSampler
from sweeper.search.pruning import Pruner
from sweeper.search.sobol import SobolPoints, by_sharing
from sweeper.search.suggestion import History, Outcome, can_learn, suggest_point
from sweeper.spec.configs import Configs
from sweeper.spec.search import SAMPLERS
from sweeper.spec.seeds import derive_seed
from sweeper.spec.space import Choice, Point, Range
from sweeper.spec.sweep import Sweep

_ASKS = 4
"""How often Optuna may propose a repeat before an unseen point is drawn instead."""
_REFITS = 2
"""How many unbuildable points `gp` learns from. More would scare it off the limit itself."""


@dataclass(frozen=True)
class Proposal:
    config_id: str
    point: Point
    costs: dict[str, float]


class Study:
    def __init__(self, sweep: Sweep, contestant: str) -> None:
        self._sweep, self._name, self._space = sweep, contestant, sweep.contestants[contestant]
        self._configs, self._pruner = Configs(sweep, contestant), Pruner(sweep)
        self._sampler, self._sobol = SAMPLERS[sweep.search.sampler], SobolPoints(sweep, contestant)
        self._history = History(len(sweep.objectives))
        self._ordinals: dict[str, int] = {}
        self.obstacle = ""
        """Why the latest config that could not be built was turned down."""
        self._seen: set[str] = set()
        """Ids by today's defaults, which may not be those that a stored config got its id by."""
        self._first = chain(self._space.first_points, new_ground(sweep, contestant))
        self._listed: Iterator[Point] = self._configs.points("unseen")

    def propose(self) -> Proposal | None:
        """A config not yet seen; None when the space is exhausted."""
        for point in self._offers():
            try:
                config_id = self._configs.identify(point)
                if config_id in self._ordinals or config_id in self._seen:
                    continue
                proposal = Proposal(config_id, point, self._configs.costs(point))
            except UnbuildableError as error:
                self.obstacle = str(error)
                continue
            self._begin(config_id, point)
            return proposal
        return None

    def adopt(self, config_id: str, point: Point) -> None:
        """Tell the study of a config that has begun."""
        self._seen.add(self._configs.identify(point))
        self._begin(config_id, point)

    def _begin(self, config_id: str, point: Point) -> None:
        self._history.outcomes.append(Outcome(point))
        self._ordinals[config_id] = len(self._ordinals)
        self._pruner.begin(config_id)

    def ordinal(self, config_id: str) -> int:
        return self._ordinals[config_id]

    def should_prune(self, config_id: str, evaluation: Evaluation) -> bool:
        return self._pruner.should_prune(config_id, evaluation)

    def tell(self, config: Candidate) -> None:
        """All the config's repeats are over."""
        ordinal = self._ordinals[config.first.config_id]
        point = self._history.outcomes[ordinal].point
        objectives = list(map(self._sweep.metric, self._sweep.objectives))
        self._history.end(ordinal, Outcome.of(point, config, objectives))
        self._pruner.end(config)

    def _offers(self) -> Iterator[Point]:
        """Points in order of preference. The next is asked for only if one is turned down."""
        if not self._sampler.listing:
            for given in self._first:
                if not any(_has(tried.point, given) for tried in self._history.outcomes):
                    yield from self._completions(given)
            yield from self._draws({})
        # A listed space is walked once in all; a larger one is sampled afresh each time.
        if not self._configs.is_listed:
            # The second sample is the one in which the spec's check found a buildable config.
            fresh = self._configs.points("unseen", len(self._ordinals))
            self._listed = chain(fresh, () if self._ordinals else self._configs.points())
        # Not `yield from`, which would close the walk together with this generator.
        for point in self._listed:  # noqa: UP028
            yield point

    def _completions(self, given: Point) -> Iterator[Point]:
        if given.keys() == self._space.searched.keys():
            yield {key: given[key] for key in self._space.searched}
        else:
            yield from self._draws(given)
            yield from (point | given for point in self._configs.points("unseen"))

    def _draws(self, given: Point) -> Iterator[Point]:
        search, objectives, step = self._sweep.search, self._sweep.objectives, len(self._ordinals)
        sampler, seed = self._sampler, derive_seed(search.seed, self._name, "recall", step)
        limit = search.learn_from or sampler.recalls
        outcomes = self._history.at_most(limit, seed) if sampler.learns else []
        if not (sampler.learns and can_learn(outcomes, sampler.blind(search.trials))):
            sampler, outcomes = SAMPLERS[sampler.start or search.sampler], []
        if sampler is SAMPLERS["gp"]:
            yield from self._by_gaussian(outcomes, given, seed)
            return
        if sampler.drawing is None:
            yield from (point | given for point in self._sobol.offers(step))
            return
        for attempt in range(_ASKS):
            # Seeded for each proposal; one seed for all would repeat its points after a restart.
            seed = derive_seed(search.seed, self._name, "sampler", step, attempt)
            drawing = sampler.drawing(samplers, seed)
            point = suggest_point(drawing, self._space, len(objectives), outcomes, given)
            yield point
            outcomes.append(self._turned_down(point))

    def _by_gaussian(self, outcomes: list[Outcome], given: Point, seed: int) -> Iterator[Point]:
        """After a repeat comes the next best point. One that can't be built is learned from, as a
        limit on size would otherwise rule out all that the sampler hopes for."""
        self._gaussian.note(self._history.outcomes)
        for _ in range(_REFITS):
            for point in self._gaussian.offers(outcomes, given, seed):
                yield point
                if (outcome := self._turned_down(point)).losses:
                    outcomes.append(outcome)
                    break
            else:
                return
        yield from self._gaussian.offers(outcomes, given, seed)

    @cached_property
    def _gaussian(self) -> GaussianSampler:
        return GaussianSampler(self._space)

    def _turned_down(self, point: Point) -> Outcome:
        """A repeat passes for a config in training, which samplers keep their distance from."""
        try:
            self._configs.identify(point)
            self._configs.costs(point)
        except UnbuildableError:
            return Outcome.lost(point, self._sweep.objectives)
        return Outcome(point)


def _has(point: Point, given: Point) -> bool:
    return all(repr(point[key]) == repr(value) for key, value in given.items())


def new_ground(sweep: Sweep, contestant: str) -> Iterator[Point]:
    """Where a contestant searches first after a rerun has widened its space.

    Left to chance, a few more trials could all miss the new values. The winner would then no longer
    lie at an edge, although nothing beyond it had been tried. So each added choice and each added
    stretch is tried, one option at a time and the most shared first.
    """
    spaces = [
        version[contestant]
        for version in (*sweep.earlier_contestants, sweep.contestants)
        if contestant in version
    ]
    for before, after in pairwise(spaces):
        for key in by_sharing(sweep.contestants):
            old, new = before.axis(key), after.searched.get(key)
            if old and new:
                values = filter(spaces[-1].searched[key].holds, _added(old, new))
                yield from ({key: value} for value in values)


def _added(old: Choice | Range, new: Choice | Range) -> Iterator[Any]:
    if isinstance(new, Choice):
        yield from (value for value in new.values if not old.holds(value))
        return
    ends = old.values if isinstance(old, Choice) else [old.min, old.max]
    if all(map(new.holds, ends)):
        for low, high in ((max(ends), new.max), (new.min, min(ends))):
            middle = value_at(new.model_copy(update={"min": low, "max": high}), 0.5)
            # Between neighbouring whole numbers, the middle may be the old end.
            yield from [value for value in (middle, low, high) if value not in ends][:1]
