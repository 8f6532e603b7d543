import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper.vision.analysis.robustness import matched_accuracy, shifted_at
from tests.analysis.builders import Study, curve, sweep

shares = st.integers(0, 100).map(lambda percent: percent / 100)


def matched(**curves_by_arm):
    study = Study(sweep(list(curves_by_arm)))
    for name, curves in curves_by_arm.items():
        study.add(name, 0.9, curve=curve((0.0, 1.0), (1.0, 1.0)))
        for points in curves:
            study.add(name, 0.9, stage="confirm", curve=curve(*points))
    return matched_accuracy(study.snapshot(), study.sweep.objective)


def test_a_lead_from_training_further_vanishes():
    frame = matched(longer=[[(0.6, 0.3), (1.0, 0.5)]], shorter=[[(0.4, 0.2), (0.8, 0.4)]])
    assert frame["clean"].tolist() == [0.8, 0.8]
    assert frame["mean"].tolist() == pytest.approx([0.4, 0.4])


def test_the_level_is_one_that_every_seed_reaches():
    seeds = [[(0.5, 0.2), (0.7, 0.4)], [(0.5, 0.3), (0.9, 0.7)]]
    a, b = matched(a=seeds, b=[[(0.5, 0.5), (1.0, 1.0)]]).itertuples()
    assert (a.clean, a.seeds, a.mean, b.mean) == pytest.approx((0.7, 2, 0.45, 0.7))
    assert a.low < 0.4 and a.high > 0.5


def test_curves_that_never_meet_are_not_extrapolated():
    assert matched(a=[[(0.9, 0.5), (0.95, 0.6)]], b=[[(0.5, 0.2), (0.8, 0.4)]]).empty


def test_an_arm_is_not_matched_by_some_of_its_seeds():
    early, late = [(0.5, 0.2), (0.8, 0.4)], [(0.85, 0.5), (0.9, 0.6)]
    assert matched(a=[early], b=[early], c=[early, late])["arm"].tolist() == ["a", "b"]


def test_a_curve_that_falls_back_is_read_at_its_first_crossing():
    assert shifted_at([(0.4, 0.1), (0.8, 0.5), (0.5, 0.9), (0.9, 0.9)], 0.6) == pytest.approx(0.3)


@given(st.lists(st.tuples(shares, shares), min_size=1, max_size=5), shares)
def test_a_reading_lies_within_what_was_measured(points, level):
    clean, shifted = zip(*points, strict=True)
    reading = shifted_at(points, level)
    assert (reading is not None) == (clean[0] <= level <= max(clean))
    assert reading is None or min(shifted) - 1e-12 <= reading <= max(shifted) + 1e-12
