"""A stored sweep goes on as it began, whatever options, defaults and shipped specs came later.

`specs.json.xz` holds each spec that release 1 shipped, and the sweep that it stored for it.
"""

import pytest

from sweeper.errors import InputError
from sweeper.record import migrations
from sweeper.record.workspace import open_stored, read_stored
from sweeper.runtime.beginning import begin
from sweeper.runtime.resuming import resolve_in
from sweeper.spec.document import Written, parse_yaml, read_written
from sweeper.spec.inheritance import resolve_again
from sweeper.spec.rerun import check_continues
from sweeper.spec.resolve import resolve
from sweeper.spec.sweep import Sweep
from sweeper.vision import data
from sweeper.vision.data.catalog import SCORED_SETS, TRAINING_SETS
from tests.releases import surface
from tests.releases.stored import recorded
from tests.releases.test_format_1 import SPEC
from tests.support import run_in_process

SHIPPED = recorded(1, "specs.json.xz")
del SHIPPED["own-images"]  # it names files that only its user has


def stored(name):
    return Sweep.model_validate(migrations.completed(SHIPPED[name]["sweep"]))


@pytest.mark.parametrize("name", SHIPPED)
def test_a_spec_file_of_release_1_continues_its_sweep(name):
    written = Written(parse_yaml(SHIPPED[name]["text"].encode(), name))
    assert check_continues(stored(name), resolve_again(written, stored(name), {}, print)) == []


@pytest.mark.parametrize(
    "name",
    [
        "quick",
        "ablation",
        "attacks",
        "ablation-small",
        "kernel-size-small",
        "routing-iterations-small",
    ],
)
def test_a_shipped_name_continues_the_sweep_that_an_earlier_spec_began(name, capsys):
    assert (
        check_continues(stored(name), resolve_again(read_written(name), stored(name), {}, print))
        == []
    )
    assert "goes on with the spec that it began with" in capsys.readouterr().out


def test_overrides_apply_to_that_earlier_spec():
    longer = resolve_again(read_written("quick", ["search.trials=9"]), stored("quick"), {}, print)
    assert check_continues(stored("quick"), longer) == ["search.trials: 4 -> 9"]
    wider = ["training.lr.max=0.1", "arms.new.model=cnn"]
    arms = resolve_again(read_written("quick", wider), stored("quick"), {}, print).contestants
    assert {(a.searched["training.lr"].max, a.fixed["training.epochs"]) for a in arms.values()} == {
        (0.1, 3)
    }
    other = resolve_again(read_written("quick", ["training.epochs=9"]), stored("quick"), {}, print)
    with pytest.raises(InputError, match=r"training\.epochs: 3 -> 9"):
        check_continues(stored("quick"), other)


def test_a_time_limit_is_for_one_command_only():
    hurried = resolve_again(
        read_written("quick", ["search.time_limit=5"]), stored("quick"), {}, print
    )
    assert resolve_again(read_written("quick"), hurried, {}, print).search.time_limit is None


def test_a_module_that_only_the_workspace_names_is_never_imported():
    planted = SHIPPED["quick"]["sweep"] | {}
    planted["arms"] = planted["arms"] | {"cnn": planted["arms"]["cnn"] | {"model": "planted:Net"}}
    planted = Sweep.model_validate(migrations.completed(planted))
    with pytest.raises(InputError, match="planted:Net -> cnn"):
        check_continues(planted, resolve_again(read_written("quick"), planted, {}, print))


def test_a_value_left_to_its_default_is_kept_and_one_that_was_removed_is_not(capsys):
    plain = {"name": "s", "arms": {"a": {"model": "cnn", "depth": 1}}}
    others = ["training.epochs=3", "arms.a.width=4", "search.seed=5", "objective=val/clean"]
    others += ["data={shift: 2, score: [{set: multimnist, shift: 1}]}"]
    began = read_written(plain, others).spec
    # As if these had been the defaults when the sweep began.
    kept = resolve_again(Written(plain), resolve(began), plain, print)
    assert check_continues(resolve(began), kept) == []
    assert "arms.a.training.epochs=3" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"arms\.a\.width: 4 -> 16"):
        check_continues(resolve(began), resolve_again(Written(plain), resolve(began), began, print))


def test_options_added_to_data_sets_strand_no_sweep(home, monkeypatch):
    for part, table, name in (
        ("train", TRAINING_SETS, "mnist-sample"),
        ("score", SCORED_SETS, "affnist"),
    ):
        grown = type("Grown", (table[name],), {"__annotations__": {"later": int}, "later": 2})
        monkeypatch.setitem(table, name, grown)
        monkeypatch.setitem(migrations.ADDED, f"{part}.{name}", {"later": 1})
    sweep = resolve_in(home, Written(SPEC), print)
    assert (sweep.data["train"]["later"], sweep.data["score"][0]["later"]) == (1, 1)
    fingerprint = data.load(data.DataOptions.parse(sweep.data)).fingerprint
    assert fingerprint == read_stored(home, "stored").header.fingerprint
    assert data.load(data.DataOptions.parse(SPEC["data"])).fingerprint != fingerprint


def test_a_workspace_of_release_1_extends(home):
    wider = ["arms.cnn.kernel_size=[3, 5, 7]", "search.confirm=2"]
    sweep = resolve_in(home, read_written(SPEC, wider), print)
    with open_stored(home, "stored", print) as workspace:
        begin(workspace, sweep, data.load(data.DataOptions.parse(sweep.data)).fingerprint)
        run_in_process(workspace)
    snapshot = read_stored(home, "stored")
    assert {config.first.point["kernel_size"] for config in snapshot.ranking("cnn")} == {3, 5, 7}
    assert [len(snapshot.winner(arm).tested) for arm in sweep.contestants] == [2, 2]
    assert (snapshot.header.format, len(snapshot.header.extensions)) == (3, 1)


def test_each_later_option_says_what_stored_sweeps_had():
    present = surface.options()
    for part, released in recorded(1, "surface.json")["options"].items():
        assert set(present[part]) - set(released) == set(migrations.ADDED.get(part, ())), part
