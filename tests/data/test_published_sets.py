"""Readers of files that are too large to ship, on small files in the official formats."""

import gzip
import io
import shutil
import zipfile

import numpy as np
import pytest
import torch
from scipy.io import savemat

from sweeper.errors import InputError
from sweeper.vision.data.shifts.published import MNIST_C_CORRUPTIONS


@pytest.fixture(params=["shipped digits", "real images"])
def affnist(request, sample):
    """96 images and their labels."""
    if request.param == "shipped digits":
        images = np.pad(sample["test_images"][:96], [(0, 0), (2, 10), (7, 5)])
        return images, sample["test_labels"][:96]
    real = np.load(request.getfixturevalue("real_data") / "affnist" / "affnist_real_101.npz")
    return real["images"][:96], real["labels"][:96]


@pytest.fixture(params=["shipped digits", "real images"])
def cifar(request, sample):
    """120 images [N, H, W, C] and their labels."""
    if request.param == "shipped digits":
        digits = np.pad(sample["train_images"][:360], [(0, 0), (2, 2), (2, 2)])
        return np.stack(np.split(digits, 3), axis=3), sample["train_labels"][:120]
    real = np.load(request.getfixturevalue("real_data") / "cifar10" / "cifar10_jpeg_1200.npz")
    return real["train_images"][:120], real["train_labels"][:120]


def mat_file(images, labels, **fields):
    record = {"image": images.reshape(len(images), -1).T, "label_int": labels[None], **fields}
    content = io.BytesIO()
    savemat(content, {"affNISTdata": record})
    return content.getvalue()


def write_affnist(folder, layout, images, labels):
    files = {"test.mat": mat_file(images, labels)}
    if layout.startswith("test_batches"):
        batches = zip(np.split(images, 32), np.split(labels, 32), strict=True)
        files = {f"test_batches/{n}.mat": mat_file(*batch) for n, batch in enumerate(batches, 1)}
    with zipfile.ZipFile(folder / f"{layout.removesuffix('.zip')}.zip", "w") as archive:
        for name in sorted(files):
            archive.writestr(name, files[name])
    if not layout.endswith(".zip"):
        shutil.unpack_archive(folder / f"{layout}.zip", folder)
        (folder / f"{layout}.zip").unlink()


def write_cifar(folder, images, labels, packed=False):
    records = np.column_stack([labels, images.transpose(0, 3, 1, 2).reshape(len(images), -1)])
    names = [f"data_batch_{number}.bin" for number in range(1, 6)] + ["test_batch.bin"]
    batches = folder / "cifar-10-batches-bin"
    batches.mkdir()
    for name, batch in zip(names, np.split(records, 6), strict=True):
        (batches / name).write_bytes(batch.tobytes())
    if packed:
        shutil.make_archive(folder / "cifar-10-binary", "gztar", folder, batches.name)
        shutil.rmtree(batches)
    return folder / "cifar-10-binary.tar.gz" if packed else batches


def write_mnist_c(folder, sample, packed):
    """Each corruption marks a corner pixel with its number, counted from 1."""
    for number, name in enumerate(["identity", *MNIST_C_CORRUPTIONS]):
        images = sample["test_images"][:20, :, :, None].copy()
        images[:, 0, 0] = number
        (folder / "mnist_c" / name).mkdir(parents=True)
        np.save(folder / "mnist_c" / name / "test_images.npy", images)
        np.save(folder / "mnist_c" / name / "test_labels.npy", sample["test_labels"][:20])
    if packed:
        shutil.make_archive(folder / "mnist_c", "zip", folder, "mnist_c")
        shutil.rmtree(folder / "mnist_c")


@pytest.mark.parametrize("layout", ["test.mat", "test.mat.zip", "test_batches", "test_batches.zip"])
def test_official_affnist_is_upright_and_in_order(layout, affnist, loaded, tmp_path):
    images, labels = affnist
    write_affnist(tmp_path, layout, images, labels)
    scored = loaded(tmp_path, score=["affnist-official"], score_size=95).scored
    assert list(scored) == ["val/clean", "test/clean", "test/affnist-official"]
    assert np.array_equal(scored["test/affnist-official"].images[:, 0], images[:95])
    assert np.array_equal(scored["test/affnist-official"].labels[:, 0], labels[:95])
    assert scored["test/affnist-official"].source.tolist() == list(range(95))


def test_copies_of_a_digit_share_a_source_where_the_file_says_so(affnist, loaded, tmp_path):
    originals = np.arange(96) % 3
    (tmp_path / "test.mat").write_bytes(mat_file(*affnist, original_id=originals[None]))
    scored = loaded(tmp_path, score=["affnist-official"]).scored["test/affnist-official"]
    assert np.array_equal(scored.source, originals)


def test_official_affnist_must_be_there_and_whole(affnist, loaded, tmp_path):
    with pytest.raises(InputError, match=r"Put test_batches\.zip from https"):
        loaded(tmp_path, score=["affnist-official"])
    write_affnist(tmp_path, "test_batches", *affnist)
    batch = tmp_path / "test_batches" / "7.mat"
    whole = batch.read_bytes()
    small = mat_file(np.zeros((3, 28, 28), np.uint8), affnist[1][:3])
    for content in (b"", b"<html>" * 50, whole[:100], whole[:-900], small):
        batch.write_bytes(content)
        with pytest.raises(InputError, match=r"7\.mat"):
            loaded(tmp_path, score=["affnist-official"], score_size=50)
    batch.unlink()
    with pytest.raises(InputError, match=r"7\.mat"):
        loaded(tmp_path, score=["affnist-official"], score_size=50)


@pytest.mark.parametrize("packed", [False, True])
def test_cifar10_keeps_its_colours_and_holds_out_a_tenth(packed, cifar, loaded, tmp_path):
    images, labels = cifar
    write_cifar(tmp_path, images, labels, packed)
    data = loaded(tmp_path, train="cifar10")
    parts = [data.train, data.scored["val/clean"], data.scored["test/clean"]]
    assert [len(part) for part in parts] == [90, 10, 20]
    assert np.array_equal(torch.cat([part.images for part in parts]).permute(0, 2, 3, 1), images)
    assert np.array_equal(torch.cat([part.labels.flatten() for part in parts]), labels)


def test_crops_are_random_in_training_and_central_in_scoring(loaded, tmp_path):
    rows, columns = np.indices((32, 32), np.uint8)
    image = np.stack([rows, columns, rows], axis=2)
    images = np.stack([image] * 300)
    # Each is marked outside the central crop, since copies would not be scored.
    images[:, 0, 16, 2], images[:, 0, 17, 2] = np.divmod(np.arange(300), 256)
    write_cifar(tmp_path, images, np.arange(300, dtype=np.uint8) % 10)
    data = loaded(tmp_path, train={"set": "cifar10", "crop": 24})
    for scored in (data.scored["val/clean"], data.originals):
        assert np.array_equal(scored.images[0].permute(1, 2, 0), image[4:28, 4:28])
    images = next(data.train.batches(300, 0)).images
    pixels = images.mul(255).round()
    assert images.is_contiguous()
    assert pixels[:, :2, 0, 0].unique().tolist() == list(range(9))
    assert (pixels[:, :, -1, -1] - pixels[:, :, 0, 0] == 23).all()


@pytest.mark.parametrize("lost", [1, 3073])
def test_a_cut_cifar10_batch_is_refused(lost, cifar, loaded, tmp_path):
    batch = write_cifar(tmp_path, *cifar) / "data_batch_3.bin"
    batch.write_bytes(batch.read_bytes()[:-lost])
    with pytest.raises(InputError, match=r"not whole records|cut short"):
        loaded(tmp_path, train="cifar10")


def test_a_changed_pixel_in_the_cifar10_archive_is_caught(cifar, loaded, tmp_path):
    archive = write_cifar(tmp_path, *cifar, packed=True)
    stored = bytearray(gzip.compress(gzip.decompress(archive.read_bytes()), compresslevel=0))
    stored[len(stored) // 4] ^= 1
    archive.write_bytes(stored)
    with pytest.raises(InputError, match=r"cifar-10-binary\.tar\.gz: CRC"):
        loaded(tmp_path, train="cifar10")


def test_pickled_cifar10_is_not_read(loaded, tmp_path):
    (tmp_path / "cifar-10-python.tar.gz").write_bytes(b"")
    with pytest.raises(InputError, match=r"Put cifar-10-binary\.tar\.gz"):
        loaded(tmp_path, train="cifar10")


@pytest.mark.parametrize("packed", [False, True])
def test_mnist_c_gives_one_corruption_or_all_in_balance(packed, sample, loaded, tmp_path):
    write_mnist_c(tmp_path, sample, packed)
    score = ["mnist-c", {"name": "fog", "set": "mnist-c", "corruption": "fog"}]
    scored = loaded(tmp_path, score=score, canvas=28, score_size=50).scored
    fog, every = scored["test/fog"], scored["test/mnist-c"]
    assert np.array_equal(fog.images[:, 0, 1:], sample["test_images"][:20, 1:])
    assert (fog.images[:, 0, 0, 0] == MNIST_C_CORRUPTIONS.index("fog") + 1).all()
    assert torch.equal(every.images[:, 0, 0, 0].long(), every.groups["corruption"] + 1)
    assert every.groups["corruption"].bincount().tolist() == [4] * 5 + [3] * 10
    assert np.array_equal(every.images[:, 0, 1:], sample["test_images"][every.source, 1:])
    assert np.array_equal(every.labels[:, 0], sample["test_labels"][every.source])


def test_mnist_c_is_in_the_fingerprint_and_its_damage_is_named(sample, loaded, tmp_path):
    write_mnist_c(tmp_path, sample, packed=False)
    before = loaded(tmp_path, score=["mnist-c"]).fingerprint
    path = tmp_path / "mnist_c" / "fog" / "test_images.npy"
    np.save(path, np.load(path) // 2)
    assert loaded(tmp_path, score=["mnist-c"]).fingerprint != before
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match=r"fog/test_images\.npy"):
        loaded(tmp_path, score=["mnist-c"])
