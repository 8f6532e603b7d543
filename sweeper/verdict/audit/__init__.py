"""The fairness audit: what, besides the thing compared, could explain a difference.

Each kind of warning is a function in one of the two lists. A warning says what to do about it.
"""

from collections.abc import Callable, Iterable

from sweeper.record.snapshot import Snapshot
from sweeper.spec.sweep import Sweep
from sweeper.verdict.audit import hardware, lost_trials, origins, own_models, sizes, spaces, tuning
from sweeper.vision.audit import arm_priors, seen_shifts, training_parts, weak_attacks

_OF_SPECS: list[Callable[[Sweep], Iterable[str]]] = [
    spaces.unequal_options,
    spaces.unequal_augmentation,
    arm_priors.unequal_priors,
    spaces.autoencoders,
    seen_shifts.shifts_seen_in_training,
    weak_attacks.flawed_attacks,
    training_parts.unequal_parts,
    training_parts.unequal_starts,
    training_parts.untrained,
    training_parts.losses_of_lengths,
    training_parts.replaced_losses,
    tuning.fixed_learning_rate,
    tuning.unequal_first_configs,
]
_OF_RESULTS: list[Callable[[Snapshot], Iterable[str]]] = [
    origins.unequal_rules,
    own_models.edits_between_sweeps,
    own_models.upgraded_packages,
    own_models.habits_of_models,
    tuning.unequal_budgets_spent,
    seen_shifts.doubts_about_images,
    sizes.unequal_sizes,
    hardware.unequal_hardware,
    training_parts.unequal_clipping,
    tuning.winners_on_edges,
    lost_trials.lost_trials,
    lost_trials.unmatched_accuracy,
    weak_attacks.poor_gradients,
]


def audit_spec(sweep: Sweep) -> list[str]:
    """The warnings that need no results."""
    checks = [*_OF_SPECS, tuning.unequal_budgets_planned]
    return [warning for check in checks for warning in check(sweep)]


def audit_results(snapshot: Snapshot) -> list[str]:
    """The spec's warnings, and those about the trials and the winners."""
    warnings = [warning for check in _OF_SPECS for warning in check(snapshot.sweep)]
    return warnings + [warning for check in _OF_RESULTS for warning in check(snapshot)]
