from dataclasses import replace

import pytest

from sweeper.errors import InputError
from sweeper.verdict.across_sweeps import combine
from sweeper.verdict.verdict import compare
from tests.analysis.builders import Study, predictions, sweep

AFFNIST = {"set": "affnist", "name": "affnist"}
OLD_ATTACK = {"set": "fgsm", "name": "a", "epsilon": 0.1, "climbs": "training_loss"}
MOVED = {"set": "translate", "name": "t", "severity": 3}


def finished(
    name, scores, digest="same", fingerprint="f", data=None, header=None, later=(), **options
):
    spec = sweep(["cnn"], score=[options.pop("entry", AFFNIST)], **options)
    spec = spec.model_copy(update={"name": name, "data": spec.data | (data or {})})
    spec = spec.with_facts(later_sets=list(later))
    files = predictions({"test/affnist": [0, 1, 2, scores[0] > 0.85]}, [0, 1, 2, 1])
    snapshot = Study(spec).confirm("cnn", scores, files=files).snapshot()
    known = {
        "digests": {"test/affnist": digest, "train": fingerprint} if digest else {},
        "fingerprint": fingerprint,
        **(header or {}),
    }
    return replace(snapshot, header=snapshot.header.model_copy(update=known))


LOW, HIGH = [0.80, 0.81, 0.82], [0.90, 0.91, 0.92]


def test_the_winners_of_two_sweeps_share_a_verdict_each_by_its_own_rules():
    other = finished("new", HIGH, fingerprint="g", data={"train_size": 9}, objective="val/clean")
    comparison = compare(*combine([finished("old", LOW), other], None))
    (pair,) = comparison.pairs.itertuples()
    assert (pair.a, pair.b, pair.significant) == ("old/cnn", "new/cnn", True)
    assert (pair.difference, pair.sampling_high) == pytest.approx((-0.1, 0))
    objective, images = comparison.warnings
    assert objective.startswith("objective") and "see their data.train_size" in images


def warnings(one, other):
    """They must not depend on which sweep is named first."""
    found = [compare(*combine(each, None)).warnings for each in ([one, other], [other, one])]
    assert len(found[0]) == len(found[1])
    return ["\n".join(each) for each in found]


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"header": {"data_warnings": ["9 are copies."]}}, "new: 9 are copies."),
        ({"later": [OLD_ATTACK]}, "flawed attack"),
        ({"later": [MOVED], "data": {"shift": 2}}, "data.shift in"),
        ({"fingerprint": "g"}, "trained on different images: see their files"),
        ({"pruner": "none"}, "search.pruner differs"),
    ],
)
def test_each_sweep_keeps_its_warnings_whichever_is_named_first(change, warning):
    old = finished("old", LOW, data={"shift": 0})
    new = finished("new", HIGH, **({"data": {"shift": 0}} | change))
    assert all(warning in each for each in warnings(old, new))


def test_the_same_training_images_at_another_path_draw_no_warning():
    old, new = (finished(n, LOW, data={"train": {"set": "own", "path": n}}) for n in ("a", "b"))
    assert warnings(old, new) == ["", ""]
    unrecorded = {"digests": {"test/affnist": "same"}, "fingerprint": "g"}
    new = finished("b", LOW, data=old.sweep.data, header=unrecorded)
    assert all("may have been trained on different images" in each for each in warnings(old, new))


def test_sweeps_without_digests_are_compared_only_if_their_data_is_the_same():
    old = finished("old", LOW, digest=None)
    assert compare(*combine([old, finished("new", HIGH)], None)).pairs.significant.all()
    with pytest.raises(InputError, match="no telling"):
        combine([old, finished("new", HIGH, fingerprint="g")], None)


@pytest.mark.parametrize("change", [{"digest": "other"}, {"entry": AFFNIST | {"set": "fgsm"}}])
def test_other_test_images_are_refused(change):
    with pytest.raises(InputError, match="not scored on the same images for test/affnist"):
        combine([finished("old", LOW), finished("new", HIGH, **change)], None)


def test_a_sweep_is_not_compared_with_itself():
    with pytest.raises(InputError, match="named twice"):
        combine([finished("old", LOW)] * 2, None)
