from dataclasses import replace

import pytest

from sweeper.analysis.across_sweeps import combine
from sweeper.analysis.verdict import compare
from sweeper.errors import InputError
from tests.analysis.builders import Study, predictions, sweep

AFFNIST = {"set": "affnist", "name": "affnist"}


def finished(name, scores, digest="same", fingerprint="f", data=None, **options):
    spec = sweep(["cnn"], score=[options.pop("entry", AFFNIST)], **options)
    spec = spec.model_copy(update={"name": name, "data": spec.data | (data or {})})
    files = predictions({"test/affnist": [0, 1, 2, scores[0] > 0.85]}, [0, 1, 2, 1])
    snapshot = Study(spec).confirm("cnn", scores, files=files).snapshot()
    known = {
        "image_digests": {"test/affnist": digest} if digest else {},
        "fingerprint": fingerprint,
    }
    return replace(snapshot, header=snapshot.header.model_copy(update=known))


LOW, HIGH = [0.80, 0.81, 0.82], [0.90, 0.91, 0.92]


def test_the_winners_of_two_sweeps_share_a_verdict_each_by_its_own_rules():
    other = finished("new", HIGH, fingerprint="g", data={"train_size": 9}, objective="val/clean")
    comparison = compare(*combine([finished("old", LOW), other], None))
    (pair,) = comparison.pairs.itertuples()
    assert (pair.a, pair.b, pair.significant) == ("old/cnn", "new/cnn", True)
    assert (pair.difference, pair.sampling_high) == pytest.approx((-0.1, 0))
    assert [each.split()[0] for each in comparison.warnings] == ["objective", "data.train_size"]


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
