"""The outcomes of a contestant's configs, and which of them a sampler is told of."""

import random
from bisect import insort

from sweeper.search.suggestion import Outcome

_BEST_SHARE = 0.1


class History:
    def __init__(self, objectives: int) -> None:
        self.outcomes: list[Outcome] = []
        """In the order in which the configs began."""
        self._rankings: list[list[tuple[float, int]]] = [[] for _ in range(objectives)]

    def end(self, ordinal: int, outcome: Outcome) -> None:
        assert outcome.losses
        earlier, self.outcomes[ordinal] = self.outcomes[ordinal].losses, outcome
        for at, ranking in enumerate(self._rankings):
            if earlier:
                ranking.remove((earlier[at], ordinal))
            insort(ranking, (outcome.losses[at], ordinal))

    def at_most(self, limit: int | None, seed: int) -> list[Outcome]:
        """The best by each objective, which a sampler imitates, and a sample of the others."""
        if limit is None or len(self.outcomes) <= limit:
            return list(self.outcomes)
        best = max(1, int(limit * min(_BEST_SHARE, 0.5 / len(self._rankings))))
        chosen = {ordinal for ranking in self._rankings for _, ordinal in ranking[:best]}
        drawn = random.Random(seed).sample(range(len(self.outcomes)), limit)
        others = [ordinal for ordinal in drawn if ordinal not in chosen][: limit - len(chosen)]
        return [self.outcomes[ordinal] for ordinal in sorted([*chosen, *others])]
