"""The benchmark of samplers measures what it says."""

import numpy as np
import optuna
import pytest

from benchmarks.search.__main__ import is_winner_cut, picks, searched
from benchmarks.search.baselines import RandomSearch
from benchmarks.search.make_tables import PERCENTS, SPECS
from benchmarks.verdicts.tables import Listed, own_table
from sweeper.search.encoding import distribution, encode
from sweeper.search.suggestion import Outcome, suggest_point
from sweeper.spec.resolve import resolve


@pytest.fixture(scope="module")
def table():
    wide = own_table("wide")
    return Listed(wide.name, wide.values, wide.curves[..., -1:])


@pytest.mark.parametrize("name", SPECS)
def test_a_table_has_a_whole_curve_for_each_config_of_its_spec(name):
    table, arm = own_table(name), resolve({"name": name, **SPECS[name]}).contestants["cnn"]
    assert table.curves.shape[:-2] == tuple(axis.count for axis in arm.searched.values())
    assert table.curves.shape[-1] == len(PERCENTS)
    assert not np.isnan(table.curves).any()


@pytest.mark.parametrize("is_loss", [False, True])
def test_random_search_picks_by_a_noisy_score_and_is_judged_by_the_true_one(is_loss):
    rng = np.random.default_rng(0)
    runs = (rng.normal(size=(300, 1)) + rng.normal(size=(300, 3))).round()  # with many ties
    runs[::2, 2] = np.nan
    configs = rng.integers(300, size=(20_000, 12))
    scores = runs[configs, rng.integers(2 + configs % 2)]
    picked = configs[np.arange(len(configs)), (-scores if is_loss else scores).argmax(1)]
    random = RandomSearch(Listed("noisy", [list(range(300))], runs[..., None], is_loss))
    assert random.multiple(np.nanmean(runs, 1)[picked].mean(), 4) == pytest.approx(3, rel=0.04)


@pytest.mark.parametrize("name", ["gp", "gp-parallel"])
def test_the_default_sampler_is_worth_twice_its_trials_on_real_ones(table, name):
    assert RandomSearch(table).multiple(picks(table, name, 20, count=10).mean(), 20) >= 2


def test_with_a_slot_for_every_trial_tpe_is_random_search_unless_it_is_limited(table):
    def points(**search):
        (sweep,) = searched(table, 1, slots=16, trials=9, **search)
        return [trial.point for trial in sorted(sweep.trials, key=lambda trial: trial.number)]

    blind, limited = points(sampler="random"), points(sampler="tpe")
    assert points(sampler="tpe", parallel=None) == blind
    assert [ours == theirs for ours, theirs in zip(limited, blind, strict=True)] == [
        *[True] * 4,
        *[False] * 5,
    ]


def test_where_no_trial_is_lost_tpe_suggests_what_stock_tpe_would(table):
    (sweep,) = searched(table, 1, sampler="random", trials=30)
    arm, outcomes = sweep.sweep.contestants["a"], []
    space = {key: distribution(axis) for key, axis in arm.searched.items()}
    stock = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=1))
    for trial in sweep.trials:
        params = {key: encode(axis, trial.point[key]) for key, axis in arm.searched.items()}
        score = table.truth(trial.point)
        stock.add_trial(optuna.create_trial(params=params, distributions=space, value=score))
        outcomes.append(Outcome(trial.point, (-score,)))
    ours = suggest_point(optuna.samplers.TPESampler(seed=1), arm, 1, outcomes, {})
    encoded = {key: encode(axis, ours[key]) for key, axis in arm.searched.items()}
    assert encoded == stock.ask(space).params


def test_under_one_cycle_the_first_cut_waits_until_the_winner_has_caught_up():
    table = Listed.of(own_table("narrow"))

    def cut(share):
        sweeps = searched(table, 12, sampler="qmc", trials=12, pruner="asha", prune_after=share)
        assert all(any(trial.state == "pruned" for trial in sweep.trials) for sweep in sweeps)
        return sum(is_winner_cut(table, sweep) for sweep in sweeps)

    default = resolve({"name": "narrow", **SPECS["narrow"]}).search.prune_after
    assert cut(default) < cut(0.25)
