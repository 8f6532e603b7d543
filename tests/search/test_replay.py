"""The benchmark of samplers measures what it says."""

import optuna
import pytest

from benchmarks.search.make_tables import PERCENTS, SPECS
from benchmarks.search.replay import ARM, StockStudy, TrialTable, replay
from sweeper.search.encoding import distribution, encode
from sweeper.search.suggestion import Outcome, suggest_point
from sweeper.spec.resolve import resolve


@pytest.fixture(scope="module")
def table():
    return TrialTable("wide")


@pytest.mark.parametrize("name", SPECS)
def test_a_table_has_a_whole_curve_for_each_config_of_its_spec(name):
    table, arm = TrialTable(name), resolve({"name": name, **SPECS[name]}).contestants[ARM]
    assert {len(table.curve(point)) for point in arm.grid()} == {len(PERCENTS)}


def test_with_a_slot_for_every_trial_tpe_is_random_search_unless_it_is_limited(table):
    def points(**search):
        run = replay(table, table.sweep(trials=9, pruner="none", **search), slots=16)
        return [trial.point for trial in sorted(run.trials, key=lambda trial: trial.number)]

    blind = points(sampler="random")
    assert points(parallel=None) == blind
    assert [ours == theirs for ours, theirs in zip(points(), blind, strict=True)] == [
        *[True] * 4,
        *[False] * 5,
    ]


def test_where_no_trial_is_lost_tpe_suggests_what_stock_tpe_would(table):
    sweep = table.sweep(trials=30, pruner="none")
    arm, outcomes = sweep.contestants[ARM], []
    space = {key: distribution(axis) for key, axis in arm.searched.items()}
    stock = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=1))
    for trial in replay(table, sweep, slots=1, kind=StockStudy).trials:
        params = {key: encode(axis, trial.point[key]) for key, axis in arm.searched.items()}
        score = table.score(trial.point)
        stock.add_trial(optuna.create_trial(params=params, distributions=space, value=score))
        outcomes.append(Outcome(trial.point, (-score,)))
    ours = suggest_point(optuna.samplers.TPESampler(seed=1), arm, 1, outcomes, {})
    encoded = {key: encode(axis, ours[key]) for key, axis in arm.searched.items()}
    assert encoded == stock.ask(space).params


def test_under_one_cycle_the_first_cut_waits_until_the_winner_has_caught_up():
    table = TrialTable("narrow")

    def winners(**search):
        sweeps = (table.sweep(sampler="qmc", trials=12, seed=seed, **search) for seed in range(8))
        runs = [replay(table, sweep, slots=1).trials for sweep in sweeps]
        assert all(any(trial.state == "pruned" for trial in run) for run in runs)
        return [max(run, key=lambda trial: table.score(trial.point)).state for run in runs]

    assert winners().count("pruned") < winners(prune_after=0.25).count("pruned")
