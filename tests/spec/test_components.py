"""The core's tree of options, with components that have nothing to do with images."""

import re
import subprocess
import sys
from functools import partial
from typing import Any

import pytest

from sweeper.errors import InputError
from sweeper.spec.axes import check_options, fixed_and_searched, read_options, settle_options
from sweeper.spec.components import Registry
from sweeper.spec.options import Options
from sweeper.spec.space import Choice, Range
from sweeper.user_code import Keywords, import_reference


class Rbf(Options):
    gamma: float = 1.0
    cached: bool = True


class Stopping(Options):
    tolerance: float = 0.001


class Solver(Options):
    kernel: Any = None
    stopping: Stopping = Stopping()


def polynomial(degree: int, offset=0.0): ...


OWN = f"{__name__}:polynomial"
KERNELS = Registry(
    "kernel",
    {"rbf": partial(check_options, Rbf)},
    own=lambda reference: Keywords(import_reference(reference)).check,
    is_optional=True,
)


def read(**written):
    axes = read_options(written, Solver, "svm", {"kernel"})
    return fixed_and_searched(settle_options(axes, Solver, "svm", {"kernel": KERNELS}))


def test_groups_and_a_built_in_component_get_flat_keys_and_their_defaults():
    fixed, searched = read(kernel={"use": "RBF", "gamma": {"min": 1, "max": 2}})
    assert fixed == {"kernel": "rbf", "kernel.cached": True, "stopping.tolerance": 0.001}
    assert searched == {"kernel.gamma": Range(min=1.0, max=2.0)}
    assert not searched["kernel.gamma"].whole


def test_the_users_own_component_is_typed_by_its_signature():
    fixed, searched = read(kernel={"use": OWN, "degree": 1e2, "offset": ["off", 1]})
    assert repr(fixed["kernel.degree"]) == "100"
    assert repr(searched["kernel.offset"].values) == "[0.0, 1.0]"


def test_a_choice_between_components_holds_whole_ones():
    searched = read(kernel=["none", {"use": OWN, "degree": [2, 3]}])[1]
    wholes = [None, {"use": OWN, "degree": 2}, {"use": OWN, "degree": 3}]
    assert searched == {"kernel": Choice(values=wholes)}


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        ("rfb", "svm.kernel: unknown kernel 'rfb'. Did you mean 'rbf'?"),
        (3, "svm.kernel: unknown kernel 3. Choose from: rbf. Name your own as package.module:Name"),
        (f"{OWN}s", f"svm.kernel: {OWN}s: {__name__} has no 'polynomials'"),
        (OWN, "svm.kernel.degree: this key is required"),
        ({"use": "rbf", "gama": 1}, "svm.kernel.gama: unknown key. Did you mean 'gamma'?"),
        ({"gamma": 1}, "svm.kernel.use: name the kernel"),
    ],
)
def test_a_mistake_is_named_by_its_path(kernel, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        read(kernel=kernel)


def test_a_stored_arms_components_and_a_specs_code_are_found_without_torch():
    code = """
import sys
import sweeper.spec.resolve
from sweeper.spec.space import Space
from sweeper.user_code.references import references_in

fixed = {"training.loss": {"use": "mine:focal", "gamma": 2}}
space = Space(target="cnn", family="cnn", fixed=fixed, searched={})
assert space.values({}) == {"training.loss": "mine:focal", "training.loss.gamma": 2}
assert space.user_code == references_in(space.body()) == {"mine:focal"}
assert references_in({"data": {"train": "mine:scans"}}) == {"mine:scans"}
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
