"""Every sweep in search_spaces/ can be run as it stands, and is a fair contest."""

import functools
import itertools

import numpy as np
import pytest
import torch
from PIL import Image

from sweeper.errors import UnbuildableError
from sweeper.spec.configs import Configs
from sweeper.spec.document import read_spec, shipped_specs
from sweeper.spec.resolve import resolve
from sweeper.vision.data.catalog import SCORED_SETS, TRAINING_SETS
from sweeper.vision.data.operations import CORRUPTIONS, SUITE
from sweeper.vision.models import registry
from sweeper.vision.problem import problem_of
from tests.analysis.builders import warnings_of

SHIPPED = shipped_specs()
UNEQUAL_ON_PURPOSE = {
    "ablation",
    "ablation-small",
    "enhanced-cnns",
    "multimnist",
    "kernel-size",
}
# The first is as its findings were measured; the second asks about a vote, not a gap.
AT_ONE_RATE = {"hvc-merge-small", "ensemble"}
every_sweep = pytest.mark.parametrize("name", SHIPPED)


@pytest.fixture(scope="module")
def resolved(tmp_path_factory):
    """Resolves a sweep with no published data, beside the folder that `own-images` names."""
    folder = tmp_path_factory.mktemp("shipped")
    for label, number in itertools.product(("cat", "dog"), range(5)):
        (folder / "images" / label).mkdir(parents=True, exist_ok=True)
        pixels = np.full((32, 32), 40 * number, np.uint8)
        Image.fromarray(pixels).save(folder / "images" / label / f"{number}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("SWEEPER_MIRROR", "off")
        patch.setenv("SWEEPER_DATA", str(folder / "data"))
        yield functools.cache(lambda name: resolve(read_spec(name)))


def can_be_built(configs, point):
    try:
        return configs.costs(point)["cost/params"] > 0
    except UnbuildableError:
        return False


@every_sweep
def test_says_what_it_asks_and_is_named_as_its_file(name, resolved):
    assert SHIPPED[name].read_text(encoding="utf-8").startswith("# ")
    assert resolved(name).name == name


@every_sweep
def test_each_arm_has_a_config_that_can_be_built(name, resolved):
    sweep = resolved(name)
    for arm in sweep.contestants:
        configs = Configs(sweep, arm)
        assert any(can_be_built(configs, point) for point in configs.points()), arm


@every_sweep
def test_the_audit_is_quiet_unless_the_arms_differ_on_purpose(name, resolved):
    warnings = [each for each in warnings_of(resolved(name)) if "auto-encoder" not in each]
    fixed_rates = [each for each in warnings if each.startswith("The learning rate is fixed")]
    assert bool(fixed_rates) == (name in AT_ONE_RATE)
    warnings = [each for each in warnings if each not in fixed_rates]
    assert bool(warnings) == (name in UNEQUAL_ON_PURPOSE), warnings


def test_every_family_and_data_set_is_in_some_sweep(resolved):
    sweeps = [resolved(name) for name in SHIPPED]
    arms = [arm for sweep in sweeps for arm in sweep.contestants.values()]
    assert {family.name for family in registry.FAMILIES} <= {arm.family for arm in arms}
    assert any(arm.is_users_own for arm in arms)
    used = {sweep.training_set for sweep in sweeps}
    used |= {entry["set"] for sweep in sweeps for entry in problem_of(sweep).suite.entries.values()}
    used |= {*CORRUPTIONS} - {*SUITE}  # one class serves every corruption
    # A stand-in for small machines, files that must be fetched by hand, and a domain of the user's.
    unshipped = {"multimnist-sample", "affnist-official", "unseen"}
    assert {*TRAINING_SETS, *SCORED_SETS} - used <= unshipped


@pytest.mark.parametrize("name", ["ablation", "ablation-small"])
def test_the_ablation_varies_the_votes_between_the_defaults_of_sharing_and_not(name, resolved):
    sweep = resolved(name)
    model, varied = sweep.contestants["unshared"].target, sweep.varied["capsules"]
    axes = (varied[option].values for option in ("transforms", "vote_gain", "vote_std"))
    for transforms, gain, std in zip(*axes, strict=True):
        torch.manual_seed(0)
        layer = registry.build_model(model, transforms=transforms).routed[0]
        assert layer.gain == pytest.approx(gain, rel=0.05)
        assert layer.gain * layer.weight.std().item() == pytest.approx(std, rel=0.05)


def test_the_contestants_under_corruptions_and_attacks_are_equal_in_size(resolved):
    sweep = resolved("corruptions-and-attacks")
    spaces = [Configs(sweep, arm) for arm in sweep.contestants]
    sizes = [each.costs(point)["cost/params"] for each in spaces for point in each.points()]
    assert max(sizes) < 1.1 * min(sizes)
