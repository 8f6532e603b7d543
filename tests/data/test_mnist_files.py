import gzip
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sweeper.errors import InputError
from sweeper.vision.data import fetch, inventory
from sweeper.vision.data.downloads import data_folder
from sweeper.vision.data.sources.mnist import SAMPLE_PATH

IMAGES = "train-images-idx3-ubyte.gz"


@pytest.fixture
def mirror(monkeypatch):
    """Serves `files` on loopback, cuts off those in `interrupt`, and lists the `requests`."""
    state = SimpleNamespace(files={}, interrupt=set(), requests=[], in_chunks=False)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/mnist/")
            state.requests.append(name)
            if name not in state.files:
                return self.send_error(404)
            content = state.files[name]
            self.send_response(200)
            if state.in_chunks:
                self.send_header("Transfer-Encoding", "chunked")
                content = b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)
            else:
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:1000] if name in state.interrupt else content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SWEEPER_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


def put(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def test_mnist_downloads_once(mirror, small_mnist, loaded, tmp_path):
    mirror.files = small_mnist
    first = loaded(tmp_path, train="mnist")
    assert set(mirror.requests) == set(small_mnist)
    mirror.requests.clear()
    assert loaded(tmp_path, train="mnist").fingerprint == first.fingerprint
    assert not mirror.requests


def test_the_real_archives_pass_their_checksums(mirror, real_data, tmp_path):
    mirror.files = {path.name: path.read_bytes() for path in (real_data / "mnist").glob("*.gz")}
    assert {path.name: path.read_bytes() for path in fetch("mnist", tmp_path)} == mirror.files


@pytest.mark.parametrize("in_chunks", [False, True])
def test_an_interrupted_download_leaves_nothing_and_can_be_repeated(
    in_chunks, mirror, small_mnist, tmp_path
):
    mirror.files, mirror.interrupt, mirror.in_chunks = small_mnist, {IMAGES}, in_chunks
    with pytest.raises(InputError, match=f"{IMAGES} was cut short"):
        fetch("mnist", tmp_path)
    assert not list(tmp_path.rglob("*.gz"))
    mirror.interrupt.clear()
    assert {path.name: path.read_bytes() for path in fetch("mnist", tmp_path)} == small_mnist


def test_a_whole_download_of_another_file_is_not_kept(mirror, small_mnist, tmp_path):
    mirror.files = small_mnist | {IMAGES: b"<html>Sign in</html>"}
    with pytest.raises(InputError, match=f"{IMAGES} failed .*wrong checksum"):
        fetch("mnist", tmp_path)
    assert not list(tmp_path.rglob("*.gz"))


def test_concurrent_downloads_share_the_work(mirror, small_mnist, tmp_path):
    mirror.files = small_mnist
    fetch("mnist", tmp_path / "alone")
    alone = sorted(mirror.requests)
    mirror.requests.clear()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fetch, ["mnist"] * 4, [tmp_path / "together"] * 4))
    assert sorted(mirror.requests) == alone
    assert all({p.name: p.read_bytes() for p in paths} == small_mnist for paths in results)


@pytest.mark.parametrize("reason", ["404", "SWEEPER_MIRROR=off"])
def test_without_a_download_the_error_says_where_files_go(
    reason, mirror, loaded, tmp_path, monkeypatch
):
    if reason.endswith("off"):
        monkeypatch.setenv("SWEEPER_MIRROR", "off")
    with pytest.raises(InputError, match=reason) as error:
        loaded(tmp_path, train="mnist")
    for part in (str(tmp_path / "mnist"), IMAGES, "t10k-labels-idx1-ubyte.gz", "SWEEPER_DATA"):
        assert part in str(error.value)


@pytest.mark.parametrize("place", ["", "mnist/", "MNIST/raw/"])
@pytest.mark.parametrize("form", ["packed", "unpacked", "dotted", "unpacked by a browser"])
def test_every_layout_gives_the_same_data(place, form, small_mnist, sample, loaded, tmp_path):
    put(small_mnist, tmp_path / "reference")
    for name, content in small_mnist.items():
        bare = name.removesuffix(".gz")
        name = {"unpacked": bare, "dotted": bare.replace("-idx", ".idx")}.get(form, name)
        put({place + name: content if form == "packed" else gzip.decompress(content)}, tmp_path)
    data = loaded(tmp_path, train="mnist")
    assert np.array_equal(data.train.images[:, 0], sample["train_images"][:500])
    assert np.array_equal(data.scored["val/clean"].labels[:, 0], sample["train_labels"][500:600])
    assert data.fingerprint == loaded(tmp_path / "reference", train="mnist").fingerprint


@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed[:-100],
        lambda packed: b"",
        lambda packed: b"<html>Not found</html>",
        lambda packed: packed[:200] + b"\xff" * 20 + packed[220:],
        lambda packed: gzip.decompress(packed)[:-1] + b"\x01",
    ],
)
def test_a_damaged_file_is_named(damage, small_mnist, loaded, tmp_path):
    put(small_mnist | {IMAGES: damage(small_mnist[IMAGES])}, tmp_path)
    with pytest.raises(InputError, match=f"{IMAGES}: .* delete it to download it again"):
        loaded(tmp_path, train="mnist")


def test_mnist_is_never_taken_for_fashion_mnist(small_mnist, loaded, tmp_path):
    put(small_mnist, tmp_path)
    with pytest.raises(InputError, match="is not in"):
        loaded(tmp_path, train="fashion-mnist")
    put(small_mnist, tmp_path / "fashion-mnist")
    with pytest.raises(InputError, match="not fashion-mnist's"):
        loaded(tmp_path, train="fashion-mnist")


def test_real_fashion_mnist(loaded):
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    data = loaded(folder, train="fashion-mnist", score=["affnist", "multimnist"], score_size=100)
    labels = data.train.labels
    assert (len(labels), data.class_names[labels[0]]) == (50_000, "ankle-boot")
    assert data.scored["test/affnist"].labels.flatten().bincount().tolist() == [10] * 10


def test_the_folder_is_the_argument_then_the_variable_then_the_cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    assert data_folder() == Path("cache/sweeper")
    monkeypatch.setenv("SWEEPER_DATA", "~/sets")
    assert (data_folder(), data_folder(Path("given"))) == (Path.home() / "sets", Path("given"))


def test_the_inventory_downloads_nothing(mirror, small_mnist, tmp_path):
    put(small_mnist, tmp_path)
    rows = {(row["kind"], row["name"]): row for row in inventory(tmp_path)}
    assert rows["training", "mnist"]["status"] == "ready"
    assert rows["training", "mnist-sample"]["status"] == "shipped"
    assert rows["scored", "multimnist"]["status"] == "generated"
    assert rows["training", "cifar10"]["status"] == "missing"
    assert rows["training", "cifar10"]["folder"] == str(tmp_path / "cifar10")
    assert not mirror.requests


def test_fetching_what_has_no_download(tmp_path):
    assert fetch("affnist", tmp_path) == []
    with pytest.raises(InputError, match="Did you mean 'cifar10'"):
        fetch("cifar-10", tmp_path)


def test_the_sample_is_small_and_its_splits_are_apart(sample):
    assert SAMPLE_PATH.stat().st_size < 3_000_000
    sizes = [len(sample[f"{split}_labels"]) for split in ("train", "val", "test")]
    assert sizes == [10_000, 2_000, 2_000]
    assert sample["train_index"].max() < 50_000 <= sample["val_index"].min()


def test_the_script_cuts_the_shipped_sample(real_data, real_mnist, sample, tmp_path, monkeypatch):
    output = tmp_path / "sample.npz"
    monkeypatch.setattr(sys, "argv", ["cut", str(real_data), "--output", str(output)])
    script = Path(__file__).parents[2] / "scripts" / "cut_mnist_sample.py"
    runpy.run_path(str(script), run_name="__main__")
    with np.load(output) as cut:
        assert all(np.array_equal(cut[key], sample[key]) for key in sample)
    rows = torch.from_numpy(sample["test_index"].astype(int))
    assert np.array_equal(real_mnist.test.images[rows, 0], sample["test_images"])


def test_a_mirror_may_be_a_folder(small_mnist, tmp_path, monkeypatch):
    put(small_mnist, tmp_path / "the mirror" / "mnist")
    monkeypatch.setenv("SWEEPER_MIRROR", (tmp_path / "the mirror").as_uri())
    assert {p.name: p.read_bytes() for p in fetch("mnist", tmp_path / "data")} == small_mnist
