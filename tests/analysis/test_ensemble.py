import json

import numpy as np
import pytest

from sweeper.errors import InputError, SweeperError
from sweeper.vision.analysis.by_image import viewpoint_accuracy
from sweeper.vision.analysis.ensemble import ensemble
from tests.analysis.builders import METRICS, Study, predictions, sweep

LABELS = np.arange(10)


def missing(*rows, answer=9):
    predicted = LABELS.copy()
    predicted[list(rows)] = answer
    return predicted


def kept(*models, labels=LABELS):
    """Each model is its arm, and what it predicts on validation and on test."""
    study = Study(sweep())
    for name, val, test in models:
        files = predictions({"val/affnist": val, "test/affnist": test}, labels)
        study.add(name, 0.5, stage="confirm", files=files)
    return study.snapshot()


THREE = kept(
    ("a", missing(0), missing(0, 5)),
    ("a", missing(1), missing(1, 5, 6)),
    ("b", missing(2), missing(2, 5, answer=8)),
)


def test_a_majority_outvotes_each_members_own_mistakes():
    vote = ensemble(THREE)
    assert vote.members == ["a-0", "a-1", "b-0"]
    assert (vote.metric, vote.chosen_on) == ("test/affnist", "val/affnist")
    assert (vote.accuracy, vote.best_single, vote.gain.estimate) == (0.9, 0.8, 0.1)


def test_test_scores_choose_neither_the_members_nor_their_number():
    perfect_on_test = ("b", missing(1, 2), LABELS)
    vote = ensemble(kept(perfect_on_test, perfect_on_test, ("a", missing(0), missing(0, 1, 2))))
    assert (vote.members, vote.accuracy) == (["a-0"], 0.7)


def test_a_tie_goes_to_the_better_member_on_validation():
    snapshot = kept(("a", missing(0), missing(3, 4, answer=0)), ("b", LABELS, missing(5)))
    assert ensemble(snapshot, size=2).accuracy == 0.9


def test_agreement_by_image_and_by_arm():
    vote = ensemble(THREE)
    by_arm = vote.agreement.by_arm
    assert by_arm["a"].tolist() == [0.5, 0.5, 1, 1, 1, 0, 0.5, 1, 1, 1]
    assert by_arm["b"].tolist() == [1, 1, 0, 1, 1, 0, 1, 1, 1, 1]
    plain = json.loads(json.dumps(vote.to_json(), allow_nan=False))
    assert plain["agreement"][0] == {"arm": "a", "runs": 2, "all": 0.6, "some": 0.3, "none": 0.1}
    assert plain["always_wrong"] == [{"image": 5, "source": 5, "label": 5, "mistaken_for": 9}]
    assert "Every run gets 1 image wrong." in str(vote)


def test_one_arm_votes_alone():
    assert ensemble(THREE, arm="b").members == ["b-0"]


def test_overlapping_pairs_are_voted_on_class_by_class():
    answers = [[[1, 7], [3, 4]], [[2, 8], [4, 3]], [[2, 1], [5, 6]]]
    snapshot = kept(*(("a", each, each) for each in answers), labels=[[1, 2], [4, 3]])
    vote = ensemble(snapshot, size=3)
    assert (vote.accuracy, vote.best_single) == (1, 0.5)
    assert vote.agreement.images["label"].tolist() == [(1, 2), (3, 4)]


def test_a_vote_scored_where_it_was_chosen_says_so():
    assert "leans high" in ensemble(THREE, "val/affnist").sentence
    assert "leans high" not in ensemble(THREE).sentence


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"size": 0}, "from 1 to 3"),
        ({"size": 4}, "from 1 to 3"),
        ({"metric": "cost/flops"}, "only"),
    ],
)
def test_a_mistaken_vote(options, complaint):
    with pytest.raises(InputError, match=complaint):
        ensemble(THREE, **options)


def test_there_is_no_vote_on_images_that_differ_by_model():
    attacked = sweep(metrics=[*METRICS, "test/weak"], score=[{"name": "weak", "set": "fgsm"}])
    with pytest.raises(InputError, match="images of its own"):
        ensemble(Study(attacked).snapshot(), "test/weak")


def test_a_sweep_without_kept_models_says_so():
    with pytest.raises(SweeperError, match="no kept model"):
        ensemble(Study(sweep()).confirm("a", [0.9]).snapshot())


def test_familiar_and_novel_viewpoints_share_one_map():
    novel = {"name": "far", "set": "novel-azimuths"}
    study = Study(sweep(["a"], metrics=[*METRICS, "test/far"], score=[novel]))
    labels, elevation = np.zeros(4, int), np.array([30, 30, 35, 35])
    near = {"azimuth": np.full(4, 0), "elevation": elevation}
    files = predictions({"test/clean": [0, 0, 0, 1]}, labels, groups=near)
    far = predictions({"test/far": [1, 1, 0, 0]}, labels, groups=near | {"azimuth": np.full(4, 80)})
    study.confirm("a", [0.5], files=files | {"predictions-far.npz": far["predictions.npz"]})
    snapshot = study.snapshot()
    accuracy, familiar = viewpoint_accuracy(snapshot, snapshot.evidence["a"])
    assert accuracy.to_dict() == {0: {30: 1, 35: 0.5}, 80: {30: 0, 35: 1}}
    assert familiar.to_dict() == {0: {30: True, 35: True}, 80: {30: False, 35: False}}
