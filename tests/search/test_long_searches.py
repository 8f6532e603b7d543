"""What keeps a trial's cost level however many came before it."""

import random
from argparse import Namespace

import optuna
import pytest
from optuna.trial import TrialState

from benchmarks import driver
from benchmarks.harness import Settings
from sweeper.record.selection import Candidate
from sweeper.record.trials import Evaluation, Trial
from sweeper.search import study
from sweeper.search.pruning import Pruner
from sweeper.search.suggestion import History, Outcome, suggest_point
from sweeper.spec.resolve import resolve
from sweeper.spec.search import GRACE_CONFIGS
from sweeper.tracking.reader import read_sweep
from tests.releases.stored import recorded, stored_sweep
from tests.search.test_samplers import peaked, search, sweep_of
from tests.support import tiny_spec, toy_arm

OPTUNAS = {
    "asha": lambda percent: optuna.pruners.SuccessiveHalvingPruner(percent, reduction_factor=2),
    "median": lambda percent: optuna.pruners.MedianPruner(2, percent),
}


@pytest.mark.parametrize("name", OPTUNAS)
@pytest.mark.parametrize("percent", [10, 25, 50])
def test_pruning_decides_as_optuna_does(name, percent):
    settings = {"pruner": name, "prune_after": percent / 100}
    sweep = resolve(tiny_spec(search=settings, arms={"a": toy_arm()}))
    ours, rng = Pruner(sweep), random.Random(percent)
    theirs = optuna.create_study(direction="maximize", pruner=OPTUNAS[name](percent))
    running, decisions = {}, []
    while len(decisions) < 600:
        while len(running) < 5:
            asked = theirs.ask()
            running[asked] = 0
            ours.begin(f"{asked.number}")
        asked = rng.choice(list(running))
        at = running[asked] = min(100, running[asked] + rng.choice([10, 10, 20, 50]))
        metrics = {sweep.objective: rng.randrange(20) / 20}  # coarse, so that some tie
        asked.report(metrics[sweep.objective], at)
        decisions.append(asked.should_prune() and asked.number >= GRACE_CONFIGS)
        assert ours.should_prune(f"{asked.number}", Evaluation(at, at, 0, metrics)) == decisions[-1]
        if decisions[-1] or at == 100:
            state = "pruned" if decisions[-1] else "complete"
            ours.end(Candidate([Trial("a", 0, "search", f"{asked.number}", {}, 0, 0, state)]))
            theirs.tell(asked, None if decisions[-1] else 0, TrialState[state.upper()])
            del running[asked]
    assert 20 < sum(decisions) < 580


def test_the_best_by_each_objective_are_always_recalled():
    recall, rng = History(objectives=2), random.Random(0)
    for number in range(1000):
        recall.outcomes.append(Outcome({"n": number}))
        recall.end(number, Outcome({"n": number}, (rng.random(), rng.random())))
    recalled = [outcome.point["n"] for outcome in recall.at_most(100, seed=0)]
    assert recalled == sorted(set(recalled))
    assert len(recalled) == 100
    for objective in range(2):
        best = sorted(recall.outcomes, key=lambda outcome: outcome.losses[objective])[:10]
        assert {outcome.point["n"] for outcome in best} <= set(recalled)
    assert recall.at_most(None, seed=0) == recall.at_most(1000, seed=0) == recall.outcomes


def test_a_sampler_still_learns_from_part_of_a_long_search(monkeypatch):
    told = []

    def noting(sampler, arm, objectives, outcomes, given):
        told.append(len(outcomes))
        return suggest_point(sampler, arm, objectives, outcomes, given)

    monkeypatch.setattr(study, "suggest_point", noting)
    blind = search(sweep_of(sampler="random"), 120)
    sweep = sweep_of(sampler="tpe", trials=140, learn_from=50)
    trials = search(sweep, 140, earlier=blind)
    assert max(told) == 50
    assert sum(peaked(trial.point) > 0.8 for trial in trials[120:]) >= 12  # 2 by chance
    assert search(sweep, 140, earlier=trials[:135]) == trials


def test_only_a_new_and_long_search_forgets():
    short, long = (sweep_of(sampler="tpe", trials=trials) for trials in (500, 501))
    assert (short.search.learn_from, long.search.learn_from) == (None, 500)
    stored = recorded(1, "specs.json.xz")["quick"]["sweep"]
    stored["search"]["trials"] = 501
    assert stored_sweep(1, stored).search.learn_from is None


@pytest.mark.cluster
def test_the_simulation_mirrors_every_trial(tmp_path):
    with driver.in_a_file(tmp_path) as uri:
        tenths = driver.drive(tmp_path, uri, 40, Namespace(slots=4, every=15, sampler="random"))
    assert len(tenths) == 10
    assert all(tenths[-1][part] > tenths[0][part] > 0 for part in driver.PARTS)


@pytest.mark.cluster
def test_a_growing_sweep_ends_its_last_timed_round_at_the_size_asked_for(tmp_path):
    options, settings = Namespace(trials=40, slots=4, sampler="random"), Settings(rounds=2)
    work = driver.nearing(20, 4, str(tmp_path), options, settings)
    for _ in range(1 + settings.rounds):
        work()
    [home] = tmp_path.iterdir()
    with driver.in_a_file(home) as uri:
        mirrored = read_sweep("bench", uri)
    assert sum(trial.is_over for trial in mirrored.trials) == 20
    work.args[0].close()
