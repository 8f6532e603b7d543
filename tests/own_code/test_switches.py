"""What one arm's code switches in torch holds for that arm, and for nothing else."""

import operator
import sys

import pytest
import torch

from sweeper.record.trials import Trial
from sweeper.runtime.running import run_assignment
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment, Host
from sweeper.user_code import import_reference, isolation
from sweeper.verdict.audit import audit
from sweeper.vision import data
from tests.support import opened, run_in_process, tiny_spec

DATA = {"train": "mnist-sample", "train_size": 16, "score_size": 8, "score": []}
NET = """
import torch
{top}
SEEN = []

class Net(torch.nn.Module):
    def __init__(self, on: bool = False):
        super().__init__()
        self.linear = torch.nn.LazyLinear(10)
        {building}

    def forward(self, images):
        if self.training:
            SEEN.append({read})
            {training}
        return self.linear(images.flatten(1))
"""
BENCHMARK = "torch.backends.cudnn.benchmark"
# From what reads a switch to what sets it. Torch's two ways to ask for TF32 don't mix.
SETTINGS = [
    {
        "torch.backends.cuda.matmul.allow_tf32": "{} = True",
        "torch.backends.cudnn.allow_tf32": "{} = True",
        "torch.backends.cudnn.deterministic": "{} = False",
        BENCHMARK: "{} = True",
        "torch.backends.mkldnn.enabled": "{} = False",
        "torch.is_anomaly_enabled()": "torch.autograd.set_detect_anomaly(True)",
        "torch.backends.cuda.flash_sdp_enabled()": "torch.backends.cuda.enable_flash_sdp(False)",
    },
    {
        "torch.backends.cuda.matmul.fp32_precision": "{} = 'tf32'",
        "torch.backends.mkldnn.conv.fp32_precision": "torch.backends.fp32_precision = 'bf16'",
    },
    {
        "torch.get_float32_matmul_precision()": "torch.set_float32_matmul_precision('medium')",
        "torch.get_deterministic_debug_mode()": "torch.use_deterministic_algorithms(True)",
    },
]


@pytest.fixture(scope="module")
def digits():
    return data.load(data.DataOptions.parse(DATA))


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a model's file. Afterwards, the process must be as it was."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(isolation, "_SET_BY", {})

    def write(name, read=BENCHMARK, top="", building="", training=""):
        (path := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
        path.write_text(NET.format(read=read, top=top, building=building, training=training))
        return {"model": f"{name.replace('/', '.')}:Net"}

    before = isolation._read()
    yield write
    assert isolation._read() == before
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def spec(arms):
    training, search = {"epochs": 2, "batch_size": 8}, {"trials": 1, "confirm": 1}
    return tiny_spec(data=DATA, arms=arms, training=training, search=search)


def steps(sweep, arm, digits):
    """What the model read at each step of a trial."""
    (seen := import_reference(sweep.contestants[arm].target.replace(":Net", ":SEEN"))).clear()
    *_, last = run_assignment(
        Assignment(sweep, Trial(arm, 0, "search", "id", {}, 0, 7)), Host(1, 0, digits)
    )
    assert last.state == "complete", last.reason
    return seen[-4:]


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_switch_set_on_import_holds_for_its_own_arm_alone(write, digits, settings):
    read, lines = f"[{', '.join(settings)}]", [line.format(key) for key, line in settings.items()]
    setter = write("setter", read, top="\n".join([*lines, f"WANTED = {read}"]))
    sweep = resolve(spec({"setter": setter, "plain": write("plain", read)}))
    first, own, after, again = (steps(sweep, arm, digits) for arm in ["plain", "setter"] * 2)
    assert own == again == [import_reference("setter:WANTED")] * 4
    assert first == after and not any(map(operator.eq, first[0], own[0]))


def test_a_switch_set_later_lasts_to_the_end_of_that_trial(write, digits):
    arms = {
        "built": write("built", building=f"if on: {BENCHMARK} = True") | {"on": True},
        "unset": {"model": "built:Net"},
        "stepping": write("stepping", training=f"{BENCHMARK} = True"),
        "undoing": write("undoing", top=f"{BENCHMARK} = True", building=f"{BENCHMARK} = False"),
    }
    sweep = resolve(spec(arms))
    assert {arm: steps(sweep, arm, digits) for arm in arms} == {
        "built": [True] * 4,
        "unset": [False] * 4,
        "stepping": [False, True, True, True],
        "undoing": [False] * 4,
    }


@pytest.mark.parametrize("order", [1, -1])
def test_a_shared_module_sets_its_switch_for_every_file_that_imports_it(write, digits, order):
    for name in ("shared", "kit/setup", "whole/__init__"):
        write(name, top=f"{BENCHMARK} = True")
    write("kit/__init__")
    write("between", top="from shared import SEEN")
    setters = {
        "a": write("direct", top="import shared"),
        "b": write("indirect", top="import between"),
        "c": write("lazy", building="import shared"),
        "d": write("kit/relative", top="from . import setup"),
        "e": write("dotted", top="import kit.setup"),
        "f": write("whole/one"),
        "g": write("whole/two"),
    }
    others = {
        "h": write("kit/sibling"),
        "i": write("whole/three", top=f"{BENCHMARK} = False"),
        "j": write("overriding", top=f"import shared\n{BENCHMARK} = False"),
    }
    sweep = resolve(spec(dict([*(setters | others).items()][::order])))
    assert {arm: set(steps(sweep, arm, digits)) for arm in sweep.contestants} == {
        arm: {arm in setters} for arm in sweep.contestants
    }


def test_a_script_can_neither_stop_gradients_nor_take_more_cores(write, digits):
    read = "(torch.is_grad_enabled(), torch.get_num_threads(), torch.empty(0).device.type)"
    top = (
        "torch.set_grad_enabled(False)\ntorch.set_num_threads(64)\ntorch.set_default_device('meta')"
    )
    sweep = resolve(spec({"a": write("greedy", read, top=top)}))
    assert set(steps(sweep, "a", digits)) == {(True, torch.get_num_threads(), "cpu")}


def test_the_switch_of_a_loss_goes_with_it_and_the_audit_names_it(write, tmp_path):
    loss = "def loss(model, x, y): return torch.nn.functional.cross_entropy(model(x), y)"
    write("losses", top=f"{BENCHMARK} = True\n{loss}")
    arms = {"a": write("plain"), "b": write("plain") | {"training": {"loss": "losses:loss"}}}
    with opened(tmp_path / "home", spec(arms)) as workspace:
        run_in_process(workspace)
        [warning] = [f.message for f in audit(workspace.snapshot({})) if "switches" in f.code]
    assert "none in a; cudnn.benchmark=True in b" in warning
