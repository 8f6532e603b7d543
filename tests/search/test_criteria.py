"""Several validation objectives: each picks winners, which are confirmed and compared apart."""

import random
import time
from collections import Counter
from dataclasses import replace

import pytest

from sweeper.errors import InputError
from sweeper.record.trials import WEIGHTS, Evaluation
from sweeper.results import Results
from sweeper.runtime.housekeeping import needed_weights
from sweeper.runtime.progress import Progress
from sweeper.search.scheduler import Scheduler
from sweeper.spec.document import read_spec
from sweeper.tracking.runs import winner_marks
from sweeper.trainer import Report
from sweeper.verdict.across_sweeps import combine
from sweeper.verdict.verdict import compare
from sweeper.vision.training.follow_ups import transfers
from tests.support import opened, tiny_spec, toy_arm

SPEC = tiny_spec(
    objective=["val/affnist", "val/clean", "cost/params"],
    search={"trials": 3, "confirm": 3, "searches": 2},
    training={"lr": [0.001, 0.01, 0.1]},
    arms={"a": toy_arm(), "b": toy_arm()},
)
PLATEAU = "training.schedule=torch.optim.lr_scheduler:ReduceLROnPlateau"
SCORES = {  # Clean, and shifted.
    "a": {0.001: (0.99, 0.5), 0.01: (0.95, 0.9), 0.1: (0.9, 0.6)},
    "b": {0.001: (0.9, 0.6), 0.01: (0.99, 0.7), 0.1: (0.95, 0.5)},
}
"""`a` leads if shifted data picks its winner, and `b` if clean data does."""


def outcome(trial):
    noise = random.Random(trial.seed).gauss(0, 0.002)
    scores = zip(
        ("clean", "affnist"), SCORES[trial.contestant][trial.point["training.lr"]], strict=True
    )
    splits = ("val", "test") if trial.stage == "confirm" else ("val",)
    metrics = {f"{split}/{name}": score + noise for name, score in scores for split in splits}
    evaluation = Evaluation(1, 100, time.time(), metrics)
    return Report("complete", evaluation=evaluation, files={WEIGHTS: b"weights"})


def play(home, *overrides, stop_after=None):
    ended = 0
    with opened(home, read_spec(SPEC, overrides)) as workspace:
        scheduler = Scheduler(workspace, Progress())
        while not scheduler.is_finished() and ended != stop_after:
            job, ended = scheduler.next_job(), ended + 1
            scheduler.report(job, outcome(job.trial))
        workspace.update_header(state="finished")
        return workspace.snapshot({})


def confirmations(snapshot):
    confirming = (trial for trial in snapshot.trials if trial.stage == "confirm")
    return Counter((trial.contestant, trial.point["training.lr"]) for trial in confirming)


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    return play(tmp_path_factory.mktemp("criteria"))


@pytest.mark.parametrize("stop_after", [5, 13, 22])
def test_each_winner_is_confirmed_once_however_the_sweep_is_cut_up(tmp_path, snapshot, stop_after):
    play(tmp_path, stop_after=stop_after)
    cut = play(tmp_path)
    assert confirmations(cut) == {("a", 0.01): 6, ("a", 0.001): 6, ("b", 0.01): 6}
    assert {trial.seed for trial in cut.trials} == {trial.seed for trial in snapshot.trials}


def test_a_margin_adds_seeds_to_the_winners_by_every_objective(tmp_path):
    snapshot = play(tmp_path, "search={trials: 3, margin: 1e-4, max_confirm: 5}")
    assert confirmations(snapshot) == {("a", 0.01): 5, ("a", 0.001): 5, ("b", 0.01): 5}
    verdict = Results(snapshot).compare("test/clean", chosen_by="val/clean")
    promised = int(verdict.sentences[-1].partition("That takes ")[2].split()[0].replace(",", ""))
    seeds = int(verdict.command.partition("search.confirm=")[2].split()[0])
    assert promised == 3 * (seeds - 5)


def test_the_verdict_stays_on_the_first_objective_and_says_which_chose_the_winners(snapshot):
    usual, clean = Results(snapshot).compare(), Results(snapshot).compare(chosen_by="val/clean")
    assert usual.metric == clean.metric == "test/affnist"
    assert usual.pairs.difference[0] == pytest.approx(0.2, abs=0.01)
    assert clean.pairs.difference[0] == pytest.approx(-0.2, abs=0.01)
    assert any("`--chosen-by val/clean`" in note for note in usual.notes)
    assert "chosen by val/clean" not in str(usual)
    captions = [clean.tables()[name].caption for name in ("arms", "pairs")]
    for text in (clean.headline, *clean.sentences, clean.notes[0], *captions):
        assert "chosen by val/clean" in text
    assert (usual.to_json()["chosen_by"], clean.to_json()["chosen_by"]) == (None, "val/clean")


def test_each_of_several_sweeps_chooses_by_the_objective_that_is_named(snapshot):
    other = replace(snapshot, header=snapshot.header.renamed("other"))
    means = compare(*combine([snapshot, other], None), chosen_by="val/clean").arms["mean"]
    assert list(means) == pytest.approx([0.5, 0.7] * 2, abs=0.01)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("cost/params", "chose winners by val/affnist and val/clean alone"),
        ("test/clean", "would spoil the test score"),
        ("val/claen", "Did you mean 'val/clean'"),
    ],
)
def test_only_an_objective_whose_winners_were_confirmed_may_choose(snapshot, name, complaint):
    with pytest.raises(InputError, match=f"^chosen_by: .*{complaint}"):
        Results(snapshot).compare(chosen_by=name)


def test_the_further_winners_have_test_scores_keep_their_weights_and_are_reported(snapshot):
    results = Results(snapshot)
    best = results.best("val/clean", arm="a")
    assert best.confirmed and best.metrics["test/affnist"] == pytest.approx(0.5, abs=0.01)
    assert {t.key for t in snapshot.trials if t.stage == "confirm"} <= needed_weights(snapshot)
    paragraph = results.methods()
    assert "val/clean was trained on fresh seeds as well" in paragraph.replace("`", "")
    assert "earlier stage" not in paragraph


def test_the_further_winners_meet_their_rivals_attacks_too(tmp_path):
    play(tmp_path)
    with opened(tmp_path, read_spec(SPEC)) as workspace:
        for trial in list(workspace.trials.values()):
            workspace.save(replace(trial, metrics=trial.metrics | {"gradients/pgd/unmoved": 0}))
        attacked = [job.trial for job in transfers(workspace, ["val/pgd"])]
    found = sorted((trial.contestant, trial.point["training.lr"]) for trial in attacked)
    assert found[:2] == [("a", 0.001), ("a", 0.01)]
    assert set(found[2:]) == {("b", 0.01)}


def test_winners_that_lack_their_scores_give_no_verdict_from_the_others(snapshot):
    """As in a sweep from before these winners were confirmed."""
    marks = winner_marks(snapshot)
    others = [trial for trial in snapshot.trials if marks.get(trial.key) == "other_objective"]
    assert {(trial.contestant, trial.point["training.lr"]) for trial in others} == {("a", 0.001)}
    lacking = [trial for trial in others if trial.stage == "confirm" and trial.search == 1]
    results = Results(replace(snapshot, trials=[t for t in snapshot.trials if t not in lacking]))
    with pytest.raises(InputError, match="1 of the 4 winners by val/clean have no fresh seed"):
        results.compare(chosen_by="val/clean")
    assert results.compare().pairs.significant[0]
    assert "as well" not in results.methods()


@pytest.mark.parametrize(
    "change",
    ["search.sampler=gp", "training.patience=1", "training.keep=best", PLATEAU],
)
def test_a_choice_that_the_shift_steered_is_not_called_blind_to_it(tmp_path, snapshot, change):
    def is_blind(*snapshots):
        notes = compare(*combine(snapshots, None), chosen_by="val/clean").notes
        return not any("a shift steered" in note for note in notes)

    steered = play(tmp_path, "name=steered", "training.epochs=3", change)
    assert is_blind(snapshot)
    assert not is_blind(steered)
    assert not is_blind(snapshot, steered)
