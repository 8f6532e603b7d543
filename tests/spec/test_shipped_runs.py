"""Every sweep in search_spaces/ runs to its verdict, with thin models and a few images."""

import hashlib
import itertools
import shutil

import numpy as np
import pytest

from sweeper.spec.document import read_spec, shipped_specs
from sweeper.verdict.verdict import compare
from sweeper.vision.data.sources.mnist import SAMPLE_PATH, FashionMnist, Mnist
from tests.data import test_smallnorb as smallnorb
from tests.data.own_files import write_folders
from tests.data.test_published_sets import write_cifar, write_mnist_c
from tests.models.support import full_options, narrowed
from tests.support import run_without_ray

AT_MOST = {"epochs": 1, "repeats": 2, "confirm": 2, "searches": 2, "max_searches": 2}


def write_mnist(folder, source, sample, patch):
    """Some of the sample's digits, which `source` then takes for its published files."""
    (folder := folder / source.published.name).mkdir()
    for key, file in source.published.files.items():
        array = sample[key.replace("t10k", "test").replace("-", "_")][:120]
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes()
        content += array.tobytes()
        (folder / file.name).write_bytes(content)
        patch.setitem(source.unpacked_md5, key, hashlib.md5(content).hexdigest())


def write_smallnorb(folder, noise):
    for split, instances in {"train": (4, 9), "test": (0,)}.items():
        views = itertools.product(range(5), instances, (0, 8), (0, 18), (0,))
        rows = np.array(list(views), "<i4")
        smallnorb.write(folder, split, noise(len(rows), 2, 96, 96), rows[:, 0], rows[:, 1:])


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A current folder that has a small stand-in for every file that a shipped sweep reads."""
    folder, rng = tmp_path_factory.mktemp("stand-ins"), np.random.default_rng(0)
    with np.load(SAMPLE_PATH) as arrays:
        sample = dict(arrays)

    def noise(*shape):
        return rng.integers(256, size=shape, dtype=np.uint8)

    labels = np.arange(120, dtype=np.uint8) % 10
    write_cifar(folder, noise(120, 32, 32, 3), labels)
    write_mnist_c(folder, sample, packed=False)
    write_smallnorb(folder, noise)
    np.savez(
        folder / "usps.npz",
        **{f"{split}_images": noise(120, 16, 16) for split in ("train", "test")},
        **{f"{split}_labels": labels for split in ("train", "test")},
    )
    for name in ("images", "shifted-images"):
        write_folders(folder / name, noise(40, 32, 32), labels[:40] % 2)
    with pytest.MonkeyPatch.context() as patch:
        for source in (Mnist, FashionMnist):
            write_mnist(folder, source, sample, patch)
        patch.chdir(folder)
        patch.setenv("SWEEPER_DATA", str(folder))
        yield


def capped(node):
    if isinstance(node, list):
        return [capped(each) for each in node]
    if not isinstance(node, dict):
        return node
    return {
        key: min(AT_MOST[key], *np.ravel(value).tolist()) if key in AT_MOST else capped(value)
        for key, value in node.items()
    }


def thinned(arm):
    """The sizes that the arm leaves to its family or preset are made small."""
    if "model" not in arm or ":" in arm["model"]:
        return arm
    full, thin = full_options(arm["model"]).model_dump(mode="json"), narrowed(arm["model"])
    thin |= {"primary_dim": 2} if "primary_dim" in thin else {}
    return {key: {"value": value} for key, value in thin.items() if value != full[key]} | arm


def at_toy_size(spec):
    """Every contestant keeps its space, and has one config that trains for one step."""
    search = spec.setdefault("search", {})
    search["trials"] = max(1, len(search.get("start_from", ())))
    search.setdefault("confirm", 2)
    if "data" in spec:
        spec["data"] |= {"train_size": 2, "score_size": 2}
        spec["arms"] = {name: thinned(arm) for name, arm in spec["arms"].items()}
        spec.setdefault("training", {}).setdefault("epochs", 1)
        spec["probes"] = False  # They take far longer than such a trial, and have their own tests.
        for entry in spec["data"].get("score", ()):
            if isinstance(entry, dict) and entry.get("set") in ("bim", "pgd"):
                entry["steps"] = 2
    spec = capped(spec)
    if "margin" in search:  # It takes three seeds to begin with.
        spec["search"] |= {"confirm": 3, "max_confirm": 3}
    return spec


@pytest.mark.parametrize("name", shipped_specs())
def test_it_runs_to_a_verdict_on_every_contestant(name, stand_ins, tmp_path):
    snapshot = run_without_ray(at_toy_size(read_spec(name)), tmp_path)
    assert {(trial.state, trial.reason) for trial in snapshot.trials} == {("complete", "")}
    verdict = compare(snapshot)
    assert sorted(verdict.arms["contestant"]) == sorted(snapshot.header.sweep.contestants)
    assert verdict.arms["mean"].notna().all()
    assert verdict.sentences
    shutil.rmtree(tmp_path)  # Together, the weights would fill gigabytes.
