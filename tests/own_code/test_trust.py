"""Code that only a stored sweep names is never imported without the user's consent."""

import pytest
import torch.nn.functional as F

from sweeper import InputError
from sweeper.results import Results
from sweeper.runtime.resuming import check_resumable, resolve_in
from sweeper.spec.document import read_spec, read_written
from sweeper.user_code import importing
from sweeper.vision.training.rescoring import score_kept_models
from tests.support import opened, run_in_process, tiny_spec, toy_arm

CNN = {"model": "cnn", "depth": 1, "width": 2}
DATA = {"train": "mnist-sample", "train_size": 64, "score_size": 32}


def loss(model, images, labels):
    return F.cross_entropy(model(images), labels)


def dim(images):
    return images / 2


def spec(arms, score):
    search = {"trials": 1, "confirm": 0}
    return tiny_spec(data=DATA | {"score": score}, search=search, training={"epochs": 1}, arms=arms)


def test_queries_import_nothing_and_the_rest_asks_first(tmp_path, monkeypatch):
    arms = {"cnn": CNN | {"training": {"loss": {"use": loss}}}, "own": toy_arm()}
    with opened(tmp_path, read_spec(spec(arms, [dim]))) as workspace:
        run_in_process(workspace)
    workspace.update_header(model_warnings=["own: it is odd."])
    imported = []

    class Watched(dict):
        def __contains__(self, reference):
            imported.append(reference)
            return super().__contains__(reference)

    monkeypatch.setattr(importing, "HELD", Watched(importing.HELD))
    results = Results(workspace.snapshot({}), tmp_path)
    assert len(results.table()) == 2 and results.best(arm="cnn").load_model()
    assert "own: it is odd." in results.compare().warnings
    assert "own: it is odd." not in results.compare(arms=["cnn"]).warnings
    for attempt in (
        results.best(arm="own").load_model,
        lambda: results.export(tmp_path / "out", arm="own"),
        lambda: score_kept_models(workspace, "rotated", None, False, print),
    ):
        with pytest.raises(InputError, match="trust_code=True"):
            attempt()
    assert imported == []

    # A spec that leaves the code out is refused, and does not inherit it from the workspace.
    written = read_written(spec({"cnn": CNN, "own": toy_arm()}, []))
    with pytest.raises(InputError, match="would not continue it"):
        check_resumable(workspace.snapshot({}), resolve_in(tmp_path, written, print), print)
    assert set(imported) == {toy_arm()["model"]}
