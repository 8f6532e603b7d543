"""Which options set an arm's best configs apart, by Optuna's PED-ANOVA."""

import optuna

from sweeper.record.selection import Candidate
from sweeper.record.snapshot import Snapshot
from sweeper.search.encoding import distribution, encode
from sweeper.spec.samplers import SAMPLERS
from sweeper.spec.sweep import Sweep

MIN_CONFIGS = 6
# Optuna's own tenth would be a single config in a small sweep.
TOP_SHARE = 0.25


def importance(snapshot: Snapshot, arm: str) -> dict[str, float]:
    """Shares that sum to 1, largest first. Empty where the sweep can't tell options apart."""
    sweep, axes = snapshot.sweep, snapshot.sweep.arms[arm].searched
    judged = [
        (config.first.point, standing)
        for config in snapshot.candidates
        if config.first.arm == arm and (standing := _standing(config, sweep))
    ]
    if len(judged) < MIN_CONFIGS or len(axes) < 2 or sweep.search.sampler == "ablation":
        return {}
    order = sorted(standing for _, standing in judged)
    # Where most configs tie for last, as when they diverge, the best are those that don't.
    above_last = order.index(order[-1])
    if above_last < 2:
        return {}
    top_share = min(TOP_SHARE, (above_last - 0.5) / len(order))
    distributions = {key: distribution(axis) for key, axis in axes.items()}
    # `create_study` would announce this throwaway study on stderr.
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study()
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(
        optuna.trial.create_trial(
            params={key: encode(axis, point[key]) for key, axis in axes.items()},
            distributions=distributions,
            value=order.index(standing),
        )
        for point, standing in judged
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=top_share)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def is_association(sweep: Sweep) -> bool:
    """Whether the choice of configs, or how long they trained, depended on earlier results."""
    return SAMPLERS[sweep.search.sampler].learns or sweep.search.pruner != "none"


def _standing(config: Candidate, sweep: Sweep) -> tuple[int, float] | None:
    """Lower is better. Only the order counts, so stopped configs can rank below complete ones."""
    states = {trial.state for trial in config.search}
    if config.is_complete(sweep.search.repeats) and config.has(sweep.objective):
        return 0, config.loss(sweep.objective)
    if "diverged" in states:
        return 2, 0
    if "pruned" in states and config.has(sweep.objective):
        return 1, config.loss(sweep.objective)
    return None
