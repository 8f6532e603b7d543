"""How precisely a contestant's trials measure it, and what more a margin calls for.

A margin follows Stein's two stages. The trials that the spec asks for give the spreads, and those
alone decide how many trials there are in all. The gap itself plays no part.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from statistics import fmean, harmonic_mean

from sweeper.record.evidence import Evidence, Figure, SearchResult, figures, left_out, score_of
from sweeper.record.selection import direction
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.contrasts import asked
from sweeper.spec.metrics import Metric, in_split, is_scored
from sweeper.spec.settings import FOLD
from sweeper.spec.sweep import Sweep
from sweeper.stats.luck import (
    luck_carried_over,
    luck_of_noisy_choice,
    luck_of_one_search,
    luck_of_searches,
)
from sweeper.stats.measurement import Contrast, Effort, Measurement, averaged, sharing_variance
from sweeper.stats.planning import Goal, plan_for
from sweeper.stats.spread import NO_SPREAD, Spread

SEARCHES_TO_SEE_LUCK = 3


def measure(evidence: Evidence, metric: Metric) -> Measurement | None:
    """None for a contestant that has no score."""
    if not evidence.scores(metric):
        return None

    def luck(search: SearchResult, noise: Spread) -> Spread:
        # Configs that lost were never tested, so their validation scores stand in.
        for seen in (_as_searched(metric), metric):
            if (found := _luck_in(search, partial(score_of, metric=seen))).is_known:
                return found
        if not (metric.is_share and evidence.objective.is_share):
            return Spread()
        known = _luck_in(search, partial(score_of, metric=evidence.objective))
        levels = search.ranking[0].mean(evidence.objective), fmean(evidence.scores(metric))
        return luck_carried_over(known, *levels, noise)

    found = _measure(evidence, partial(score_of, metric=metric), luck)
    return found and replace(found, bias=bias_of(evidence.seeds, metric))


def bias_of(trials: Iterable[Trial], metric: Metric) -> int:
    """The way in which their mean errs, if it leaves out trials that went wrong."""
    return direction(metric) if left_out(trials, metric) else 0


def _as_searched(metric: Metric) -> Metric:
    return metric.renamed(in_split(metric, "val")) if is_scored(metric) else metric


def measure_figure(evidence: Evidence, figure: Figure) -> Measurement | None:
    """For a figure that is worked out from validation scores, which every trial has."""
    return _measure(evidence, figure, lambda search, noise: _luck_in(search, figure))


def luck_of_the_pick(evidence: Evidence, metric: Metric) -> Spread:
    """Where one search tried every config: what noise in the objective could still have changed."""
    noise = Spread.within([evidence.scores(evidence.objective)])
    if not (evidence.is_exhausted and len(evidence.searches) == 1 and noise.is_known):
        return NO_SPREAD
    seen = _as_searched(metric)
    configs = [config for config in evidence.searches[0].ranking if config.has(seen)]
    if len(configs) < 2:
        return NO_SPREAD
    losses = [config.loss(evidence.objective) for config in configs]
    sd = noise.sd / math.sqrt(len(configs[0].search))
    return luck_of_noisy_choice(losses, sd, [config.mean(seen) for config in configs])


def measure_all(gathered: Iterable[Evidence], metric: Metric) -> dict[str, Measurement]:
    return {each.contestant: found for each in gathered if (found := measure(each, metric))}


def measure_average(
    evidence: Mapping[str, Mapping[str, Evidence]], sweep: Sweep, metric: Metric
) -> dict[str, Measurement]:
    """Over the settings, by which `evidence` goes. Whoever lacks a score in one has no average."""
    parts = {setting: measure_all(own.values(), metric) for setting, own in evidence.items()}
    if not sweep.settings:
        return parts[""]
    folds: dict[int | None, list[str]] = defaultdict(list)
    for name, setting in sweep.settings.items():
        folds[setting.values.get(FOLD)].append(name)
    found = {}
    for name in (n for n in sweep.contestants if all(n in own for own in parts.values())):
        found[name] = averaged([own[name] for own in parts.values()])
        is_one_run = any(e[name].is_checkpoint or e[name].ignores_seed for e in evidence.values())
        if len(folds) > 1:
            means = (fmean(parts[each][name].mean for each in fold) for fold in folds.values())
            by_fold = tuple(math.nan if is_one_run else mean for mean in means)
            found[name] = replace(
                found[name], by_fold=by_fold, overlap=1 / (sweep.data["folds"] - 1)
            )
    return found


def _measure(
    evidence: Evidence, figure: Figure, luck: Callable[[SearchResult, Spread], Spread]
) -> Measurement | None:
    scored = [(s, scores) for s in evidence.searches if (scores := figures(s.seeds, figure))]
    if not scored:
        return None
    by_config: dict[str, list[Trial]] = defaultdict(list)
    for trial in evidence.seeds:
        by_config[trial.config_id].append(trial)
    noise = Spread.within(figures(seeds, figure) for seeds in by_config.values())
    means = [fmean(scores) for _, scores in scored]
    seeds = harmonic_mean([len(scores) for _, scores in scored])
    found = Measurement(fmean(means), len(means), seeds, noise)
    if evidence.ignores_seed:
        # An unknown spread leaves no interval, whatever is known of the rival or of the search.
        return replace(found, noise=Spread())
    if evidence.first_seeds:
        first = ([t for t in own if t.repeat < evidence.first_seeds] for own in by_config.values())
        found = replace(found, first_noise=Spread.within(figures(own, figure) for own in first))
    if evidence.is_exhausted and len(by_config) == 1:
        return found
    between = Spread.within([means])
    if between.is_known and seeds == 1:
        # With one seed for each winner, the spread between them holds that of the seeds.
        return replace(found, noise=NO_SPREAD, first_noise=None, luck=between)
    alone = [luck(search, noise) for search, _ in scored]
    # Configs that all tie say nothing of their spread, but they differ at least as seeds do.
    alone = [noise if each.variance == 0 else each for each in alone]
    if not between.is_known:
        return replace(found, luck=alone[0])
    return replace(found, luck=luck_of_searches(between, noise.variance / seeds, alone))


def _luck_in(search: SearchResult, figure: Figure) -> Spread:
    scores = (figures(config.search, figure) for config in search.contenders)
    return luck_of_one_search([fmean(each) for each in scores if each], search.tried, search.length)


def plan_for_margin(snapshot: Snapshot) -> Effort:
    """For every contestant alike, within `search.max_searches` and `search.max_confirm`.

    An interval that reaches half the margin each way either excludes zero or lies within the
    margin, so every comparison ends in a verdict.
    """
    sweep, search = snapshot.sweep, snapshot.sweep.search
    assert search.margin
    first_stage = [
        trial
        for trial in snapshot.trials
        if trial.search < search.searches
        if trial.stage == "search" or trial.repeat < search.confirm
    ]
    by_setting = replace(snapshot, trials=first_stage).by_setting
    evidence = {setting: within.evidence for setting, within in by_setting.items()}
    gathered = [each for own in evidence.values() for each in own.values()]
    alone = measure_average(evidence, sweep, snapshot.margin_metric)
    # No number of trials brings the folds themselves closer together.
    measured = sharing_variance({name: replace(each, by_fold=()) for name, each in alone.items()})
    comparisons = [weights for weights in asked(sweep) if weights.keys() <= measured.keys()]
    goals = [
        Goal(weights, search.margin / 2)
        for weights in comparisons
        if not math.isnan(Contrast(weights, measured).reach())
    ]
    least = Effort(search.searches, search.confirm)
    most = Effort(max(search.searches, search.max_searches), search.max_confirm)
    if not all(measured[name].luck.is_known for weights in comparisons for name in weights):
        seeing = min(SEARCHES_TO_SEE_LUCK, most.searches)
        least = least._replace(searches=max(least.searches, seeing))
    configs = sum(each.tried for each in gathered) * search.repeats

    def trials(plan: Effort) -> int:
        return plan.searches * (configs + plan.seeds * len(gathered) * len(sweep.criteria))

    return plan_for(goals, measured, len(comparisons), least, most, trials)[0]
