"""A program written against release 1 keeps working: its names may be added to, and no more."""

import pytest

import sweeper
from sweeper.record.migrations import ADDED
from tests.release_1 import surface
from tests.release_1.surface import RELEASED


def missing(released, present):
    gone = {key: set(names) - set(present.get(key, ())) for key, names in released.items()}
    return {key: names for key, names in gone.items() if names or key not in present}


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_arguments_and_flags(command):
    released, present = RELEASED["flags"][command], surface.flags()[command]
    assert len(present["arguments"]) >= len(released["arguments"])
    assert set(released["flags"]) <= set(present["flags"])


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_an_export_keeps_its_parameters_and_needs_no_more(name):
    released, present = RELEASED["signatures"][name], surface.signatures()[name]
    positional = [each for each in released if each.startswith("POSITIONAL")]
    assert present[: len(positional)] == positional
    assert set(released) <= set(present)
    assert all("=" in each or "*" in each for each in set(present) - set(released))


def test_results_keep_their_columns_and_attributes(home):
    present = surface.result_names(sweeper.load("stored", home=home), home / "export")
    assert not missing(RELEASED["results"], present)


def test_specs_keep_their_keys_sets_and_presets():
    assert not missing(RELEASED["options"], surface.options())
    assert not missing(RELEASED["presets"], surface.presets())


def test_each_later_option_says_what_stored_sweeps_had():
    present = surface.options()
    for part, released in RELEASED["options"].items():
        assert set(present[part]) - set(released) == set(ADDED.get(part, ())), part
