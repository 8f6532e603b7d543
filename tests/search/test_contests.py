"""Varied options, margins, extensions and retries, on the real scheduler with scripted scores."""

import random
import shlex
import time
from collections import Counter

import pytest

from sweeper.errors import InputError
from sweeper.record.stored_spec import read_given_or_stored
from sweeper.record.trials import WEIGHTS, Evaluation
from sweeper.record.workspace import read_stored
from sweeper.results import Results
from sweeper.runtime.beginning import retry_failed
from sweeper.runtime.progress import Progress
from sweeper.runtime.resuming import check_resumable
from sweeper.search.scheduler import Scheduler
from sweeper.spec.document import read_spec
from sweeper.spec.resolve import resolve
from sweeper.tracking.sync import sync
from sweeper.trainer import Report
from tests.search.test_scheduler import peaked
from tests.support import assert_mirrored_exactly, opened, tiny_spec, toy_arm

SPEC = tiny_spec(
    search={"trials": 3, "confirm": 3},
    training={"lr": {"min": 1e-4, "max": 1e-3, "log": True}},
    arms={"a": toy_arm(dropout={"vary": [0.0, 0.5]})},
)
LISTED = "training.lr=[1e-4, 3e-4, 1e-3]"
"""A space that three trials exhaust."""


def outcome(trial, fails):
    if fails(trial):
        return Report("failed", "the disk hiccuped")
    score = 0.1 + 0.8 * peaked(trial.point) + random.Random(trial.seed).gauss(0, 0.004)
    metrics = {"val/affnist": score} | ({"test/affnist": score} if trial.stage == "confirm" else {})
    evaluation = Evaluation(1, 100, time.time(), metrics)
    return Report("complete", evaluation=evaluation, files={WEIGHTS: b"weights"})


def play(home, *overrides, slots=1, stop_after=None, fails=lambda trial: False, retries=False):
    """Returns the snapshot, and the most trials of one contestant that ever ran at once."""
    running, busiest, ended = [], 0, 0
    with opened(home, read_spec(SPEC, overrides)) as workspace:
        if retries:
            retry_failed(workspace)
        scheduler = Scheduler(workspace, Progress())
        while not scheduler.is_finished() and ended != stop_after:
            while len(running) < slots and (job := scheduler.next_job()):
                running.append(job)
            busiest = max(busiest, *Counter(job.trial.contestant for job in running).values())
            job, ended = running.pop(0), ended + 1
            scheduler.report(job, outcome(job.trial, fails))
        workspace.update_header(state="finished")
        return workspace.snapshot({}), busiest


def seeds(snapshot):
    return sorted((t.contestant, t.stage, t.seed) for t in snapshot.trials if t.state == "complete")


def test_each_contestant_has_its_own_search_and_confirmations_on_the_same_points(tmp_path):
    table = Results(play(tmp_path, slots=4)[0]).table()
    assert set(table.groupby(["dropout", "stage"]).size()) == {3}
    assert table.number.is_unique and table.seed.is_unique
    searched = table[table.stage == "search"].groupby("dropout")["training.lr"].apply(list)
    assert searched[0.0] == searched[0.5]


@pytest.mark.parametrize("limit", [1, 2])
def test_no_contestant_runs_more_trials_at_once_than_it_may(tmp_path, limit):
    play(tmp_path, slots=16, stop_after=1)
    snapshot, busiest = play(tmp_path, f"search.parallel={limit}", slots=16)
    assert (busiest, len(seeds(snapshot))) == (limit, 12)


@pytest.mark.parametrize("stop_after", [None, 11, 14])
def test_a_margin_adds_the_same_seeds_to_all_however_the_sweep_is_cut_up(tmp_path, stop_after):
    margin = (LISTED, "search={trials: 3, margin: 0.01, max_confirm: 200}")
    play(tmp_path / "cut", *margin, slots=3, stop_after=stop_after)
    cut = play(tmp_path / "cut", *margin, slots=2)[0]
    straight = play(tmp_path / "whole", *margin)[0]
    assert seeds(cut) == seeds(straight)
    comparison = Results(cut).compare()
    (count,) = set(comparison.arms.seeds)
    assert 3 < count < 200
    assert set(comparison.arms.searches) == {1}
    assert comparison.effects.equal.all()


@pytest.mark.parametrize("stop_after", [None, 14, 22])
def test_a_margin_adds_searches_where_their_luck_is_the_doubt(tmp_path, stop_after):
    margin = "search={trials: 3, margin: 0.1, max_searches: 4}"
    play(tmp_path / "cut", margin, slots=3, stop_after=stop_after)
    cut, straight = play(tmp_path / "cut", margin, slots=2)[0], play(tmp_path / "whole", margin)[0]
    assert seeds(cut) == seeds(straight)
    assert len(play(tmp_path / "cut", margin)[0].trials) == len(cut.trials)
    assert Results(cut).compare().arms[["searches", "seeds"]].to_numpy().tolist() == [[4, 12]] * 2


def test_the_cap_bounds_what_a_margin_adds_and_the_verdict_says_how_to_raise_it(tmp_path):
    snapshot = play(tmp_path, LISTED, "search={trials: 3, margin: 1e-4, max_confirm: 5}")[0]
    comparison = Results(snapshot).compare()
    assert list(comparison.arms.seeds) == [5, 5]
    assert "--set search.max_confirm=" in comparison.command


def test_searches_are_independent_and_can_be_added_to_a_finished_sweep(tmp_path):
    first = play(tmp_path / "grown")[0]
    grown = play(tmp_path / "grown", "search.searches=3", slots=2)[0]
    straight = play(tmp_path / "whole", "search.searches=3", slots=5)[0]
    assert grown.trials[:12] == first.trials
    assert seeds(grown) == seeds(straight)
    table = Results(grown).table()
    assert table.groupby(["dropout", "search", "stage"]).size().tolist() == [3] * 12
    assert table.seed.is_unique and table["training.lr"].nunique() == 9
    comparison = Results(grown).compare()
    tested = table[table.stage == "confirm"].groupby("dropout")["test/affnist"].mean()
    assert comparison.arms["mean"].tolist() == pytest.approx(tested.tolist())
    assert not any("Unequal" in warning for warning in comparison.warnings)


def test_the_command_of_an_undecided_verdict_runs_as_pasted_and_costs_what_it_says(tmp_path):
    wide = ("training.lr={min: 1e-3, max: 1e-2, log: true}", "search.trials=8")
    before = Results(play(tmp_path, *wide)[0]).compare()
    assert before.sentences[-1].endswith(f"`{before.command}`")
    program, verb, name, *flags = shlex.split(before.command)
    assert (program, verb, name, flags[-1]) == ("sweeper", "run", "tiny", "--trust-code")
    snapshot = play(tmp_path, *wide, *flags[1:-1:2])[0]
    assert f"takes {len(snapshot.trials) - 22} more trials" in before.sentences[-1]
    after = Results(snapshot).compare()
    assert after.effects["equal"].all() and after.command is None


def test_each_further_search_may_lose_as_many_trials(tmp_path):
    def fails(trial):
        return trial.stage == "search" and trial.point["training.lr"] < 1.8e-4

    limits = "search={trials: 4, searches: 3, max_failures: 3}"
    states = Counter(trial.state for trial in play(tmp_path, limits, fails=fails)[0].trials)
    assert states["failed"] > 3 and states.total() == 2 * 3 * 7


def test_a_stored_sweep_runs_by_its_name_but_its_code_needs_trust(tmp_path):
    play(tmp_path)
    with opened(tmp_path, SPEC) as workspace:
        workspace.update_header(written=SPEC)
    with pytest.raises(InputError, match="trust_code"):
        read_given_or_stored("tiny", [], tmp_path, trust_code=False)
    written = read_given_or_stored("tiny", ["search.searches=2"], tmp_path, trust_code=True)
    assert written.spec == read_spec(SPEC, ["search.searches=2"])


def test_a_widened_range_keeps_its_trials_finds_the_optimum_and_is_reported(tmp_path):
    first = play(tmp_path)[0]
    assert any("upper edge" in warning for warning in Results(first).compare().warnings)
    wider = ("training.lr.max=0.1", "search.trials=10")
    with pytest.raises(InputError, match=r"^search\.trials: .* has had all its 3 configs"):
        check_resumable(first, resolve(read_spec(SPEC, wider[:1])), print)
    play(tmp_path, *wider)
    second = play(tmp_path, *wider)[0]
    assert [(t.key, t.metrics) for t in second.trials[:12]] == [
        (t.key, t.metrics) for t in first.trials
    ]
    assert 1e-3 < Results(second).best().config["training"]["lr"] < 1e-2
    comparison = Results(second).compare()
    assert comparison.extensions == 1
    assert [warning[:32] for warning in comparison.warnings] == ["The contest was extended once af"]


@pytest.mark.parametrize("slots", [1, 3])
def test_progress_names_contestants_and_ends_at_its_total_after_an_extension(
    tmp_path, capsys, slots
):
    for overrides in ((), ("training.lr.min=1e-5", "search.trials=4")):
        trials = play(tmp_path, *overrides, slots=slots)[0].trials
        lines = [line for line in capsys.readouterr().err.splitlines() if " complete " in line]
        assert f"[{len(trials)}/{len(trials)}]" in lines[-1]
        assert all("  [dropout=0.0]  " in line or "  [dropout=0.5]  " in line for line in lines)


@pytest.mark.parametrize("sampler", ["qmc", "gp", "tpe", "random"])
def test_searching_what_was_fixed_and_adding_a_value_reach_mlflow(tmp_path, sampler):
    uri = f"sqlite:///{tmp_path}/mlflow.db" if sampler == "qmc" else None
    later = (
        "training.weight_decay=[0.1, 0]",
        "arms.a.dropout.vary=[0, 0.2, 0.5]",
        "search.trials=5",
    )
    for overrides in ((), later):
        play(tmp_path, f"search.sampler={sampler}", *overrides)
        with opened(
            tmp_path, read_spec(SPEC, (f"search.sampler={sampler}", *overrides))
        ) as workspace:
            workspace.update_header(state="finished")
            if uri:
                sync(workspace, uri, print, thorough=False)
    table = Results(read_stored(tmp_path, "tiny")).table()
    assert set(table["training.weight_decay"][:12]) == {0}
    assert 0.1 in set(table["training.weight_decay"])
    assert list(table[table.stage == "search"].groupby("dropout").size()) == [5, 5, 5]
    if uri:
        assert_mirrored_exactly(uri, "tiny", trials=len(table))


def test_a_first_config_is_tried_first(tmp_path):
    snapshot = play(tmp_path, "search.start_from={arm: a, training: {lr: 5e-4}}")[0]
    assert [trial.point for trial in snapshot.trials[:2]] == [{"training.lr": 5e-4}] * 2


def test_retrying_failed_trials_ends_as_if_none_had_failed(tmp_path):
    failed = play(tmp_path / "a", fails=lambda trial: trial.number in (0, 2, 4))[0]
    assert any("--retry-failed" in warning for warning in Results(failed).compare().warnings)
    assert len(play(tmp_path / "a")[0].trials) == len(failed.trials)
    retried, straight = play(tmp_path / "a", retries=True)[0], play(tmp_path / "b")[0]
    assert seeds(retried) == seeds(straight)
    assert Counter(trial.state for trial in retried.trials) == {"complete": 12, "failed": 3}
    assert Results(retried).compare().warnings == Results(straight).compare().warnings
    assert len(play(tmp_path / "a", retries=True)[0].trials) == 15


def test_a_search_that_runs_out_of_buildable_configs_says_why(tmp_path, capsys):
    play(
        tmp_path,
        "arms.a={model: cnn, depth: 1, width: [1, 99]}",
        "training.lr=1",
        "search.max_params=99",
    )
    assert "a ends with 1 of its 2 configs" in (said := capsys.readouterr().err)
    assert "search.max_params" in said
