"""A user's images are decoded once, into files that are whole, shared and tidied away."""

import errno
import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from sweeper.errors import InputError
from sweeper.runtime import cache
from sweeper.vision.data import lazy
from sweeper.vision.data.loading import image_digests
from sweeper.vision.data.own import decoded, folders
from tests.data.own_files import contents, expected, write_folders


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEPER_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(decoded, "_CLOCK_TICK_NS", 0)
    return cache.cache_folder()


@pytest.fixture
def photos(digits, tmp_path):
    write_folders(tmp_path / "photos", *digits, ".bmp")
    return tmp_path / "photos"


@pytest.fixture
def decodings(monkeypatch):
    calls, decode = [], folders._decoded
    monkeypatch.setattr(folders, "_decoded", lambda *given: calls.append(1) or decode(*given))
    return calls


def pixel_files(folder):
    return [path for path in folder.iterdir() if path.suffix not in (".lock", ".json")]


def test_two_sweeps_decode_once(photos, digits, loaded, decodings, folder):
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: loaded(train=str(photos), canvas=28), range(2))
    assert len(decodings) == len(pixel_files(folder)) == 1
    assert first.fingerprint == second.fingerprint
    assert contents(first) == contents(second) == expected(*digits)


@pytest.mark.parametrize("change", ["edit", "add", "remove", "relabel"])
def test_a_change_is_noticed(change, photos, unseen, loaded):
    before, file = loaded(train=str(photos)), photos / "0" / "00.bmp"
    stat = file.stat()
    if change == "edit":
        Image.fromarray(unseen[0]).save(file)
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        assert file.stat().st_size == stat.st_size
    elif change == "add":
        Image.fromarray(unseen[0]).save(file.with_stem("new"))
    elif change == "remove":
        file.unlink()
    else:
        file.rename(photos / "1" / file.name)
    after = loaded(train=str(photos))
    assert after.fingerprint != before.fingerprint and contents(after) != contents(before)


def test_a_file_that_was_cut_short_is_made_again(photos, digits, loaded, folder):
    loaded(train=str(photos))
    os.truncate(*pixel_files(folder), 100)
    assert contents(loaded(train=str(photos), canvas=28)) == expected(*digits)


def test_a_full_disk_leaves_nothing(photos, digits, loaded, folder, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(InputError, match=r"No space left on device\. Make room"):
            loaded(train=str(photos))
    assert not pixel_files(folder)
    assert contents(loaded(train=str(photos), canvas=28)) == expected(*digits)


def test_what_is_killed_or_old_is_removed_and_what_is_in_use_is_not(folder, monkeypatch):
    def made(content, age_in_days):
        writer = cache.Writer()
        writer.write(content)
        file = writer.finish()
        os.utime(file.origin, (0, file.origin.stat().st_mtime - age_in_days * 24 * 3600))
        return file

    killed = "import os; from sweeper.runtime import cache; w = cache.Writer(); os._exit(9)"
    subprocess.run([sys.executable, "-c", killed], check=False)
    [half_made] = pixel_files(folder)
    in_use, recent, old = made(b"a", 40), made(b"b", 20).origin, made(b"c", 40).origin
    writing = cache.Writer()
    cache.Writer()
    assert not half_made.exists() and not old.exists() and recent.exists()
    monkeypatch.setattr(cache, "_SHARE_OF_DISK", 0)
    cache.Writer()
    writing.write(b"d")
    assert {*pixel_files(folder)} - {in_use.origin} and not recent.exists()
    assert {in_use.origin, writing.finish().origin} == {*pixel_files(folder)}


def test_another_node_fetches_each_file_once(photos, digits, loaded, tmp_path, monkeypatch):
    sent = pickle.dumps([loaded(train=str(photos), canvas=28, train_size=n) for n in ("all", 6)])
    gc.collect()
    monkeypatch.setenv("SWEEPER_DATA", str(tmp_path / "elsewhere"))
    fetched = []

    def fetch(file):
        fetched.append(file.origin)
        content = file.origin.read_bytes()
        return content[:1000], content[1000:]

    received = pickle.loads(sent)
    with pytest.raises(InputError, match="is damaged"):
        cache.obtain(lambda file: [bytes(file.size)])
    cache.obtain(fetch)
    again = pickle.loads(sent)
    cache.obtain(fetch)
    assert len(fetched) == 1
    assert contents(received[0]) == contents(again[0]) == expected(*digits)


def test_nothing_reads_all_the_images_and_every_set_is_as_from_memory(
    sample, npz, loaded, monkeypatch
):
    block = {
        "train": npz(x=sample["val_images"][:200], y=sample["val_labels"][:200]),
        "shift": 2,
        "score": ["affnist", "rotated", "multimnist", "gaussian-noise"],
    }
    counts, read = [], lazy._read
    monkeypatch.setattr(lazy, "_PIXELS_AT_ONCE", 10 * 28**2)
    monkeypatch.setattr(lazy, "_read", lambda *given: counts.append(len(given[2])) or read(*given))
    cached = loaded(**block)
    digests = image_digests(cached)
    batch = next(cached.train.batches(8, seed=0))
    assert max(counts) == 10
    assert all(isinstance(each.images, lazy.LazyImages) for each in cached.scored.values())

    in_memory = replace(cached.train, images=cached.train.images[:])
    assert torch.equal(batch.images, next(in_memory.batches(8, seed=0)).images)
    of = lazy.LazyImages.of
    monkeypatch.setattr(lazy.LazyImages, "of", lambda *given: of(*given)[:])
    monkeypatch.setattr(decoded, "_CLOCK_TICK_NS", 10**12)
    assert image_digests(loaded(**block)) == digests


def test_a_device_without_room_gets_a_batch_at_a_time(photos, loaded):
    data = loaded(train=str(photos)).to("meta")
    assert isinstance(data.train.images, lazy.LazyImages)
    assert data.scored["val/clean"].cut(slice(2)).device.type == "meta"


def test_progress_is_logged(photos, loaded, capsys, monkeypatch):
    monkeypatch.setattr(decoded, "_SECONDS_BETWEEN_LINES", -1)
    loaded(train=str(photos))
    assert "Decoding 18 images: 50%" in capsys.readouterr().err


@pytest.mark.parametrize("side", [32, 48, 700])
@pytest.mark.parametrize("form", ["folder", "Dataset"])
def test_one_large_photograph_sets_no_size(form, side, sample, mine, loaded, tmp_path):
    images, labels = [*sample["val_images"][:80]], np.arange(80) % 2
    images[41] = np.array(Image.fromarray(images[41]).resize((side, side - 4)))
    if form == "folder":
        train = write_folders(tmp_path / "odd", images, labels)
    else:
        train = mine(list(zip(images, labels, strict=True)))
    data = loaded(train=train)
    [warning] = data.warnings
    assert data.train.size == 28 and "1 of its images, such as" in warning and "41" in warning
