"""Which classes the winners take for which."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sweeper
from sweeper.errors import InputError, SweeperError
from sweeper.report.theme import style
from sweeper.results import Results
from sweeper.spec.settings import Setting
from sweeper.vision.sections.confusions import confusions
from tests.analysis.builders import Study, predictions, programs, sweep

METRIC = "test/affnist"


def answering(answers, labels, metric=METRIC):
    return {"files": predictions({metric: np.array(answers)}, np.array(labels))}


def rows(frame):
    return list(frame.itertuples(index=False, name=None))


def section_of(study):
    with style():
        return confusions(study.snapshot(), study.sweep.metric(METRIC))


def test_a_real_sweeps_counts_are_its_confirmations_answers(trained_home):
    results = sweeper.load("tiny", home=trained_home)
    found, keys = results.confusion("val/clean"), ["contestant", "label", "predicted"]
    answers = results.predictions("val/clean").query("stage == 'confirm'")
    assert found.columns.tolist() == [*keys, "count"]
    assert found.set_index(keys)["count"].to_dict() == answers.groupby(keys).size().to_dict()
    pd.testing.assert_frame_equal(results.confusion("val/clean/log_loss"), found)
    right = results.confusion().query("label == predicted").groupby("contestant")["count"].sum()
    means = results.compare().arms.set_index("contestant")["mean"]
    assert (right / (2 * 32)).to_dict() == pytest.approx(means.to_dict())
    assert results._snapshot.sweep.facts["class_names"] == list("0123456789")


def test_every_search_counts_and_a_search_trial_or_a_diverged_seed_does_not():
    study = Study(sweep(["a"], searches=2).with_facts(class_names=["cat", "dog"]))
    for search, answers in enumerate([[0, 0, 1], [1, 0, 1]]):
        study.add("a", 0.9, search=search, **answering([1, 1, 0], [0, 1, 1]))
        study.add("a", 0.6, stage="confirm", search=search, **answering(answers, [0, 1, 1]))
    study.add("a", 0, stage="confirm", repeat=1, state="diverged")
    results = Results(study.snapshot())
    assert rows(results.confusion()) == [
        ("a", 0, 0, 1),
        ("a", 0, 1, 1),
        ("a", 1, 0, 2),
        ("a", 1, 1, 2),
    ]
    assert rows(results.confusion(names=True))[2] == ("a", "dog", "cat", 2)


def test_a_pair_is_one_label_in_any_order():
    study = Study(sweep(["a"])).confirm("a", [0.5], **answering([[5, 3], [3, 8]], [[3, 5], [5, 3]]))
    assert rows(Results(study.snapshot()).confusion()) == [
        *(("a", (3, 5), (3, 5), 1), ("a", (3, 5), (3, 8), 1))
    ]
    assert section_of(study).sheets[0].table.rows == [["a", "3+5", "3+8", "1 of 2", "50.00"]]


def test_without_confirmations_the_repeats_count_unless_some_are_to_come():
    for confirm in (0, 3):
        study = Study(sweep(["a"], confirm=confirm))
        study.add("a", 0.5, **answering([1], [0], "val/clean"))
        if confirm:
            with pytest.raises(SweeperError, match="has a confirmation that kept predictions"):
                Results(study.snapshot()).confusion("val/clean")
        else:
            assert rows(Results(study.snapshot()).confusion("val/clean")) == [("a", 0, 1, 1)]


def test_each_setting_has_its_own_rows_and_the_page_their_sum():
    plain = sweep(["a"])
    settings = {f"fold={at}": Setting(values={"fold": at}, data=plain.data) for at in range(3)}
    study = Study(plain.model_copy(update={"settings": settings}))
    for name in list(settings)[:2]:
        study.confirm("a", [0.5], setting=name, **answering([1], [0]))
        study.trials[-2] = replace(study.trials[-2], setting=name)
    assert rows(Results(study.snapshot()).confusion()) == [
        ("a", 0, 1, 1, f"fold={at}", at) for at in (0, 1)
    ]
    assert section_of(study).sheets[0].table.rows == [["a", "0", "1", "2 of 2", "100.00"]]


def test_of_many_classes_the_most_confused_are_drawn():
    labels = np.repeat(np.arange(300), 4)
    answers = np.where(labels == 250, 7, np.where(np.arange(1200) % 40, labels, labels + 1))
    names = [f"kind {at}" for at in range(300)]
    study = Study(sweep().with_facts(class_names=names))
    section = section_of(study.confirm("a", [0.9], **answering(answers, labels)))
    assert section.sheets[0].table.rows[0] == ["a", "kind 250", "kind 7", "4 of 4", "100.00"]
    drawn = section.panels[0].chart.frame.set_index(["label", "predicted"])["share"]
    assert drawn["kind 250", "kind 7"] == 1 and drawn["kind 0", "kind 1"] == 0.25
    assert "No confirmation has kept its answers in b." in section.notes
    assert "10 most confused of 300" in section.notes[-1]


def test_what_has_no_confusions_is_refused():
    with pytest.raises(InputError, match="has no `data`"):
        Results(Study(programs()).snapshot()).confusion()
    with pytest.raises(InputError, match="is no accuracy"):
        Results(Study(sweep()).snapshot()).confusion("cost/params")
