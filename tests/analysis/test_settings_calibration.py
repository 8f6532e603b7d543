"""The interval of an average over settings covers the truth as often as it says."""

import numpy as np
import pytest
import scipy

from sweeper.record.precision import measure_average
from sweeper.spec.resolve import resolve
from sweeper.verdict.intervals import interval_of
from sweeper.verdict.verdict import compare
from tests.analysis.builders import Study
from tests.support import toy_arm

FOLDS, EXAMPLES, FEATURES, SEEDS = 5, 200, 6, 2
GAP = {"a": 1, "b": -1}


def sweep_with(lr=0.01, **data):
    return resolve(
        {
            "name": "simulated",
            "data": {"train": "mnist-sample", "score": []} | data,
            "search": {"trials": 8, "confirm": SEEDS, "pruner": "none"},
            "training": {"lr": lr},
            "arms": {"a": toy_arm(), "b": toy_arm()},
        }
    )


def pooled_gap(study):
    snapshot = study.snapshot()
    evidence = {name: within.evidence for name, within in snapshot.by_setting.items()}
    metric = snapshot.verdict_metric
    return interval_of(GAP, measure_average(evidence, study.sweep, metric), metric)


def coverage(intervals):
    """Each estimate is unbiased, so their mean stands for the truth."""
    estimates, low, high = np.transpose(intervals)
    return np.mean((low <= estimates.mean()) & (estimates.mean() <= high))


def nearest_centre(x, y, unseen):
    centres = np.array([x[y == label].mean(axis=0) for label in (0, 1)])
    return scipy.spatial.distance.cdist(unseen, centres).argmin(axis=1)


def nearest_neighbour(x, y, unseen):
    return y[scipy.spatial.distance.cdist(unseen, x).argmin(axis=1)]


def cross_validated(sweep, signal, rng):
    """A new data set, on whose overlapping folds both learners really train."""
    y = np.arange(EXAMPLES) % 2
    x = rng.normal(signal * y[:, None], 1, (EXAMPLES, FEATURES))
    study, gaps = Study(sweep), np.zeros(FOLDS)
    for fold, tested in enumerate(np.split(np.arange(EXAMPLES), FOLDS)):
        rest = np.delete(np.arange(EXAMPLES), tested)
        for name, learner in (("a", nearest_centre), ("b", nearest_neighbour)):
            seen = (rng.permutation(rest)[4:] for _ in range(SEEDS))
            scores = [float((learner(x[r], y[r], x[tested]) == y[tested]).mean()) for r in seen]
            study.add(name, 0.5, setting=f"fold={fold}")
            for score in scores:
                study.add(name, score, stage="confirm", setting=f"fold={fold}")
            gaps[fold] += GAP[name] * np.mean(scores)
    return study, gaps


@pytest.mark.parametrize("signal", [0, 0.4])
def test_the_interval_over_folds_allows_for_their_overlap(signal):
    sweep, rng = sweep_with(folds=FOLDS), np.random.default_rng(0)
    corrected, plain = [], []
    for _ in range(300):
        study, gaps = cross_validated(sweep, signal, rng)
        corrected.append(pooled_gap(study))
        reach = scipy.special.stdtrit(FOLDS - 1, 0.975) * gaps.std(ddof=1) / FOLDS**0.5
        plain.append(gaps.mean() + np.array([0, -reach, reach]))
    print(f"Corrected: {coverage(corrected):.1%}. Plain: {coverage(plain):.1%}.")
    assert coverage(corrected) >= 0.94
    assert signal or coverage(plain) < 0.92
    widths = [np.ptp(intervals, axis=1).mean() for intervals in (corrected, plain)]
    assert widths[0] == pytest.approx(1.5 * widths[1], rel=0.02)
    shown = compare(study.snapshot()).pairs.iloc[0]
    assert (shown.difference, shown.low, shown.high) == pytest.approx(corrected[-1])


def test_the_interval_over_fixed_settings_covers_the_seeds_and_the_searches():
    sweep = sweep_with({"min": 1e-3, "max": 1e-1}, train_size={"vary": [10, 20, 30, 40]})
    rng, intervals = np.random.default_rng(0), []
    for _ in range(150):
        study = Study(sweep)
        for level, setting in enumerate(sweep.settings, 5):
            for name in GAP:
                truths = level / 10 - rng.exponential(0.05, 8)
                seen = rng.normal(truths, 0.005)
                for at, score in enumerate(seen):
                    study.add(name, score, {"training.lr": at}, setting=setting)
                won = {"training.lr": int(seen.argmax())}
                for score in rng.normal(truths[seen.argmax()], 0.005, SEEDS):
                    study.add(name, score, won, stage="confirm", setting=setting)
        intervals.append(pooled_gap(study))
    print(f"Covered: {coverage(intervals):.1%}.")
    assert coverage(intervals) >= 0.93


def scored(sweep, **by_setting):
    study = Study(sweep)
    for name, means in by_setting.items():
        for setting, mean in zip(sweep.settings, means, strict=True):
            study.add(name, mean, setting=setting)
            for step in (-0.001, 0, 0.001):
                study.add(name, mean + step, stage="confirm", setting=setting)
    return study.snapshot()


def test_gaps_that_cancel_are_neither_equal_nor_passed_over():
    sweep = sweep_with(train_size={"vary": [10, 20]})
    sweep = sweep.model_copy(update={"search": sweep.search.model_copy(update={"margin": 0.02})})
    pairs = compare(scored(sweep, a=[0.6, 0.8], b=[0.5, 0.9])).pairs
    assert pairs["significant"].tolist() == [False, True, True]
    assert not pairs["equal"].any()
    assert "That average misleads: a leads by 10.00 points with train_size=10" in pairs.sentence[0]


def test_folds_that_disagree_give_no_verdict_however_alike_their_seeds_are():
    found = compare(scored(sweep_with(folds=3), a=[0.8, 0.9, 0.7], b=[0.7, 0.7, 0.75]))
    average = found.pairs.iloc[0]
    assert average.configs_low > 0 and not average.significant
    assert found.command is None
    assert not any("is better than" in sentence for sentence in found.sentences)
