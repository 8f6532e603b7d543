import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sweeper.spec.metrics import Metric
from sweeper.verdict.intervals import (
    intervals_together,
    over_seeds,
    own_intervals,
)
from sweeper.vision.analysis.sampling_error import bootstrap_interval

scores = st.lists(st.integers(0, 1000).map(lambda n: n / 1000), min_size=2, max_size=8, unique=True)

UNBOUNDED = Metric("anything", "max")


def mean_interval(values):
    return own_intervals(over_seeds({"a": values}), UNBOUNDED)["a"]


def welch_interval(a, b, comparisons=1):
    measured = over_seeds({"a": a, "b": b})
    return intervals_together([{"a": 1, "b": -1}], measured, UNBOUNDED, comparisons)[0]


@given(scores)
def test_the_mean_interval_is_students(values):
    wanted = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values)[1:] == pytest.approx(tuple(wanted))


@given(scores, scores, st.integers(1, 10))
def test_welch_agrees_with_scipy_and_with_the_corrected_test(a, b, comparisons):
    test = stats.ttest_ind(a, b, equal_var=False)
    interval = welch_interval(a, b, comparisons)
    assert interval[1:] == pytest.approx(tuple(test.confidence_interval(1 - 0.05 / comparisons)))
    assert interval.excludes_zero == (test.pvalue * comparisons < 0.05)


@pytest.mark.parametrize(("a", "b"), [([0.9], [0.1, 0.2]), ([0.9] * 3, [0.1] * 3)])
def test_no_spread_gives_no_interval(a, b):
    interval = welch_interval(a, b)
    assert interval.estimate > 0.7
    assert not interval.is_known
    assert not interval.excludes_zero


def test_the_bootstrap_agrees_with_scipys():
    values = np.random.default_rng(0).choice([-1, -1 / 3, 0, 2 / 3, 1], 400)
    wanted = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert bootstrap_interval(values, np.arange(400))[1:] == pytest.approx(wanted, abs=0.005)


def test_copies_of_an_object_add_no_precision():
    values, source = np.random.default_rng(0).choice([-1.0, 0, 1], 200), np.arange(200)
    copies = bootstrap_interval(values.repeat(32), source.repeat(32))
    assert copies == pytest.approx(bootstrap_interval(values, source))
