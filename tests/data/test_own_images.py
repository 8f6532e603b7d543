import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from sweeper.errors import InputError
from sweeper.vision.data import DataOptions, describe
from sweeper.vision.task import Task
from tests.data.own_files import contents, expected, write_folders

WORDS = np.array("zero one two three four five six seven eight nine".split())  # noqa: SIM905


def white_ink_on_glass(image):
    return Image.merge("RGBA", [Image.new("L", image.size, 255)] * 3 + [image])


def inverted_palette(image):
    indexed = Image.fromarray(255 - np.array(image))
    indexed.putpalette([level for level in range(255, -1, -1) for _ in range(3)])
    return indexed


@pytest.mark.parametrize(
    "saved",
    [
        lambda images: images,
        lambda images: images[..., None],
        lambda images: images[:, None].astype(np.int64),
        lambda images: images.reshape(len(images), -1),
        lambda images: np.asfortranarray(images / 255),
        lambda images: (images / 255).astype(np.float16),
        lambda images: images.astype(">f4"),
    ],
)
def test_arrays_in_any_layout_and_type(saved, digits, npz, loaded):
    images, labels = digits
    data = loaded(train=npz(images=saved(images), labels=labels), canvas=28)
    assert contents(data) == expected(images, labels)


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        (lambda labels: labels[:, None].astype(float), ("0", "1", "2")),
        (lambda labels: np.eye(3)[labels], ("0", "1", "2")),
        (lambda labels: labels * 5 + 2, ("2", "7", "12")),
        (lambda labels: np.array(["ant", "bee", "cow"])[labels], ("ant", "bee", "cow")),
        (lambda labels: np.array([b"ant", b"bee", b"cow"])[labels], ("ant", "bee", "cow")),
    ],
)
def test_labels_as_numbers_one_hot_or_names(saved, names, digits, npz, loaded):
    images, labels = digits
    data = loaded(train=npz(X=images, y=saved(labels)), canvas=28)
    assert data.class_names == names
    assert contents(data) == expected(images, np.array(names)[labels])
    assert data.scored["val/clean"].labels.flatten().tolist() == [0, 1, 2]


def test_colour_arrays_and_their_own_test_split(digits, npz, loaded):
    images, labels = digits
    colour = np.stack([images, images // 2, 255 - images], axis=3)
    path = npz(x_train=colour[1:], y_train=labels[1:], x_test=colour[:1], y_test=labels[:1])
    data = loaded(train=path, canvas=28)
    assert data.task == describe(DataOptions(train=path, canvas=28)) == Task(28, 3, 3)
    assert np.array_equal(data.scored["test/clean"].images[:].permute(0, 2, 3, 1), colour[:1])
    assert contents(data) == expected(colour.transpose(0, 3, 1, 2), labels)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda x, y: {"arr_0": x, "arr_1": y}, "needs arrays called images and labels"),
        (lambda x, y: {"x": x, "images": x, "y": y}, "could be its images"),
        (lambda x, y: {"x": x, "y": y, "x_test": x, "y_test": y}, "names no split"),
        (lambda x, y: {"x_test": x, "y_test": y}, "no training images"),
        (lambda x, y: {"x": x, "y": y.astype(object)}, "never unpickled"),
        (lambda x, y: {"x": x, "y": y[1:]}, "18 images for 17 labels"),
        (lambda x, y: {"x": x[:0], "y": y[:0]}, "has no rows"),
        (lambda x, y: {"x": x, "y": y + 0.5}, "not all whole numbers"),
        (lambda x, y: {"x": x, "y": y * 0}, "one class"),
        (lambda x, y: {"x": x[4:], "y": y[4:]}, "class '0' has too few images"),
        (lambda x, y: {"x": x / 127.5 - 1, "y": y}, "pixels run from -1 to 1"),
        (lambda x, y: {"x": x / 200, "y": y}, "pixels run from 0 to 1.275"),
        (lambda x, y: {"x": x * np.nan, "y": y}, "not all finite"),
        (lambda x, y: {"x": np.stack([x] * 7, axis=1), "y": y}, "up to 4 channels"),
        (lambda x, y: {"x_train": x, "y_train": y, "x_val": x, "y_val": y + 1}, "'3' is no class"),
    ],
)
def test_faulty_arrays_are_named(saved, message, digits, npz, loaded):
    with pytest.raises(InputError, match=rf"own\.npz: .*{re.escape(message)}"):
        loaded(train=npz(**saved(*digits)))


def test_a_missing_or_cut_file_is_named(digits, npz, loaded, tmp_path):
    with pytest.raises(InputError, match=r"own\.npz does not exist"):
        loaded(train=str(tmp_path / "own.npz"))
    path = npz(x=digits[0], y=digits[1])
    (tmp_path / "own.npz").write_bytes((tmp_path / "own.npz").read_bytes()[:-50])
    with pytest.raises(InputError, match=r"own\.npz: it is neither a whole"):
        loaded(train=path)


@pytest.mark.parametrize(
    ("suffix", "convert"),
    [
        (".PNG", lambda image: image),
        (".bmp", lambda image: image.convert("RGB")),
        (".png", lambda image: image.convert("RGBA")),
        (".png", white_ink_on_glass),
        (".png", inverted_palette),
        (".png", lambda image: Image.fromarray(np.array(image).astype(np.uint16) * 257)),
    ],
)
def test_folders_of_any_kind_of_file(suffix, convert, digits, loaded, tmp_path):
    images, labels = digits[0], WORDS[digits[1]]
    path = write_folders(tmp_path, images, labels, suffix, convert)
    (tmp_path / "__MACOSX").mkdir()
    for clutter in (".DS_Store", "README.txt", "one/.DS_Store", "one/._06.png", "two/Thumbs.db"):
        (tmp_path / clutter).write_bytes(b"clutter")
    data = loaded(train=path, canvas=28)
    assert data.class_names == ("one", "two", "zero")
    assert contents(data) == expected(images, labels)


def test_folders_for_splits_and_a_class_called_train(digits, loaded, tmp_path):
    images, labels = digits[0], np.array(["car", "ship", "train"])[digits[1]]
    write_folders(tmp_path / "Train", images[2:], labels[2:])
    write_folders(tmp_path / "validation", images[:2], labels[:2])
    data = loaded(train=str(tmp_path), canvas=28)
    assert np.array_equal(data.scored["val/clean"].images[:][:, 0], images[:2])
    assert contents(data) == expected(images, labels)
    assert loaded(train=str(tmp_path / "Train")).class_names == ("car", "ship", "train")
    (tmp_path / "unlabelled").mkdir()
    with pytest.raises(InputError, match="neither classes nor one for each split"):
        loaded(train=str(tmp_path))


def test_photographs_are_turned_upright_resized_and_padded(digits, loaded, tmp_path):
    write_folders(tmp_path / "train", *digits)
    (tmp_path / "test" / "1").mkdir(parents=True)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.new("RGB", (600, 300), "red").save(tmp_path / "test" / "1" / "a.JPG", exif=sideways)
    [warning] = loaded(train=str(tmp_path)).warnings
    assert "such as a.JPG, are larger than the rest, and were reduced to 28 pixels" in warning
    with pytest.raises(InputError, match=r"a\.JPG: 600 pixels is too large; give the set a `size`"):
        loaded(train=str(tmp_path / "test"))
    data = loaded(train={"path": str(tmp_path), "size": 32})
    assert data.task == Task(32, 3, 3)
    red = data.scored["test/clean"].images[0][0] > 200
    assert red[:, 8:24].all() and red.sum() == 32 * 16


def test_faulty_folders_are_named(digits, loaded, tmp_path):
    with pytest.raises(InputError, match="needs a folder of images for each class"):
        loaded(train=str(tmp_path))
    path = write_folders(tmp_path, *digits)
    (tmp_path / "3").mkdir()
    with pytest.raises(InputError, match="3 holds no images"):
        loaded(train=path)
    for content in (b"not a picture", (tmp_path / "0" / "00.png").read_bytes()[:150]):
        (tmp_path / "3" / "a.png").write_bytes(content)
        with pytest.raises(InputError, match=r"a\.png: .* move it out"):
            loaded(train=path)
    ink = Image.fromarray(digits[0][0])
    Image.merge("LA", [Image.new("L", ink.size), ink]).save(tmp_path / "3" / "a.png")
    with pytest.raises(InputError, match="black ink on a transparent background"):
        loaded(train=path)


def test_the_fingerprint_follows_the_content_and_not_the_path(digits, loaded, tmp_path):
    first = write_folders(tmp_path / "first", *digits)
    second = shutil.copytree(first, tmp_path / "second")
    assert loaded(train=first).fingerprint == loaded(train=second).fingerprint
    Image.fromarray(digits[0][1] // 2).save(second / "0" / "01.png")
    assert loaded(train=first).fingerprint != loaded(train=second).fingerprint


def test_shifts_apply_only_on_a_black_background_that_fits(digits, npz, loaded):
    images, labels = digits
    data = loaded(train=npz(x=images, y=labels), score=["affnist", "multimnist"])
    assert data.scored["val/multimnist"].images.shape == (3, 1, 40, 40)
    with pytest.raises(InputError, match=r"data\.score: affnist needs objects on a black"):
        describe(DataOptions(train=npz(x=255 - images, y=labels), score=["affnist"]))
    with pytest.raises(InputError, match=r"data\.canvas: 20 is too small"):
        describe(DataOptions(train=npz(x=images, y=labels), canvas=20))


def test_the_bars_beside_photographs_are_no_black_background(digits, loaded, tmp_path):
    photographs = [np.full((28, 18) if n % 2 else (18, 28), 200, np.uint8) for n in range(18)]
    with pytest.raises(InputError, match="needs objects on a black"):
        loaded(train=write_folders(tmp_path, photographs, digits[1]), score=["rotated"])


def test_a_shifted_set_keeps_the_training_classes(digits, unseen, npz, loaded, tmp_path):
    given, labels = {"val": digits[0][6:], "test": unseen[6:]}, digits[1][6:]
    folder = write_folders(tmp_path / "val", given["val"], labels)
    colour = npz(images=np.stack([given["test"]] * 3, axis=3), labels=labels)
    scored = loaded(score=[{"name": "mine", "path": colour, "val_path": folder}]).scored
    for split, images in given.items():
        assert np.array_equal(scored[f"{split}/mine"].images[:][:, 0, 6:34, 6:34], images)
        assert np.array_equal(scored[f"{split}/mine"].labels[:, 0], labels)


def test_a_shifted_set_may_number_the_named_classes(digits, unseen, npz, loaded):
    images, labels = digits
    train = {"path": npz(x=images, y=np.array(["a", "b", "c"])[labels]), "size": 14}
    scored = loaded(train=train, score=[npz("shifted.npz", x=unseen, y=labels)]).scored["test/own"]
    assert scored.images.shape == (18, 1, 14, 14)
    assert torch.equal(scored.labels[:, 0], torch.from_numpy(labels).long())


def test_faulty_shifted_sets_are_named(digits, npz, loaded):
    images, labels = digits
    with pytest.raises(InputError, match="'one' is no class of the training set"):
        loaded(score=[npz(x=images, y=WORDS[labels])])
    with pytest.raises(InputError, match="56 pixels and the canvas is 40"):
        loaded(score=[npz(x=np.tile(images, (2, 2)), y=labels)])
    path = npz(x=images, y=labels)
    with pytest.raises(InputError, match="both path and val_path"):
        loaded(score=[{"path": path, "val_path": path}])
