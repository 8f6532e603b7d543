import random
from dataclasses import replace

import pytest
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from sweeper.record.snapshot import Header
from sweeper.record.trials import Trial
from sweeper.spec.resolve import resolve
from sweeper.tracking.index import PAGE_TRIALS, IndexReader, IndexWriter
from tests.support import tiny_spec, toy_arm

TRIALS = [Trial("a", n, "search", f"{n}", {}, 0, n) for n in range(5 * PAGE_TRIALS + 1)]


class NotingStore(LocalArtifactRepository):
    def log_artifact(self, local_file, artifact_path=None):
        self.uploads += 1
        super().log_artifact(local_file, artifact_path)


@pytest.fixture(scope="module")
def header():
    return Header(id="id", sweep=resolve(tiny_spec(arms={"a": toy_arm()})), fingerprint="")


@pytest.fixture
def store(tmp_path):
    return NotingStore(tmp_path.as_uri())


def write(writer, store, header, trials):
    store.uploads = 0
    for trial in trials:
        writer.put(trial, f"run of {trial.key}")
    return writer.write(header)


def test_a_change_rewrites_one_page_and_spoils_no_published_index(store, header):
    writer = IndexWriter(store, None, rewrite=False)
    first = write(writer, store, header, TRIALS)
    changed = [replace(t, state="complete") if t.number == 200 else t for t in TRIALS]
    second = write(writer, store, header, changed[200:201])
    assert store.uploads == 2
    assert IndexReader().read(store, first)[1] == TRIALS
    run_ids = {trial.key: f"run of {trial.key}" for trial in TRIALS}
    assert IndexReader().read(store, second)[1:] == (changed, run_ids)

    third = write(IndexWriter(store, second, rewrite=False), store, header, TRIALS)
    assert store.uploads == 2
    assert [IndexReader().read(store, root)[1] for root in (second, third)] == [changed, TRIALS]


def test_no_file_reaches_a_mebibyte_and_damage_is_noticed(store, header, tmp_path):
    large = [replace(TRIALS[0], reason=random.Random(0).randbytes(2**21).hex())]
    root = write(IndexWriter(store, None, rewrite=False), store, header, large)
    assert max(path.stat().st_size for path in tmp_path.glob("index/*")) < 2**20
    assert IndexReader().read(store, root)[1] == large
    next(tmp_path.glob("index/*.1")).write_bytes(b"torn")
    with pytest.raises(ValueError, match="damaged"):
        IndexReader().read(store, root)
    root = write(IndexWriter(store, root, rewrite=True), store, header, large)
    assert IndexReader().read(store, root)[1] == large
