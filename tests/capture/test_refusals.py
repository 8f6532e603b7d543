"""Nothing is ever frozen: what a graph can't follow runs eagerly, and the run says why."""

import pytest
import torch

from sweeper.vision.data.augment import SWITCHES, Augment
from sweeper.vision.data.batches import TrainingSet
from sweeper.vision.data.operations import CORRUPTIONS
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Task
from sweeper.vision.training import scoring
from sweeper.vision.training.capture import replaying
from sweeper.vision.training.capture.cuda_graph import GRAPHS
from sweeper.vision.training.capture.screening import PythonState, Screening, Uncapturable
from sweeper.vision.training.learner import Learner
from tests.capture.support import (
    DATA,
    DEVICE,
    OWN,
    checked_path,
    eager_reports,
    job,
    outcome,
    reports,
)
from tests.models.support import narrowed, needs_gpu, random_batch

META = torch.device("meta")


def own(name):
    return {"model": f"{OWN}:{name}"}


@pytest.mark.parametrize("name", ["Steady", "WarmsUpInABuffer"])
def test_a_users_model_and_loss_that_keep_their_state_in_tensors_are_captured(name):
    assert checked_path(job(own(name), loss=f"{OWN}:ramped_loss")) == "graph"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("CountsInAnAttribute", "model.module.count changes from batch to batch"),
        ("CountsInAGlobal", "gain.SETTINGS.calls changes from batch to batch"),
        ("CountsInAConstructor", "Counts.calls changes from batch to batch"),
        ("CountsInAHook", "calls changes from batch to batch"),
        ("CountsInAnIterator", "whose state can't be watched"),
        ("SwitchesAfterScoring", "model.module.was_scored changes between two batches"),
        ("ReadsItsBuffer", "reads a value back from the device"),
        ("ReadsTheClock", "model.module.gain uses the module time"),
        ("SometimesSkips", "model.module.gain uses the module random"),
        ("DrawsInALibrary", "it draws from `random` or `np.random`"),
        ("Prints", "model.module.gain calls print"),
    ],
)
def test_a_users_model_that_changes_in_python_is_not(name, reason):
    path = checked_path(job(own(name)))
    assert path.startswith("eager: ") and path.endswith(reason)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"loss": f"{OWN}:loss_with_a_late_term"}, "reads a value back from the device"),
        ({"loss": f"{OWN}:counting_loss"}, "calls changes from batch to batch"),
        ({"transform": f"{OWN}:mirror"}, "training.transform runs on the CPU"),
        ({"optimizer": "torch.optim:RMSprop"}, "not a fused Adam, AdamW or SGD"),
        ({"optimizer": {"use": "adam", "foreach": True}}, "not a fused Adam, AdamW or SGD"),
        ({"arm": own("SkipsOnTheCpu")}, "the CPU" if DEVICE.type == "cuda" else "the device"),
    ],
    ids=["progress", "counter", "transform", "optimiser", "unfused", "chance"],
)
def test_nor_are_such_parts_and_the_user_is_told(options, reason):
    training = job(schedule="cosine", **options)
    found = reports(training)
    assert outcome(found) == outcome(eager_reports(training))
    assert found[-1].environment["capture.training"].endswith(reason)
    assert found[-1].notice.endswith(f"{reason}.")


def test_scoring_is_not_frozen_either(monkeypatch):
    monkeypatch.setitem(scoring._BATCH, DEVICE.type, 2)
    training = job(own("ScoresOtherwiseLater"), DATA | {"score_size": 30}, epochs=3)
    assert checked_path(training, "scoring").endswith("evaluations changes between two batches")


def test_the_first_replays_alone_would_miss_a_late_change(monkeypatch):
    monkeypatch.setattr(PythonState, "difference", lambda *_: None)
    training = job(own("CountsInAGlobal"), epochs=1, batch_size=2)
    found = reports(training)
    assert found[-1].environment["capture.training"] == "graph"
    assert outcome(found) != outcome(eager_reports(training))


@pytest.mark.parametrize("name", ["lr0", "averaging", "progress"])
def test_a_frozen_python_number_is_caught(monkeypatch, name):
    advance, update, latest = Learner.advance, Learner.update, {}
    monkeypatch.setattr(Learner, "advance", lambda self: latest.update(advance(self)) or latest)
    monkeypatch.setattr(
        Learner, "update", lambda self, batch, n: update(self, batch, n | {name: latest[name]})
    )
    monkeypatch.setattr(PythonState, "difference", lambda *_: None)
    training = job(epochs=1, schedule="cosine", weight_averaging=0.9, loss=f"{OWN}:ramped_loss")
    assert "a replay gave other numbers" in checked_path(training)
    # Without the trial's own check, it is these tests that notice.
    monkeypatch.setattr(replaying._Saved, "matches", lambda *_: True)
    assert outcome(reports(training)) != outcome(eager_reports(training))


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (RuntimeError("not permitted\nat length"), "capturing raised RuntimeError: not permitted"),
        (torch.OutOfMemoryError(), "the device has no room for the graph"),
    ],
)
def test_a_capture_that_fails_halfway_leaves_no_trace(monkeypatch, error, reason):
    kind, capture = GRAPHS[DEVICE.type], GRAPHS[DEVICE.type].capture

    def fail(*_):
        raise error

    def failing(self, work):
        with monkeypatch.context() as inside:
            # In the attack, while the model is in eval mode.
            inside.setattr(torch.Tensor, "sign", fail)
            return capture(self, work)

    monkeypatch.setattr(kind, "capture", failing)
    assert checked_path(job(loss={"use": "adversarial", "steps": 1})) == f"eager: {reason}"


@needs_gpu
def test_a_spoilt_capture_leaves_the_gpu_usable(monkeypatch):
    kind, capture = GRAPHS["cuda"], GRAPHS["cuda"].capture
    with monkeypatch.context() as inside:
        inside.setattr(kind, "capture", lambda self, work: capture(self, lambda: work().cpu()))
        assert checked_path(job()).startswith("eager: capturing raised")
    assert checked_path(job()) == "graph"


def screened(work):
    """On `meta`, which unlike the stand-in is another device than the CPU."""
    work()
    with Screening(META) as screening:
        work()
    screening.raise_complaint()


@pytest.mark.parametrize(
    "name", [*(f.name for f in registry.FAMILIES), "affine_autoencoder", "viewpoint_autoencoder"]
)
def test_no_family_computes_on_the_cpu(name):
    task = Task(image_size=29, has_viewpoints=True)
    with META:
        model = registry.build(name, narrowed(name), task)
    learner = Learner(model, TrainingOptions(optimizer="sgd", momentum=0), 4, META)
    batch = random_batch(task, device=META)
    screened(lambda: learner.step(batch))


def test_no_augmentation_computes_on_the_cpu():
    images = torch.zeros(4, 3, 32, 32, dtype=torch.uint8, device=META)
    train = TrainingSet(images, torch.arange(4), size=28, canvas=32, shift=2)
    augment = Augment(**dict.fromkeys(SWITCHES, True), corruption=tuple(CORRUPTIONS))
    [plan] = train.plans(4, 0, augment, other_view=False)
    screened(lambda: train.assemble(plan, augment))


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda: torch.rand(()).item(), "draws random numbers on the CPU"),
        (lambda: torch.ones(2).to(META), "uses a tensor on the CPU"),
    ],
)
def test_work_on_the_cpu_is_refused(work, reason):
    with pytest.raises(Uncapturable, match=reason):
        screened(work)
