"""Intervals over seeds for the comparisons of one verdict, corrected together."""

import math
from collections.abc import Iterable

from sweeper.analysis.evidence import gather
from sweeper.analysis.intervals import Interval, weighted_interval
from sweeper.metrics import is_accuracy
from sweeper.record.precision import Term, half_width
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import Weights, asked


class Judge:
    def __init__(self, snapshot: Snapshot, metric: str) -> None:
        self.snapshot, self.sweep, self.metric = snapshot, snapshot.sweep, metric
        self.evidence = {each.arm: each for each in gather(snapshot)}
        self.scores = {name: each.scores(metric) for name, each in self.evidence.items()}
        self.margin = self.sweep.search.margin if is_accuracy(metric) else None
        self.comparisons = self.count(asked(self.sweep))

    def count(self, comparisons: Iterable[Weights]) -> int:
        """How many intervals must hold together, for those comparisons that can be made.

        Where the same seeds pick a winner and measure it, any config might have been the one
        reported. Intervals that hold for them all hold for the lucky one too.
        """
        return sum(
            math.prod(self.evidence[name].picked_from for name in weights)
            for weights in comparisons
            if self.can_measure(weights)
        )

    def can_measure(self, contestants: Iterable[str]) -> bool:
        return all(self.scores[name] for name in contestants)

    def interval(self, weights: Weights, comparisons: int | None = None) -> Interval:
        comparisons = max(1, comparisons or self.comparisons)
        samples = [(weight, self.scores[name]) for name, weight in weights.items()]
        plain = weighted_interval(samples, comparisons)
        if not plain.is_known:
            return plain
        # Stein's interval keeps its level although the first seeds decided how many there are.
        # The plain one is wider where a later seed strayed, and then it is the one to believe.
        stein = half_width(
            [
                Term(weight, self._first_stage(name), len(self.scores[name]))
                for name, weight in weights.items()
            ],
            comparisons,
        )
        is_wider = stein > plain.high - plain.estimate
        widest = Interval.around(plain.estimate, stein) if is_wider else plain
        return widest.clipped(self.metric, weights.values())

    def _first_stage(self, name: str) -> list[float]:
        search = self.snapshot.rules(name).search
        seeds = self.evidence[name].complete(self.metric)
        first = [trial for trial in seeds if search.margin is None or trial.repeat < search.confirm]
        return [trial.metrics[self.metric] for trial in first]
