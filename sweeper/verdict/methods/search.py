"""How the contestants were tuned, and their winners chosen."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sweeper.record.snapshot import Snapshot
from sweeper.spec.search import SAMPLERS
from sweeper.text import prose, wording
from sweeper.text.prose import code
from sweeper.verdict.judge import Judge
from sweeper.verdict.methods.design import for_each, named

SAMPLING = {
    "tpe": "proposed by a tree-structured Parzen estimator (TPE)",
    "gp": "proposed by Bayesian optimisation with a Gaussian process",
    "qmc": "drawn from a quasi-random Sobol sequence",
    "random": "drawn at random",
    "grid": "taken from the full grid",
    "ablation": "made by changing one option at a time from a base of the first values",
}
PRUNING = {"asha": "asynchronous successive halving (ASHA)", "median": "the median stopping rule"}


def searches(judge: Judge) -> Iterator[str]:
    snapshot, sweep, search = judge.snapshot, judge.sweep, judge.sweep.search
    if not (tried := _tried(snapshot)):
        return
    begun = [len(counts) for own in tried.values() for counts in own]
    is_single = len(begun) == max(begun) == 1
    kind = "independent search" if max(begun) > 1 else "search"
    ran = (
        f"We ran {prose.counted(begun, kind, f'{kind}es')}"
        f"{f' for {named(sweep, tried)}' * (len(sweep.contestants) > 1)}"
        f"{' in each setting' * bool(sweep.settings)}"
    )
    configs = {name: [n for counts in own for n in counts] for name, own in tried.items()}
    sampling = _sampling(search.sampler, max(map(max, configs.values())))
    amount = for_each(sweep, configs, "configuration")
    seeds = f"{prose.counted(search.repeats, 'seed')} per configuration"
    subject = "The search" if is_single else "Each search"
    if search.training_time or len({prose.span(own) for own in configs.values()}) > 1:
        yield f"{ran}, with configurations {sampling} and {seeds}."
        if search.training_time:
            is_capped = any(search.trials in own for own in configs.values())
            yield (
                f"{subject} had a budget of {wording.exact_duration(search.training_time)} of "
                "training time, after which it began no further configuration"
                f"{f', and a limit of {search.trials:,} configurations' * is_capped}."
            )
        has_one_each = max(begun) == 1 and not sweep.settings
        yield f"{'The' if has_one_each else 'Each'} search tried {amount}."
    else:
        which = "each of which" if max(begun) > 1 else "which"
        yield f"{ran}, {which} tried {amount} {sampling}, with {seeds}."
    is_listed = search.sampler == "ablation"
    if whole := [name for name in tried if judge.evidence[name].is_exhausted and not is_listed]:
        of = f" of {named(sweep, whole)}" * (len(sweep.contestants) > 1)
        yield f"This exhausted the search space{of}."
    if chosen := _chosen_by_hand(snapshot):
        counts = {name: prose.counted(count, "configuration") for name, count in chosen.items()}
        given = (f"{text} for {named(sweep, own)}" for text, own in prose.grouped(counts).items())
        yield f"These include starting points that we supplied: {prose.series(given)}."
    if search.max_params:
        yield f"Configurations were limited to {search.max_params:,} parameters."
    if search.pruner != "none":
        rule = PRUNING.get(search.pruner, f"the pruner {code(search.pruner)}")
        if any(trial.state == "pruned" for trial in snapshot.trials):
            yield f"Unpromising trials were stopped early by {rule}."
        else:
            yield f"Pruning by {rule} was enabled, but stopped no trial."


def _sampling(name: str, longest: int) -> str:
    """A sampler that learns opens with blind configs, and a short search gets no further."""
    if not (start := SAMPLERS[name].start):
        return SAMPLING[name]
    if longest <= SAMPLERS[name].blind(longest):
        return SAMPLING[start]
    return f"{SAMPLING[name]} after a few that were {SAMPLING[start]}"


def _tried(snapshot: Snapshot) -> dict[str, list[list[int]]]:
    """For each tuned contestant, and each setting that it began: the configs of each search."""
    counts: dict[str, dict[str, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    for config in snapshot.candidates:
        first = config.first
        if any(trial.is_over for trial in config.search):
            counts[first.contestant][first.setting][first.search] += 1
    return {
        name: [list(own.values()) for own in counts[name].values()]
        for name, space in snapshot.sweep.contestants.items()
        if space.searched and name in counts
    }


def _chosen_by_hand(snapshot: Snapshot) -> dict[str, int]:
    """How many of the configs that the spec gave to try first were tried."""
    counts = {}
    for name, space in snapshot.sweep.contestants.items():
        points = [t.point for t in snapshot.trials if t.contestant == name and t.is_over]
        counts[name] = sum(
            any(given.items() <= point.items() for point in points) for given in space.first_points
        )
    return {name: count for name, count in counts.items() if count}


def has_selected(judge: Judge) -> bool:
    """Whether any winner had a rival in its search."""
    tried = _tried(judge.snapshot)
    counts = (
        n for name, own in tried.items() if judge.evidence[name].winner for n in map(max, own)
    )
    return max(counts, default=0) > 1


def selection(judge: Judge) -> Iterator[str]:
    sweep, objective = judge.sweep, judge.sweep.objective
    if not has_selected(judge):
        return
    end = "lowest" if objective.is_minimised else "highest"
    remarks = (trainer.selection_note(sweep, objective) for trainer in sweep.trainers)
    remark = next(filter(None, remarks), "").lstrip(":, ")
    has_several = sum(len(each.searches) for each in judge.evidence.values()) > 1
    yield (
        f"{'From each search we' if has_several else 'We'} selected the configuration with the "
        f"{end} {'mean ' * (sweep.search.repeats > 1)}{code(objective)}."
    )
    if remark:
        yield f"That choice was made {remark}."
    if others := sweep.objectives[1:]:
        yield f"The search also had {prose.codes(others)} among its objectives."
    settings = judge.snapshot.by_setting.values()
    winners = (each for s in settings for name in sweep.contestants for each in s.all_winners(name))
    if (further := sweep.criteria[1:]) and all(winner.confirmations for winner in winners):
        yield (
            f"The best configuration by {'each of ' * (len(further) > 1)}{prose.codes(further)} "
            "was trained on fresh seeds as well, for a separate comparison."
        )
    if any(each.tied > 1 for within in settings for each in within.evidence.values()):
        has_sizes = any("cost/params" in trial.metrics for trial in judge.snapshot.trials)
        yield f"Ties went to the {'smaller model, and then to the ' * has_sizes}earlier trial."
