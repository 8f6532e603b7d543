"""No image that was trained on, or that winners are chosen on, counts towards a score."""

import numpy as np
import pytest

from sweeper.errors import InputError
from sweeper.record.snapshot import Header
from sweeper.spec.resolve import resolve
from sweeper.vision.data import DataOptions, load
from sweeper.vision.data.copies import Copies
from sweeper.vision.data.loading import image_digests
from sweeper.vision.data.objects import Splits
from sweeper.vision.data.sources.mnist import MnistSample
from sweeper.vision.data.survey import survey
from sweeper.vision.training.sweep_data import load_for
from tests.data.own_files import write_folders

X = np.random.RandomState(0).randint(1, 256, (120, 16, 16), dtype=np.uint8)
Y = np.arange(120) % 3
TRAIN, VAL, TEST, A, B = np.r_[:30], np.r_[30:45], np.r_[45:60], np.r_[60:75], np.r_[75:90]


@pytest.fixture
def block(npz):
    """A `data` block from rows of X. A scored set is given as its test rows, or (val, test)."""

    def saved(name, **splits):
        arrays = {
            f"{k}_{s}": v[rows] for s, rows in splits.items() for k, v in (("x", X), ("y", Y))
        }
        return npz(f"{name}.npz", **arrays)

    def block(train=TRAIN, val=VAL, test=TEST, **sets):
        score = []
        for name, rows in sets.items():
            parts = {"val": rows[0], "test": rows[1]} if type(rows) is tuple else {"test": rows}
            path = saved(name, **parts)
            score.append({"name": name, "path": path, "val_path": path if "val" in parts else None})
        path = saved("home", train=train, val=val, test=test)
        return {"train": {"path": path, "size": 16}, "score": score}

    return block


def rows_in(scored):
    return [int((image.numpy() == X).all(axis=(1, 2)).argmax()) for image in scored.images]


@pytest.mark.parametrize(
    ("given", "metric", "kept", "origin"),
    [
        ({"val": np.r_[:4, VAL]}, "val/clean", VAL, "training images"),
        ({"test": np.r_[TEST, :4]}, "test/clean", TEST, "training images"),
        ({"test": np.r_[TEST, VAL[:4]]}, "test/clean", TEST, "images of val/clean"),
        ({"a": np.r_[:4, A]}, "test/a", A, "training images"),
        ({"a": np.r_[VAL[:4], A]}, "test/a", A, "images of val/clean"),
        ({"a": (np.r_[:4, A], B)}, "val/a", A, "training images"),
        ({"a": (np.r_[TEST[:4], A], B)}, "val/a", A, "images of test/clean"),
        ({"a": (A, np.r_[A[:4], B])}, "test/a", B, "images of val/a"),
        ({"a": (A, TEST), "b": np.r_[A[:4], B]}, "test/b", B, "images of val/a"),
        ({"b": B, "a": (np.r_[B[:4], A], TEST)}, "val/a", A, "images of test/b"),
    ],
)
def test_copies_are_left_out_and_counted(given, metric, kept, origin, block, loaded):
    data = loaded(**block(**given))
    assert rows_in(data.scored[metric]) == kept.tolist()
    finding = f"4 of the 19 images of {metric} are copies of {origin}"
    assert data.warnings == (f"{finding}, so they are left out of the score.",)
    found = survey(DataOptions.parse(block(**given)))
    assert found.warnings == list(data.warnings)
    assert {sum(each.per_class) for each in found.portions[1:]} == {15}


def test_sets_made_from_the_clean_one_lack_its_copies_and_a_cap_is_still_filled(block, loaded):
    given = block(test=np.r_[:15, TEST]) | {"score": ["fog", "fgsm"], "score_size": 12}
    data = loaded(**given)
    for scored in (data.scored["test/fog"], data.scored["test/fgsm"]):
        assert len(scored) == 12 and set(rows_in(scored)) <= set(TEST)
    assert rows_in(data.originals) == TEST.tolist()


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ({"test": TRAIN}, "nothing"),
        ({"test": VAL}, "nothing"),
        ({"a": TRAIN}, "nothing"),
        ({"a": (A, A)}, "nothing"),
        ({"a": np.r_[:9, A[::3]]}, "only one class"),
    ],
)
def test_a_set_with_nothing_honest_is_refused(given, left, block, loaded):
    with pytest.raises(InputError, match=f"are copies of .* leaves {left} to score"):
        loaded(**block(**given))


def test_training_images_that_are_the_whole_set_are_split_anew(block, loaded):
    data = loaded(**block(train=np.r_[:60]))
    parts = [rows_in(each) for each in (data.train, *data.scored.values())]
    assert sorted(row for part in parts for row in part) == list(range(60))
    assert "all its 30 val and test images are copies" in data.warnings[0]


def test_a_repeated_class_does_not_vanish_from_the_score(npz, loaded):
    rows = np.r_[np.flatnonzero(Y < 2), [2, 5] * 20]
    with pytest.raises(InputError, match="every image of '2' that was held out"):
        loaded(train=npz(x=X[rows], y=Y[rows]))


def test_what_is_no_leak_is_kept(block, npz, loaded):
    assert not loaded(**block(train=np.r_[TRAIN, TRAIN], a=(VAL, TEST), b=np.r_[A, A])).warnings
    squares = np.zeros((24, 32, 32), np.uint8)
    for at in range(18):
        squares[at, at : at + 5, 3:9] = 255
    squares[18:] = 128
    splits = {f"x_{s}": squares[at::3] for at, s in enumerate(["train", "val", "test"])}
    data = loaded(train=npz(**splits, y_train=Y[:8], y_val=Y[:8], y_test=Y[:8]))
    assert len(data.scored["val/clean"]) == len(data.scored["test/clean"]) == 8


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        (lambda x: x / 255, {}),
        (lambda x: np.stack([x] * 3, axis=3), {}),
        (lambda x: np.pad(x, [(0, 0), (6, 6), (6, 6)]), {}),
        (lambda x: x, {"size": 30}),
    ],
)
def test_copies_are_found_in_another_form(saved, options, sample, unseen, npz, loaded):
    images = saved(np.concatenate([sample["train_images"][:5], unseen]))
    entry = {"path": npz(x=images, y=np.arange(23) % 10), **options}
    assert loaded(score=[entry], score_size=50).scored["test/own"].source.tolist() == [
        *range(5, 23)
    ]


def test_copies_are_found_however_their_splits_were_padded(loaded, tmp_path):
    write_folders(tmp_path / "train", [*X[:29, :11, :11], X[29, :15, :15]], Y[:30])
    write_folders(tmp_path / "test", [*X[:29:7, :11, :11], *X[40:46, :12, :12]], Y[:11])
    assert len(loaded(train=str(tmp_path)).scored["test/clean"]) == 6


def test_a_published_set_is_checked_against_your_own_training_images(sample, npz, loaded):
    path = npz(x=sample["test_images"][:100], y=sample["test_labels"][:100])
    data = loaded(train=path, score=["mnist-sample"])
    assert len(data.scored["test/mnist-sample"]) == 1900 + len(data.scored["test/clean"])


def lacks_copies(splits):
    copies = Copies(Splits(splits.train, splits.val, splits.test, splits.class_names, ""))
    return all(copies.clean(split) is getattr(splits, split) for split in ("val", "test"))


def test_the_sample_lacks_copies_as_it_claims(tmp_path):
    assert lacks_copies(MnistSample(set="mnist-sample").read(tmp_path))


def test_mnist_lacks_copies_as_it_claims(real_mnist):
    assert lacks_copies(real_mnist)


def sweep_of(block, **arm):
    return resolve({"name": "a", "data": block, "arms": {"a": arm or {"model": "cnn"}}})


def test_a_later_set_is_checked_against_all_and_changes_nothing(block):
    given = block(a=(A, TEST), b=(B, np.r_[:3, A[:3], 90:99]), c=B)
    *own, b, c = sweep_of(block(a=(A, TEST))).data["score"] + [
        entry | {"set": "own"} for entry in given["score"][1:]
    ]
    sweep = sweep_of(given | {"score": own})
    before, after = load_for(sweep, None, None), load_for(sweep, None, None, [b, c])
    assert rows_in(after.scored["test/b"]) == [*range(90, 99)] and len(after.scored["test/c"]) == 15
    assert after.fingerprint == before.fingerprint
    assert image_digests(before).items() <= image_digests(after).items()


def test_a_sweep_that_began_with_copies_goes_on_with_the_same_images(block):
    given = block(test=np.r_[:4, TEST], a=np.r_[:4, A])
    sweep = sweep_of(given | {"score": []})
    began = load(DataOptions.parse(sweep.data), unchecked=["clean"])
    stored = sweep.with_facts(unchecked_sets=["clean"])
    header = Header(id="0", sweep=stored, fingerprint=began.fingerprint)
    data = load_for(sweep, header, None, given["score"])
    assert data.fingerprint == began.fingerprint != load_for(sweep, None, None).fingerprint
    assert (len(data.scored["test/clean"]), len(data.scored["test/a"])) == (19, 15)
    assert "began by scoring them" in data.warnings[0]


def test_training_images_are_known_by_their_content_in_any_order(block, loaded):
    rows = TRAIN, TRAIN[::-1], np.r_[TRAIN[1:], 90]
    first, reordered, other = (image_digests(loaded(**block(train=each)))["train"] for each in rows)
    assert first == reordered != other
