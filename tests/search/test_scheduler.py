"""The search's rules, on real Optuna studies. Scores come from a formula, to be quick and known."""

import math
import os
import random
import time
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper.errors import InputError, SweeperError
from sweeper.record.trials import WEIGHTS, Evaluation
from sweeper.record.workspace import open_stored
from sweeper.runtime.progress import Progress
from sweeper.runtime.resuming import check_resumable
from sweeper.search.scheduler import MAX_DEATHS, Scheduler
from sweeper.spec.resolve import resolve
from sweeper.spec.search import GRACE_CONFIGS
from sweeper.trainer import Report
from tests.support import opened, run_in_process, tiny_spec, toy_arm


def peaked(point):
    """Best at a learning rate of 0.003."""
    return 1 / (1 + math.log(point.get("training.lr", 0.003) / 0.003) ** 2)


def reports(job, accuracy):
    for epoch in range(len(job.trial.curve) + 1, 9):
        metrics = {"val/affnist": accuracy(job.trial.point) * epoch / 8}
        evaluation = Evaluation(epoch, 100 * epoch // 8, time.time(), metrics)
        if math.isnan(metrics["val/affnist"]):
            yield Report("diverged", "the loss was nan")
        if epoch < 8:
            yield Report(evaluation=evaluation, checkpoint=b"state")
    yield Report("complete", evaluation=evaluation, files={WEIGHTS: b"weights"})


def play(home, spec, accuracy=peaked, slots=1, stop_after=math.inf, seed=0):
    """Run `slots` jobs at once, whose reports arrive in a random order."""
    rng, running, count = random.Random(seed), [], 0
    with opened(home, spec) as workspace:
        scheduler = Scheduler(workspace, Progress())
        while not scheduler.is_finished() and count < stop_after:
            while len(running) < slots and (job := scheduler.next_job()):
                running.append((job, reports(job, accuracy)))
            job, remaining = entry = rng.choice(running)
            if not scheduler.report(job, next(remaining)):
                running.remove(entry)
            count += 1
        return list(workspace.trials.values())


def spec(arm=None, training=None, **search):
    changes = {
        "search": {"confirm": 0, "pruner": "none", **search},
        "arms": {"a": arm or toy_arm()},
    }
    return tiny_spec(**changes, **({} if training is None else {"training": training}))


def identities(trials):
    return sorted((t.contestant, t.stage, t.config_id, t.seed, t.state) for t in trials)


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random", "grid"])
def test_a_small_space_is_exhausted_without_repeats_or_unbuildable_configs(tmp_path, sampler):
    arm = {"model": "capsnet", "depth": 2, "padding": "none", "kernel_size": [3, 31]}
    arm |= {"routing": ["dynamic", "uniform"], "routing_iterations": [2, 3]}
    for _ in range(2):
        trials = play(tmp_path, spec(arm, {}, sampler=sampler, trials=50), slots=2)
        assert len(trials) == len({trial.config_id for trial in trials}) == 3
        assert {trial.point["kernel_size"] for trial in trials} == {3}


def test_a_range_without_effect_is_one_config(tmp_path):
    trials = play(tmp_path, spec(training={"momentum": {"min": 0, "max": 0.9}}, trials=5))
    assert len(trials) == 1


def test_oversized_configs_cost_no_budget(tmp_path):
    arm = {"model": "cnn", "depth": 1, "width": {"min": 1, "max": 40}}
    trials = play(tmp_path, spec(arm, {}, trials=4, max_params=250))
    assert len(trials) == 4
    assert max(trial.metrics["cost/params"] for trial in trials) <= 250


def test_ablation_changes_one_option_at_a_time_with_fresh_seeds(tmp_path):
    training = {"epochs": [3, 1, 2], "batch_size": [64, 8]}
    trials = play(tmp_path, spec(training=training, sampler="ablation", repeats=2, trials=1))
    assert [tuple(trial.point.values()) for trial in trials[::2]] == [
        (3, 64),
        (1, 64),
        (2, 64),
        (3, 8),
    ]
    assert len({trial.seed for trial in trials}) == len(trials) == 8


def test_tpe_closes_in_on_the_optimum(tmp_path):
    training = {"lr": {"min": 1e-7, "max": 10, "log": True}}
    late = Counter()
    for sampler, seed in product(("tpe", "random"), range(4)):
        written = spec(training=training, sampler=sampler, trials=40, seed=seed)
        trials = play(tmp_path / f"{sampler}{seed}", written)
        late[sampler] += sum(peaked(trial.point) for trial in trials[20:])
    assert late["tpe"] > 2 * late["random"]


@settings(max_examples=8)
@given(stops=st.lists(st.integers(0, 40), max_size=3), slots=st.integers(1, 4))
def test_a_random_sweep_repeats_exactly_however_it_is_cut_up(tmp_path_factory, stops, slots):
    whole = spec(sampler="random", trials=3, repeats=2, confirm=2)
    whole["arms"]["b"] = toy_arm(dropout=[0.1, 0.2])
    straight, home = play(tmp_path_factory.mktemp("a"), whole), tmp_path_factory.mktemp("b")
    for stop in stops:
        play(home, whole, slots=slots, stop_after=stop, seed=stop)
    resumed = play(home, whole, slots=slots)
    assert len(resumed) == 16
    assert identities(resumed) == identities(straight)
    assert {tuple(point.step for point in t.curve) for t in resumed} == {tuple(range(1, 9))}


def test_extending_keeps_what_is_done_and_confirms_a_new_winner(tmp_path):
    order = {}

    def ever_better(point):
        return order.setdefault(point["training.lr"], (len(order) + 1) / 10)

    first = play(tmp_path / "a", spec(sampler="random", trials=2, confirm=2), ever_better)
    longer = spec(sampler="random", trials=4, confirm=3)
    extended = play(tmp_path / "a", longer, ever_better)
    assert extended[:4] == first
    searched = [trial for trial in extended if trial.stage == "search"]
    confirmed = Counter(trial.config_id for trial in extended if trial.stage == "confirm")
    assert confirmed == {searched[1].config_id: 2, searched[3].config_id: 3}
    assert set(identities(play(tmp_path / "b", longer, ever_better))) < set(identities(extended))


@pytest.mark.parametrize("pruner", ["asha", "median"])
@pytest.mark.parametrize("stop_after", [0, 45])
def test_pruning_spares_the_best_the_early_and_confirmations(tmp_path, pruner, stop_after):
    pruning = spec(sampler="random", trials=16, pruner=pruner, confirm=1)
    play(tmp_path, pruning, stop_after=stop_after)
    *searched, confirmation = play(tmp_path, pruning)
    pruned = [trial for trial in searched if trial.state == "pruned"]
    assert len(searched) == 16
    assert len(pruned) >= 4
    assert all(25 <= t.curve[-1].percent < 100 and not t.files for t in pruned)
    assert min(trial.number for trial in pruned) >= GRACE_CONFIGS
    assert confirmation.state == "complete"
    assert confirmation.point == max(searched, key=lambda trial: peaked(trial.point)).point


def test_weights_stay_with_the_best_and_the_confirmations(tmp_path):
    *searched, confirmation = play(tmp_path, spec(trials=8, keep=2, confirm=1), slots=3)
    searched.sort(key=lambda trial: -peaked(trial.point))
    assert [trial.has_weights for trial in searched] == [True] * 2 + [False] * 6
    assert confirmation.has_weights
    assert len(list(tmp_path.rglob(WEIGHTS))) == 3


def test_the_pareto_front_keeps_its_weights(tmp_path):
    accuracy = {1: 0.5, 2: 0.4, 3: 0.7, 4: 0.9, 5: 0.8}
    arm = {"model": "cnn", "depth": 1, "width": list(accuracy)}
    front = spec(arm, {}, trials=5, keep=1) | {"objective": ["val/affnist", "cost/params"]}
    trials = play(tmp_path, front, lambda point: accuracy[point["width"]])
    assert {trial.point["width"] for trial in trials if trial.has_weights} == {1, 3, 4}


def test_diverged_configs_use_budget_until_there_are_too_many(tmp_path):
    def unstable(point):
        return math.nan if point["training.lr"] > 0.002 else 0.5

    trials = play(tmp_path / "a", spec(trials=6, confirm=1), unstable)
    assert Counter(trial.stage for trial in trials) == {"search": 6, "confirm": 1}
    assert {trial.state for trial in trials} == {"complete", "diverged"}
    with pytest.raises(SweeperError, match=r"3 trials failed or diverged.*the loss was nan"):
        play(tmp_path / "b", spec(trials=9, max_failures=2), lambda point: math.nan)


def test_retries_are_bounded(tmp_path):
    with opened(tmp_path, spec(trials=1)) as workspace:
        scheduler, tries = Scheduler(workspace, Progress()), 0
        while job := scheduler.next_job():
            scheduler.lost(job, "the node left")
            tries += 1
    (trial,) = workspace.trials.values()
    assert (tries, trial.state) == (MAX_DEATHS, "failed")
    assert "the node left" in trial.reason


def test_the_time_limit_sets_the_search_aside_and_confirms_the_winner_so_far(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr("sweeper.search.scheduler.monotonic", lambda: clock[0])

    def slow(point):
        clock[0] += 1
        return peaked(point)

    trials = play(tmp_path, spec(trials=4, confirm=1, time_limit=20), slow)
    assert [(trial.stage, trial.state) for trial in trials] == [
        *[("search", "complete")] * 2,
        ("search", "interrupted"),
        ("confirm", "complete"),
    ]
    resumed = play(tmp_path, spec(trials=4, confirm=1))
    assert [trial.state for trial in resumed if trial.stage == "search"] == ["complete"] * 4


def test_a_short_epoch_reaches_its_checkpoint_past_the_time_limit(tmp_path):
    written = spec(training={"epochs": 3, "batch_size": 32, "eval_every": 1}, time_limit=1e-9)
    for images in (128, 256, 384):
        with opened(tmp_path, written) as workspace:
            run_in_process(workspace)
        assert workspace.trials["a-0"].curve[-1].step == images


def test_a_failed_confirmation_is_tried_again_by_the_next_run(tmp_path):
    written = spec(trials=1, confirm=2)
    play(tmp_path, written, stop_after=16)
    with opened(tmp_path, written) as workspace:
        scheduler = Scheduler(workspace, Progress())
        while job := scheduler.next_job():
            scheduler.lost(job, "the node left")
    for _ in range(2):
        _, first, failed, retried = play(tmp_path, written)
    assert [first.state, failed.state, retried.state] == ["complete", "failed", "complete"]
    assert first.seed != failed.seed == retried.seed


def test_a_limit_below_a_tried_config_or_an_edited_model_is_refused(tmp_path):
    written = spec(toy_arm(), trials=1)
    play(tmp_path, written)
    with open_stored(tmp_path, "tiny", print) as workspace:
        check_resumable(workspace.snapshot({}), resolve(spec(trials=1, max_params=16_010)), print)
        larger = workspace.trials["a-0"].metrics | {"cost/params": 16_011}
        workspace.save(replace(workspace.trials["a-0"], metrics=larger))
        with pytest.raises(InputError, match=r"max_params: a-0 already has 16,011"):
            check_resumable(
                workspace.snapshot({}), resolve(spec(trials=1, max_params=16_010)), print
            )
        with pytest.raises(InputError, match=r"not the network.*cost/params 16,011 -> 16,010"):
            check_resumable(workspace.snapshot({}), resolve(written), print)


@pytest.mark.parametrize(("age", "waits"), [(0, False), (60, True)])
def test_only_a_young_trials_checkpoint_is_left_to_the_disks_cache(
    tmp_path, monkeypatch, age, waits
):
    with opened(tmp_path, tiny_spec(arms={"a": toy_arm()})) as workspace:
        scheduler, synced = Scheduler(workspace, Progress()), []
        job = scheduler.next_job()
        monkeypatch.setattr(os, "fsync", synced.append)
        monkeypatch.setattr("sweeper.search.scheduler.time", lambda: job.trial.started + age)
        first, *_, last = reports(job, peaked)
        scheduler.report(job, first)
        assert len(synced) == 3 * waits  # the file, its folder and the journal
        scheduler.report(job, last)
        assert len(synced) == 3 * waits + 3
