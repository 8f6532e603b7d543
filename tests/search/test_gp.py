"""The default sampler, and the Gaussian process behind it."""

import math
from statistics import median

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sweeper.record.selection import Candidate
from sweeper.search import process
from sweeper.search.features import Features
from sweeper.search.gp import GaussianSampler
from sweeper.search.process import Process
from sweeper.search.study import Study
from sweeper.search.suggestion import Outcome, normal_scores
from sweeper.spec.document import Written
from sweeper.spec.inheritance import resolve_again
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Choice, Range, Space
from tests.search.test_samplers import LR, RATES, peaked, search, sweep_of
from tests.support import tiny_spec, toy_arm

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
AXES = [
    Choice(values=[64, 16, 32.5]),
    Choice(values=[True, 1, None, "1", [1], {"use": "mixup"}]),
    Choice(values=[0.9, 0.0]),
    Range(min=3, max=4),
    Range(min=0.1, max=0.75, step=0.1),
    Range(min=1, max=20, log=True),
    Range(min=1, max=4096, log=True),
    Range(min=-8, max=10**9, step=3),
    Range(min=0.1, max=0.7, step=1e-10),
    Range(min=1e-9, max=1e-3, log=True),
    Range(min=-1.0, max=1.0),
]


def sampler_of(**axes):
    return GaussianSampler(Space(target="", family="", fixed={}, searched=axes))


def tried(count, seed, losses, **axes):
    """A search that begins at random."""
    features, sampler, outcomes = Features(axes), sampler_of(**axes), []
    opening = map(features.point, np.random.default_rng(seed).random((4, len(axes))))
    for step in range(count):
        point = next(opening, None) or next(sampler.offers(outcomes, {}, 1000 * seed + step))
        outcomes.append(Outcome(point, losses(**point)))
    return outcomes


def test_the_fit_climbs_the_likelihood_of_the_model_that_predicts():
    rng, blocks = np.random.default_rng(0), np.array([0, 0, 1, 2, 2])
    features, scores = rng.normal(size=(15, 5)), rng.normal(size=15)

    def covariance(variances):
        x, (surface, linear, _) = features * np.sqrt(variances[blocks]), variances[-3:]
        distances = ((x[:, None] - x) ** 2).sum(-1)
        return surface * np.exp(-distances) + linear * x @ x.T + process._LEVEL

    def with_noise(variances):
        return covariance(variances) + (variances[-1] + process._LEAST_NOISE) * np.eye(15)

    def likelihood(logs):
        return stats.multivariate_normal(cov=with_noise(np.exp(logs))).logpdf(scores)

    fit = Process(features, scores, blocks, np.ones(3))
    logs = np.log(fit._variances)
    slope = [(likelihood(logs + h) - likelihood(logs - h)) / 2e-5 for h in 1e-5 * np.eye(6)]
    assert fit._likelihood()[0] == pytest.approx(slope, abs=1e-6)
    shared = covariance(fit._variances)
    share = shared @ np.linalg.inv(with_noise(fit._variances))
    mean, doubt = fit.predict(features)
    assert mean == pytest.approx(share @ scores)
    assert mean == pytest.approx(fit.fitted)
    assert doubt**2 == pytest.approx(np.diag(shared - share @ shared))


@given(st.lists(st.tuples(*[st.sampled_from([-1e30, 0, 0.5, math.inf])] * 2), min_size=1))
def test_scores_follow_the_ranks_alone(losses):
    shares = (stats.rankdata(losses, axis=0) - 0.5) / len(losses)
    assert normal_scores(losses) == pytest.approx(stats.norm.ppf(shares))


@settings(max_examples=25, deadline=None)
@given(
    axes=st.lists(st.sampled_from(AXES), min_size=1, max_size=5),
    losses=st.lists(st.sampled_from([None, (0.0,), (1e30,), (math.inf,)]), max_size=8),
    is_given=st.booleans(),
    seed=st.integers(0, 99),
)
def test_every_offer_is_a_new_point_of_the_space(axes, losses, is_given, seed):
    axes = {f"x{at}": axis for at, axis in enumerate(axes)}
    features, rng = Features(axes), np.random.default_rng(seed)
    points = list(map(features.point, features.snapped(rng.normal(0.5, 0.5, (9, len(axes))))))
    outcomes = list(map(Outcome, points, [(0.0,), *losses]))
    fixed = {"x0": points[-1]["x0"]} if is_given else {}
    for point in sampler_of(**axes).offers(outcomes, fixed, seed):
        assert list(point) == list(axes)
        assert all(axis.holds(point[key]) for key, axis in axes.items())
        assert repr(point) == repr(point | fixed)
        assert not features.counts.all() or repr(point) not in map(repr, points[: len(outcomes)])


@pytest.mark.parametrize(
    ("axis", "last"),
    [(Range(min=0, max=1000, step=3), 999), (Range(min=3e-5, max=0.7, log=True), 0.7)],
)
def test_a_trend_is_followed_to_the_very_end_of_a_range(axis, last):
    assert max(each.point["x"] for each in tried(12, 0, lambda x: (-x,), x=axis)) == last


def test_a_list_of_numbers_has_their_order_however_it_is_written():
    widths = np.random.default_rng(0).permutation(2 ** np.arange(40)).tolist()
    for seed in range(4):
        found = tried(
            12, seed, lambda width: (abs(math.log2(width) - 27),), width=Choice(values=widths)
        )
        assert min(outcome.losses for outcome in found) == (0,)


def test_what_suits_some_layers_is_tried_in_the_others():
    layers = {f"layer{at}": Choice(values=["a", "b", "c", "d"]) for at in range(8)}
    for seed in range(3):
        found = tried(16, seed, lambda **kinds: (-[*kinds.values()].count("c"),), **layers)
        assert min(outcome.losses for outcome in found) <= (-7,)


def test_the_options_that_matter_are_found_among_idle_ones():
    axes = {key: Range(min=0.0, max=1 + at / 100) for at, key in enumerate("xyabcdef")}

    def losses(x, y, **idle):
        return (math.hypot(x - 0.8, y - 0.3),)

    closest = [min(each.losses for each in tried(30, seed, losses, **axes)) for seed in range(5)]
    assert median(closest) < (0.05,)  # At random, it is 0.085.


def test_several_objectives_are_searched_along_their_whole_front():
    axes = {"x": Range(min=0.0, max=1.0), "waste": Range(min=0.0, max=2.0)}
    found = tried(40, 0, lambda x, waste: (x + waste, 1000 * (1 - x + waste)), **axes)
    front = [outcome.point["x"] for outcome in found if outcome.point["waste"] < 0.1]
    assert len(front) > 15
    assert {min(3, int(4 * x)) for x in front} == {0, 1, 2, 3}


def test_a_sweep_takes_several_objectives_and_a_diverged_trial():
    written = tiny_spec(arms={"a": {"model": "cnn", "depth": 1, "width": [2, 3]}}, search={})
    written["training"] = {"lr": RATES}
    sweep = resolve(written | {"objective": ["val/affnist", "cost/params"]})
    states = iter(["diverged", *["complete"] * 6])
    trials = search(sweep, 7, outcome=lambda point: (next(states), peaked(point)))
    assert len({trial.config_id for trial in trials}) == 7


def test_configs_that_train_at_once_are_kept_apart():
    sweep = sweep_of(sampler="gp")
    study = Study(sweep, "a")
    for trial in search(sweep, 4):
        study.adopt(trial.config_id, trial.point)
        study.tell(Candidate([trial]))
    rates = sorted(math.log10(study.propose().point[LR]) for _ in range(4))
    assert rates[-1] - rates[0] > 0.5
    assert np.diff(rates).min() > 0.02


def test_it_learns_from_configs_over_a_limit_on_size_and_spends_no_trial_on_them(monkeypatch):
    lost, offers = set(), GaussianSampler.offers

    def noting(sampler, outcomes, *others):
        lost.update(each.point["width"] for each in outcomes if each.losses == (math.inf,))
        return offers(sampler, outcomes, *others)

    monkeypatch.setattr(GaussianSampler, "offers", noting)
    arms = {"a": {"model": "cnn", "depth": 1, "width": {"min": 1, "max": 40}}}
    sweep = sweep_of(arms, sampler="gp", max_params=400)
    trials = search(sweep, 10, outcome=lambda point: ("complete", point["width"] / 40))
    assert len(trials) == 10
    assert max(trial.metrics["cost/params"] for trial in trials) <= 400
    assert min(lost) > max(trial.point["width"] for trial in trials)


def test_a_long_search_learns_from_a_hundred_configs_and_resumes_exactly(monkeypatch):
    told, offers = [], GaussianSampler.offers

    def noting(sampler, outcomes, *others):
        told.append(len(outcomes))
        return offers(sampler, outcomes, *others)

    monkeypatch.setattr(GaussianSampler, "offers", noting)
    # As after a rerun that raised `trials`, which keeps the stored `learn_from`.
    sweep = sweep_of(sampler="gp", trials=20)
    trials = search(sweep, 140, earlier=search(sweep_of(sampler="random"), 120))
    assert set(told) == {100}
    assert sum(peaked(trial.point) > 0.8 for trial in trials[120:]) >= 12  # 2 by chance
    assert search(sweep, 140, earlier=trials[:135]) == trials
    assert sweep_of(sampler="gp", trials=5000).search.learn_from is None


def test_what_is_no_longer_learned_from_is_still_not_offered():
    history = [Outcome({"x": x}, (abs(x - 20),)) for x in range(5, 40)]
    sampler = sampler_of(x=Range(min=0, max=39))
    for known in (10, len(history)):
        sampler.note(history[:known])
    offered = {point["x"] for point in sampler.offers(history[::6], {}, 0)}
    assert offered
    assert offered <= set(range(5))


def test_a_sweep_that_began_under_tpe_keeps_it():
    written = tiny_spec(arms={"a": toy_arm()}, search={})
    stored, notes = resolve(written | {"search": {"sampler": "tpe"}}), []
    assert resolve(written).search.sampler == "gp"
    assert resolve_again(Written(written), stored, written, notes.append) == stored
    assert 'search.sampler="tpe"' in notes[0]
