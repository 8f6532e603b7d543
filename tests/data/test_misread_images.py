"""No layout or pixel range of a user's files is misread in silence."""

import pickle
import shutil
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sweeper.errors import InputError
from sweeper.vision.data import DataOptions, lazy, load
from sweeper.vision.data.geometry import centre
from sweeper.vision.data.own import folders
from sweeper.vision.data.own.decoded import ImageStack, Sizing
from sweeper.vision.data.own.pixels import with_channels
from tests.data.own_files import contents, expected, write_folders


def test_each_split_has_its_own_range(digits, npz, loaded):
    images, labels = digits
    path = npz(x_train=images[1:] / 255, y_train=labels[1:], x_test=images[:1], y_test=labels[:1])
    data = loaded(train=path, canvas=28)
    assert contents(data) == expected(images, labels) and not data.warnings


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        (lambda x: x / 127.5 - 1, {"black": -1, "white": 1}),
        (lambda x: (x / 255 - 0.1307) / 0.3081, {"black": -0.424213, "white": 2.82149}),
        (lambda x: x.astype(np.uint16) * 16, {"white": 4080}),
        (lambda x: x / 255 / 255, {"white": 1 / 255}),
    ],
)
def test_another_range_is_refused_until_it_is_given(saved, options, digits, npz, loaded):
    path = npz(x=saved(digits[0]), y=digits[1])
    with pytest.raises(InputError, match=rf"own\.npz: .*white: {options['white']:g}`"):
        loaded(train=path)
    assert contents(loaded(train={"path": path, **options}, canvas=28)) == expected(*digits)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda x: np.concatenate([x[:5] / 255, x[5:]]), "5 of its images run from 0 to 1, and"),
        (lambda x: np.stack([x, x, x, np.arange(x.size).reshape(x.shape) % 200], 1), "fourth"),
        (lambda x: np.stack([x, x, x, 0 * x], 1), "wholly transparent"),
    ],
)
def test_arrays_that_would_lose_their_pictures_are_refused(saved, message, digits, npz, loaded):
    with pytest.raises(InputError, match=message):
        loaded(train=npz(x=saved(digits[0]), y=digits[1]))


@pytest.mark.parametrize(
    ("saved", "white"),
    [(lambda x: x.astype(np.uint16), 255), (lambda x: x.astype(np.float32) / 255, 1)],
)
def test_deep_files_load_whole_or_not_at_all(saved, white, digits, loaded, tmp_path):
    path = write_folders(tmp_path, saved(digits[0]), digits[1], ".tiff")
    with pytest.raises(InputError, match="`white"):
        loaded(train=path)
    assert contents(loaded(train={"path": path, "white": white}, canvas=28)) == expected(*digits)


def test_twelve_bits_in_files_of_sixteen_are_not_cut_to_four(digits, loaded, tmp_path):
    path = write_folders(tmp_path, digits[0].astype(np.uint16) * 16, digits[1])
    with pytest.raises(InputError, match="`white: 4080`"):
        loaded(train=path)
    assert contents(loaded(train={"path": path, "white": 4080}, canvas=28)) == expected(*digits)


def test_dark_images_are_doubted_until_white_is_given(digits, npz, loaded):
    path = npz(x=digits[0] // 16, y=digits[1])
    [warning] = loaded(train=path).warnings
    assert "uint8 from 0 to 15" in warning and "`white: 15`" in warning
    assert not loaded(train={"path": path, "white": 255}).warnings
    assert loaded(train={"path": path, "white": 15}).train.images[:].max() == 255


@pytest.mark.parametrize("options", [{"black": 1}, {"black": 3, "white": 3}, {"white": 0}])
def test_half_a_range_is_refused(options, loaded):
    with pytest.raises(InputError, match=r"data\.train: .*black"):
        loaded(train={"path": "photos", **options})


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train", "seg_test"),
        ("TrainData", "testset"),
        ("train2017", "test2017"),
    ],
)
def test_split_folders_under_other_names(train, test, digits, loaded, tmp_path):
    images, labels = digits
    write_folders(tmp_path / train, images[1:], labels[1:])
    write_folders(tmp_path / test, images[:1], labels[:1])
    data = loaded(train=str(tmp_path), canvas=28)
    assert contents(data) == expected(images, labels) and len(data.scored["test/clean"]) == 1


@pytest.mark.parametrize(
    "places",
    [
        ["learn/a", "learn/b", "exam/a", "exam/b"],
        ["cat/train", "cat/test", "dog/train", "dog/test"],
        ["seg_train/x/a", "seg_test/y/a", "seg_pred/z"],
        ["train_set/a", "holdout/b"],
        ["images", "masks"],
    ],
)
def test_folders_that_may_not_be_classes_are_refused_unless_meant(places, digits, loaded, tmp_path):
    for number, place in enumerate(places):
        write_folders(tmp_path, np.roll(digits[0], 3 * number, axis=2), [place] * 18)
    tops = sorted({place.split("/")[0] for place in places})
    with pytest.raises(InputError, match=rf"\({', '.join(tops)}\).*merge_sub_folders"):
        loaded(train=str(tmp_path))
    merged = loaded(train={"path": str(tmp_path), "merge_sub_folders": True})
    assert list(merged.class_names) == tops


def test_splits_without_classes_are_refused_and_classes_with_batches_are_not(
    digits, loaded, tmp_path
):
    path = write_folders(tmp_path / "a", digits[0], ["training_set", "test_set"] * 9)
    with pytest.raises(InputError, match="needs a folder of images for each class"):
        loaded(train=path)
    path = write_folders(tmp_path / "b", digits[0], ["freight_train", "car/red", "contest/red"] * 6)
    assert loaded(train=path).class_names == ("car", "contest", "freight_train")


def test_what_is_left_out_or_lost_is_named(digits, npz, loaded, tmp_path):
    images, labels = digits
    path = write_folders(tmp_path / "photos", images, labels)
    first = Image.fromarray(images[0])
    first.copy().save(f"{path}/stray.png")
    first.rotate(9).save(f"{path}/0/film.tiff", save_all=True, append_images=[first])
    Image.new("L", (12, 12)).save(f"{path}/1/void.png")
    warnings = "\n".join(loaded(train=path).warnings)
    for part in ("stray.png", "film.tiff", "1 of its images load as black", "from 12 to 28 pixels"):
        assert part in warnings
    arrays = {"x_train": images, "y_train": labels, "x_dev": images, "names": labels}
    [warning] = loaded(train=npz(**arrays)).warnings
    assert "x_dev may hold images" in warning


@pytest.mark.parametrize(
    ("names", "given"),
    [
        (["00000", "00001", "00002"], [0, 1, 2]),
        ([0, 1, 2], ["00", "01", "02"]),
        (["Ant", "Big bee", "Cow"], ["ant", "big_bee", "COW"]),
    ],
)
def test_class_names_match_as_people_spell_them(
    names, given, digits, unseen, npz, loaded, tmp_path
):
    images, labels = digits
    train = write_folders(tmp_path / "signs", images, np.array(names)[labels])
    scored = loaded(train=train, score=[npz(x=unseen, y=np.array(given)[labels])]).scored
    assert scored["test/own"].labels.flatten().tolist() == labels.tolist()


def test_objects_of_another_size_are_doubted(sample, npz, loaded):
    images, labels = sample["test_images"][:60], sample["test_labels"][:60]

    def warnings(images, **options):
        entry = {"path": npz(x=images, y=labels), **options}
        return loaded(score=[entry], score_size=60).warnings

    noise = np.random.RandomState(0).randint(120, size=images.shape)
    for same in (images, 255 - images, images // 3, np.maximum(images, noise)):
        assert not warnings(same)
    [smaller] = warnings(images, size=20)
    assert "about 14 pixels across, and those of the training set 20" in smaller
    [larger] = warnings(images[:, 4:24, 4:24], size=28)
    assert "about 27 pixels" in larger and "`size: 21`" in larger
    assert loaded(score=[{"set": "mnist-sample", "size": 22}], score_size=60).warnings


@given(
    st.lists(
        st.tuples(st.sampled_from([1, 3]), st.integers(1, 4), st.integers(1, 4)),
        min_size=1,
        max_size=6,
    )
)
def test_a_stack_grows_to_its_largest_image(shapes):
    images = [
        torch.full((1, c, 2 * h, 2 * w), n + 1, dtype=torch.uint8)
        for n, (c, h, w) in enumerate(shapes)
    ]
    stack = ImageStack(len(images), Sizing(None))
    for image in images:
        stack.add(image, 0, "")
    channels, side = max(c for c, *_ in shapes), 2 * max(max(plane) for _, *plane in shapes)
    wanted = torch.cat([centre(with_channels(image, channels), side) for image in images])
    assert torch.equal(stack.finish()[:], wanted)


def test_reading_in_pieces_changes_nothing(digits, npz, loaded, monkeypatch):
    images, labels = digits
    train = {"path": npz(x=images[:, 2:] / 255, y=labels), "size": 20}
    whole = loaded(train=train)
    monkeypatch.setattr(lazy, "_PIXELS_AT_ONCE", 2000)
    pieces = loaded(train=train)
    assert (contents(pieces), pieces.fingerprint) == (contents(whole), whole.fingerprint)
    assert len(pickle.dumps(pieces.train.images)) < 0.5 * pieces.train.images.numel()


def test_what_cannot_fit_is_refused_before_it_is_decoded(
    digits, npz, loaded, tmp_path, monkeypatch
):
    paths = npz(x=digits[0], y=digits[1]), write_folders(tmp_path / "photos", *digits)
    monkeypatch.setenv("SWEEPER_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5000, total=10**6))
    for path in paths:
        assert len(loaded(train={"path": path, "size": 14}).train) == 12
    monkeypatch.delattr(folders, "from_picture")
    for path in paths:
        with pytest.raises(InputError, match=r"Can't keep decoded data in .*: they need"):
            loaded(train=path)


def test_what_format_1_read_rightly_is_read_as_it_was(npz, loaded, tmp_path):
    """The fingerprints and the pixels' checksums are those of format 1."""
    random, labels = np.random.RandomState(0), np.arange(24) % 3
    for split, shapes in {
        "train": [(9, 12), (15, 10, 3), (11, 11)],
        "test": [(10, 7), (12, 12)],
    }.items():
        pictures = [random.randint(256, size=shape, dtype=np.uint8) for shape in shapes * 4]
        write_folders(tmp_path / "photos" / split, pictures, np.arange(len(pictures)) % 2, ".bmp")
    floats = npz(x=random.rand(24, 13, 10, 3), y=labels)
    as_stored = {"merge_sub_folders": True}
    found = []
    for path in (str(tmp_path / "photos"), floats):
        entry = {"path": path, **as_stored}
        options = DataOptions(train=entry, canvas=18, score=[entry], curves="all")
        data = load(options, unchecked=["clean", "own"])
        parts = (data.train, *data.scored.values())
        content = b"".join(
            t[:].contiguous().numpy().tobytes() for p in parts for t in (p.images, p.labels)
        )
        found.append((data.fingerprint[:12], zlib.crc32(content)))
    assert found == [("a13bede3dd1a", 802342015), ("6e43ac97c657", 3767465704)]
