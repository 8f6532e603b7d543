"""A program written against a release keeps working: its names may be added to, and no more."""

from functools import cache

import pytest

import sweeper
from sweeper.spec.document import shipped_specs
from tests.releases import surface
from tests.releases.stored import FORMATS, cases, recorded, unpacked

flags = cache(surface.flags)


def missing(released, present):
    gone = {key: set(names) - set(present.get(key, ())) for key, names in released.items()}
    return {key: names for key, names in gone.items() if names or key not in present}


@pytest.mark.parametrize(("version", "command"), list(cases("surface.json", "flags")))
def test_a_command_keeps_its_arguments_and_flags(version, command):
    released, present = recorded(version, "surface.json")["flags"][command], flags()[command]
    assert len(present["arguments"]) >= len(released["arguments"])
    assert set(released["flags"]) <= set(present["flags"])


@pytest.mark.parametrize(("version", "name"), list(cases("surface.json", "signatures")))
def test_an_export_keeps_its_parameters_and_needs_no_more(version, name):
    released = recorded(version, "surface.json")["signatures"][name]
    present = surface.signatures()[name]
    positional = [each for each in released if each.startswith("POSITIONAL")]
    assert present[: len(positional)] == positional
    assert set(released) <= set(present)
    assert all("=" in each or "*" in each for each in set(present) - set(released))


def test_results_keep_their_columns_and_attributes(home):
    present = surface.result_names(sweeper.load("stored", home=home), home / "export")
    for version in FORMATS:
        assert not missing(recorded(version, "surface.json")["results"], present)


def test_so_do_those_of_a_study(tmp_path):
    present = surface.study_names(sweeper.load("study", home=unpacked(2, "sweeps", tmp_path)))
    assert not missing(recorded(2, "surface.json")["study"], present)


@pytest.mark.parametrize("version", FORMATS)
def test_specs_keep_their_keys_sets_and_presets(version):
    released = recorded(version, "surface.json")
    assert not missing(released["options"], surface.options())
    assert not missing(released["presets"], surface.presets())


def test_shipped_specs_keep_their_names():
    assert set(recorded(2, "surface.json")["shipped"]) <= set(shipped_specs())
