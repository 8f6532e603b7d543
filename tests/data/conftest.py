import gzip
import hashlib
import sys
import types
from dataclasses import replace

import numpy as np
import pytest

from sweeper.vision.data import DataOptions, load
from sweeper.vision.data.sources.mnist import SAMPLE_PATH, Mnist


@pytest.fixture(scope="module", autouse=True)
def no_downloads(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEPER_MIRROR", "off")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def loaded():
    """Loads a data block, which by default trains on the sample and scores only the clean set."""

    def loaded(folder=None, **block):
        return load(
            DataOptions.parse({"train": "mnist-sample", "score": []} | block, "data"), folder
        )

    return loaded


@pytest.fixture(scope="session")
def sample():
    with np.load(SAMPLE_PATH) as arrays:
        return dict(arrays)


@pytest.fixture(scope="session")
def real_mnist(real_data):
    return Mnist(set="mnist").read(real_data)


@pytest.fixture
def small_mnist(sample, monkeypatch):
    """The .gz files, by name, of a 600 + 100 digit MNIST that is taken to be the real one."""
    arrays = {
        "train-images": sample["train_images"][:600],
        "train-labels": sample["train_labels"][:600],
        "t10k-images": sample["test_images"][:100],
        "t10k-labels": sample["test_labels"][:100],
    }
    archives = {}
    for key, array in arrays.items():
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes()
        content += array.tobytes()
        file = Mnist.published.files[key]
        archives[file.name] = gzip.compress(content, compresslevel=1)
        md5 = hashlib.md5(archives[file.name]).hexdigest()
        monkeypatch.setitem(Mnist.published.files, key, replace(file, md5=md5))
        monkeypatch.setitem(Mnist.unpacked_md5, key, hashlib.md5(content).hexdigest())
    return archives


@pytest.fixture
def digits(sample):
    """Six of each of three classes, sorted by class as people's files often are."""
    rows = np.concatenate([np.flatnonzero(sample["val_labels"] == n)[:6] for n in range(3)])
    return sample["val_images"][rows], sample["val_labels"][rows]


@pytest.fixture
def unseen(sample):
    """Other images for the labels of `digits`, which are in no split of the sample."""
    rows = np.concatenate([np.flatnonzero(sample["test_labels"] == n)[:6] for n in range(3)])
    return sample["test_images"][rows] & 254


@pytest.fixture
def npz(tmp_path):
    def npz(name="own.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return str(tmp_path / name)

    return npz


@pytest.fixture
def mine(monkeypatch):
    """Gives the name of an object in the user's module."""
    module = types.ModuleType("my_data")
    monkeypatch.setitem(sys.modules, "my_data", module)

    def mine(thing, name="load"):
        setattr(module, name, thing)
        return f"my_data:{name}"

    return mine
