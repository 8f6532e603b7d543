"""No new option and no changed default alters what a stored sweep means.

A new option needs a line in `migrations.ADDED_OPTIONS`, with the value that behaves as before.
A new field of a stored record needs a line in the latest step of `migrations`.
"""

import importlib
import pkgutil
from dataclasses import fields
from functools import cache

import pytest

import sweeper
from sweeper.record import migrations
from sweeper.record.snapshot import Header
from sweeper.record.trials import Trial
from sweeper.spec.configs import Configs
from sweeper.spec.document import parse_yaml
from sweeper.spec.options import Options
from sweeper.spec.resolve import resolve
from sweeper.vision.data.loading import fingerprinted
from sweeper.vision.data.operations import CORRUPTIONS
from sweeper.vision.problem import Problem
from sweeper.vision.task import Task
from tests.releases import surface
from tests.releases.stored import FORMATS, cases, raw_entries, recorded, stored_sweep

LATEST = FORMATS[-1]
CHANGED_DEFAULTS = {"search": {"sampler"}}
"""Since the latest release. Each must be stored whole, and have no part in a config's id."""
NEVER_STORED = {"_Spec", "_Added"}


def is_stored_in_part(group):
    """Whether a stored sweep may name the thing, and leave its options to their defaults."""
    # A member of `corruptions`, a training set that is scored on or is a Dataset, or a range.
    kind, _, name = group.partition(".")
    return name in CORRUPTIONS or kind in ("train", "range")


def added_since(version):
    added = {}
    for later in range(version + 1, migrations.FORMAT + 1):
        for group, options in migrations.ADDED_OPTIONS[later].items():
            added.setdefault(group, {}).update(options)
    return added


def subclasses(kind):
    for each in kind.__subclasses__():
        yield each
        yield from subclasses(each)


def test_every_released_format_is_on_record():
    assert list(range(1, LATEST + 1)) == FORMATS and migrations.FORMAT - LATEST in (0, 1)


def test_every_class_of_options_is_watched():
    for module in pkgutil.walk_packages(sweeper.__path__, "sweeper."):
        if module.name.startswith(("sweeper.spec.", "sweeper.vision.", "sweeper.programs.")):
            importlib.import_module(module.name)
    watched = {base for group in surface.option_groups().values() for base in group.__mro__}
    unwatched = {
        each.__name__
        for each in subclasses(Options)
        if each not in watched and each.__module__.startswith("sweeper.")
        if each.model_fields.keys() - {"set", "name", "options"}
        # Those that are made for an arm join watched classes and the user's keywords.
        if getattr(importlib.import_module(each.__module__), each.__name__, None) is each
    }
    assert unwatched <= NEVER_STORED, "Add the class to `surface.option_groups`."


@pytest.mark.parametrize("version", FORMATS)
def test_each_later_option_says_what_stored_sweeps_had(version):
    present, added = surface.options(), added_since(version)
    for group, released in recorded(version, "surface.json")["options"].items():
        assert set(present[group]) - set(released) == set(added.get(group, ())), (
            f"{group}: in `migrations.ADDED_OPTIONS`, give the value that behaves as before."
        )


def test_a_new_option_of_what_is_stored_in_part_does_nothing_by_default():
    present = surface.options()
    for group, options in added_since(LATEST).items():
        assert not is_stored_in_part(group) or options.items() <= present[group].items(), group


def test_defaults_and_presets_are_those_of_the_latest_release():
    released, present = recorded(LATEST, "surface.json"), surface.options()
    for group, defaults in released["options"].items():
        changed = {key for key, default in defaults.items() if present[group][key] != default}
        assert changed == CHANGED_DEFAULTS.get(group, set()), f"{group}: see CHANGED_DEFAULTS."
        assert not (changed and is_stored_in_part(group)), group
    for family, presets in released["presets"].items():
        assert {name: surface.presets()[family][name] for name in presets} == presets


@pytest.mark.parametrize(("version", "name"), list(cases("options.json.xz")))
def test_a_stored_sweep_means_what_it_did(version, name, users_folder):
    case = recorded(version, "options.json.xz")[name]
    stored = stored_sweep(version, case["sweep"])
    # Reading it again would write out any option that its migration had missed.
    assert resolve(stored.as_spec()).as_spec() == stored.as_spec(), "See `migrations._add_options`."
    assert fingerprinted(stored.data) == fingerprinted(case["sweep"]["data"]), "See `_LEFT_OUT`."
    configs = cache(lambda contestant: Configs(stored, contestant))
    for contestant, point, config_id in case["config_ids"]:
        assert configs(contestant).identify(point) == config_id, (
            f"{contestant}: ids leave defaults out, so these must stay as they were."
        )

    # Some defaults follow other options, as a step's size does, and are not always stored.
    today = resolve(parse_yaml(case["text"].encode(), name))
    assert list(today.contestants) == list(stored.contestants)
    assert fingerprinted(today.data) == fingerprinted(stored.data)


@pytest.mark.parametrize("version", FORMATS)
def test_a_migrated_record_leaves_no_field_to_its_default(version, tmp_path):
    for stored_header, stored_trial in raw_entries(version, tmp_path):
        header = migrations.header(stored_header)
        assert Header.model_validate(header).model_dump(mode="json") == header, (
            "Write the field out in the latest step of `migrations`."
        )
        facts = header["sweep"]["facts"]
        # The kernels and the precision were the machine's, and are stored at the next run.
        unstored = {"data", "objectives", "fast_kernels", "precision"}
        assert {*facts, *unstored} == set(Problem.model_fields)
        assert set(facts["task"]) == {field.name for field in fields(Task)}
        assert set(migrations.trial(stored_trial)) == {field.name for field in fields(Trial)}
