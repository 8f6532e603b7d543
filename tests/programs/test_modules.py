"""An own loop that takes the sweep's images and hands a module back, and Lightning's callback."""

import io
import tarfile

import numpy as np
import pytest
import safetensors.torch
import torch

import sweeper
from sweeper import SweeperError
from sweeper.verdict.verdict import compare
from tests.programs.support import curve_of, output_of, run, spec_of, stored, write

pytestmark = pytest.mark.usefixtures("own_folder")

LOOP = """
    import torch
    from torch import nn

    def Net():
        return nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(1600, 10))

    def train(trial):
        from sweeper.programs import images

        model, before = Net(), torch.get_rng_state()
        figures = trial.score(model)
        assert model.training and torch.equal(before, torch.get_rng_state())
        assert {name.partition("/")[0] for name in figures} == {"val"}
        trial.log(figures)

        first, again = trial.dataset("train")[0], trial.dataset("train")[0]
        assert first[1] == again[1] and not torch.equal(first[0], again[0])
        x, y = next(iter(torch.utils.data.DataLoader(trial.dataset("train"), 128)))
        assert (x.shape, y.shape, x.max()) == ((128, 1, 40, 40), (128,), 1)

        model.load_state_dict(torch.load("start.pt"))
        x, y = next(iter(torch.utils.data.DataLoader(trial.dataset("val"), 1000)))
        right = (model.eval()(x).argmax(1) == y).double().mean()
        held = {name.partition("/")[0] for name in images._images(trial).scored}
        trial.log({"by_hand": right, "holds_test": "test" in held})
        return model
"""


def image_spec(**arms):
    score = ["rotated", "shot-noise", {"set": "pgd", "steps": 2}]
    return {
        "name": "own",
        "data": {"train": "mnist-sample", "train_size": 128, "score_size": 32, "score": score},
        "objective": "val/rotated",
        "search": {"trials": 1, "confirm": 1},
        "probes": False,
        "arms": arms,
    }


def test_a_returned_module_is_scored_exactly_as_a_built_in_arm_is():
    write("mine.py", LOOP)
    torch.manual_seed(0)
    weights = {"2.weight": torch.randn(10, 1600), "2.bias": torch.zeros(10)}
    torch.save(weights, "start.pt")
    built_in = {"model": "mine:Net", "training": {"epochs": 0, "weights": "start.pt"}}
    trials = run(image_spec(loop={"function": "mine:train"}, built=built_in))
    assert [trial.reason for trial in trials] == [""] * 4
    by_key, snapshot = {trial.key: trial for trial in trials}, stored()

    for number in (0, 1):
        loop, built = by_key[f"loop-{number}"], by_key[f"built-{number}"]
        expected = {name: v for name, v in built.metrics.items() if "seconds" not in name}
        assert {name: loop.metrics.get(name) for name in expected} == expected
        assert {"cost/params", "cost/flops", "gradients/pgd/unmoved"} < expected.keys()
        assert loop.is_tested == loop.metrics["holds_test"] == bool(number)
        assert loop.metrics["by_hand"] == loop.metrics["val/clean"]
        assert [step for step, _ in curve_of(loop, "val/rotated")] == [1, 2]
        own, theirs = (
            np.load(io.BytesIO(snapshot.read(t, "predictions.npz"))) for t in (loop, built)
        )
        assert own.files == theirs.files
        assert all(np.array_equal(own[name], theirs[name]) for name in own.files)
    with tarfile.open(fileobj=io.BytesIO(snapshot.read(loop, "folder.tar"))) as folder:
        kept = safetensors.torch.load(folder.extractfile("weights.safetensors").read())
    assert torch.equal(kept["2.weight"], weights["2.weight"])
    assert list(compare(snapshot).pairs.difference) == [0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("trial.dataset('test')", "a trial gets 'train' or 'val'"),
        ("trial.log({'val/rotated': 1})", "Sweeper measures val/rotated itself"),
        ("pass", "It gave Sweeper no module to score on val/rotated"),
    ],
)
def test_a_loop_can_neither_see_test_images_nor_mark_itself(body, message):
    write("mine.py", f"def train(trial): {body}")
    with pytest.raises(SweeperError, match=message):
        sweeper.debug(image_spec(loop={"function": "mine:train"}))


def test_lightning_reports_each_validation_and_resumes():
    source = """
        def train(trial):
            import lightning, torch
            from lightning.pytorch.callbacks import ModelCheckpoint
            from sweeper.programs.lightning import SweeperCallback

            assert torch.initial_seed() == trial.seed

            class Module(lightning.LightningModule):
                def __init__(self):
                    super().__init__()
                    self.weight = torch.nn.Parameter(torch.tensor(8.0))
                def training_step(self, batch):
                    print("epoch", self.current_epoch)
                    return self.weight**2
                def validation_step(self, batch):
                    self.log_dict({"val_loss": self.weight, "acc@1": 1.0}, batch_size=1)
                def test_step(self, batch):
                    self.log("test_loss", -self.weight, batch_size=1)
                def configure_optimizers(self):
                    return torch.optim.SGD(self.parameters(), 0.25)

            saving = ModelCheckpoint(trial.folder, "last", enable_version_counter=False)
            trainer = lightning.Trainer(
                max_epochs=4, logger=False, accelerator="cpu", callbacks=[SweeperCallback(), saving]
            )
            last, module, one = trial.folder / "last.ckpt", Module(), [torch.zeros(1)]
            trainer.fit(module, one, one, ckpt_path=last if last.exists() else None)
            trainer.test(module, one)
    """
    write("mine.py", source)
    spec = spec_of({"function": "mine:train"})
    (stopped,) = run(spec, stop_when=lambda report: report.checkpoint or report.state != "running")
    assert stopped.state == "running", stopped.reason
    (trial,) = run(spec)
    assert curve_of(trial) == [(1, 4), (2, 2), (3, 1), (4, 0.5)]
    assert (trial.metrics["test/loss"], trial.metrics["acc_1"]) == (-0.5, 1)
    assert output_of(trial).count("epoch 0") == 1
