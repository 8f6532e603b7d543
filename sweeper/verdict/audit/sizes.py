"""The warning about rivals whose winners differ much in size."""

from collections.abc import Iterator

from sweeper.record.evidence import gather
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import rival_pairs
from sweeper.text import wording

MAX_SIZE_RATIO = 2


def unequal_sizes(snapshot: Snapshot) -> Iterator[str]:
    """Between arms only: within one, a change of size is part of what the varied option does."""
    costs = {each.contestant: each.winner.first.metrics for each in gather(snapshot) if each.winner}
    for metric, what in (("cost/params", ""), ("cost/inference_params", " at inference")):
        sizes = {name: cost[metric] for name, cost in costs.items() if cost.get(metric)}
        ratios = {
            (large, small): sizes[large] / sizes[small]
            for pair in rival_pairs(snapshot.sweep)
            for large, small in (pair, pair[::-1])
            if large in sizes and small in sizes
        }
        if (ratio := max(ratios.values(), default=1)) > MAX_SIZE_RATIO:
            large, small = max(ratios, key=ratios.__getitem__)
            yield (
                f"The winners differ {ratio:.1f}× in size{what}: {wording.size(sizes[large])} "
                f"parameters in {large}, {wording.size(sizes[small])} in {small}. "
                "To give all arms the same size limit, set `search.max_params`."
            )
            return
