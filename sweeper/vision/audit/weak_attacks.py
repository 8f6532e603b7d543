"""Warnings that a score under attack says more of the attack than of the model."""

from collections.abc import Iterator
from statistics import fmean

from sweeper.record.evidence import Evidence, gather
from sweeper.record.snapshot import Snapshot
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.vision.metrics import GRADIENTS
from sweeper.vision.problem import problem_of
from sweeper.vision.suite import ATTACKS, Entry

TOLERATED = 0.02
"""The share of images that may show a sign of poor gradients unremarked."""
WELL_ABOVE_CHANCE = 2
_LARGE_EPSILON = {"linf": 0.3, "l2": 3}
"""Enough to cost several points even in a model that was trained against it."""

_SIGNS = {
    "unmoved": "{:.0f}% of the images have no gradient to follow",
    "noise_lead": "random noise of the same size lowers accuracy {:.0f} points further",
    "transfer_lead": "another arm's adversarial images lower accuracy {:.0f} points further",
}


def flawed_attacks(sweep: Sweep) -> Iterator[str]:
    if names := problem_of(sweep).suite.flawed_sets():
        yield (
            f"The scores on {wording.listed(names)} come from the flawed attack of release 1. It "
            "left confident predictions alone, so capsules can look tens of points more robust "
            "than they are. Draw no conclusion from them. To attack the kept models properly, run "
            f"`sweeper score {sweep.name} '{{set: pgd, epsilon: 0.1}}'`."
        )


def poor_gradients(snapshot: Snapshot) -> Iterator[str]:
    suite = problem_of(snapshot.sweep).suite
    attacks = {
        name: entry
        for name, entry in suite.singles.items()
        if entry["set"] in ATTACKS and not suite.is_flawed(f"val/{name}")
    }
    for evidence in gather(snapshot) if attacks else ():
        signs = [*_checks(evidence, attacks), *_plateau(snapshot.sweep, evidence, attacks)]
        if not signs:
            continue
        is_strong = any(entry["set"] == "pgd" for entry in attacks.values())
        cure = (
            "Raise the attack's steps and restarts, and look in the model for rounding or a hard "
            "threshold."
            if is_strong
            else "Score it with the stronger attack `pgd`."
        )
        yield (
            f"The winner of {evidence.contestant} gives attacks poor gradients, so its scores "
            "under "
            f"attack are too high: {'; '.join(signs)}. {cure}"
        )


def _checks(evidence: Evidence, attacks: dict[str, Entry]) -> Iterator[str]:
    for sign, sentence in _SIGNS.items():
        shares = {name: evidence.scores(f"{GRADIENTS}/{name}/{sign}") for name in attacks}
        means = {name: fmean(values) for name, values in shares.items() if values}
        if means and means[worst := max(means, key=means.__getitem__)] > TOLERATED + 1e-9:
            yield f"on {worst}, {sentence.format(100 * means[worst])}"


def _plateau(sweep: Sweep, evidence: Evidence, attacks: dict[str, Entry]) -> Iterator[str]:
    """A larger epsilon allows all that a smaller one does, so accuracy should go on falling."""
    measured = {
        name: fmean(scores) for name in attacks if (scores := evidence.scores(f"val/{name}"))
    }
    for large, high in measured.items():
        for small, low in measured.items():
            one, other = attacks[small], attacks[large]
            is_same_attack = all(one.get(key) == other.get(key) for key in ("set", "norm", "steps"))
            if not (is_same_attack and other["epsilon"] > one["epsilon"]):
                continue
            # One step is no search, so it may well leave a model near chance.
            floor = (
                WELL_ABOVE_CHANCE / problem_of(sweep).task.classes
                if other["set"] == "fgsm"
                else TOLERATED
            )
            # Tiny attacks do nothing to any model, and that is no plateau.
            has_bitten = low < fmean(evidence.scores("val/clean")) - 5 * TOLERATED
            is_large = other["epsilon"] >= _LARGE_EPSILON[other["norm"]]
            is_flat = other["epsilon"] >= 2 * one["epsilon"] and high > low - TOLERATED / 2
            if high > floor and (high > low + TOLERATED or (is_flat and (has_bitten or is_large))):
                yield (
                    f"accuracy does not fall with epsilon, being {100 * low:.0f}% on {small} and "
                    f"{100 * high:.0f}% on {large}"
                )
                return
