"""A stored sweep goes on as it began, whatever defaults and shipped specs came later."""

import pytest

from sweeper.errors import InputError
from sweeper.record.snapshot import Header
from sweeper.record.stored_spec import read_given_or_stored
from sweeper.record.trials import Trial
from sweeper.record.workspace import open_workspace, read_stored
from sweeper.runtime.resuming import resolve_in
from sweeper.spec.document import Written, parse_yaml, read_written
from sweeper.spec.inheritance import resolve_again
from sweeper.spec.rerun import check_continues
from sweeper.spec.resolve import resolve
from tests.releases.stored import cases, recorded, stored_sweep, unpacked
from tests.support import run_without_ray

NEEDS_THE_USERS_FILES, HAS_THE_FLAWED_ATTACK = (1, "own-images"), (1, "attacks")
SHIPPED = [each for each in cases("specs.json.xz") if each != NEEDS_THE_USERS_FILES]


def shipped(version, name):
    """The spec that a release shipped, and the sweep that it stored for it."""
    case = recorded(version, "specs.json.xz")[name]
    return parse_yaml(case["text"].encode(), name), stored_sweep(version, case["sweep"])


def begun(home, sweep, written):
    with open_workspace(home, sweep.name, print) as workspace:
        workspace.save_header(Header(id="", sweep=sweep, fingerprint="", written=written))
        workspace.save(Trial(next(iter(sweep.contestants)), 0, "search", "id", {}, 0, 0))


def run_by_name(home, *overrides, name="quick"):
    return resolve_in(home, read_given_or_stored(name, overrides, home, False), print)


@pytest.mark.parametrize(("version", "name"), [e for e in SHIPPED if e != HAS_THE_FLAWED_ATTACK])
def test_the_spec_file_of_a_release_continues_its_sweep(version, name):
    spec, stored = shipped(version, name)
    assert check_continues(stored, resolve_again(Written(spec), stored, {}, print)) == []


def test_but_not_with_the_flawed_attack():
    spec, stored = shipped(*HAS_THE_FLAWED_ATTACK)
    with pytest.raises(InputError, match=r"flawed attack.*sweeper score attacks"):
        resolve_again(Written(spec), stored, {}, print)


@pytest.mark.parametrize("name", ["quick", "ablation-small"])
def test_a_shipped_name_continues_the_sweep_that_another_spec_began(name, tmp_path, capsys):
    begun(tmp_path, stored := shipped(1, name)[1], written={})
    assert check_continues(stored, run_by_name(tmp_path, name=name)) == []
    assert "goes on with the spec that it last ran with" in capsys.readouterr().out
    renamed = run_by_name(tmp_path, "name=new", name=name)
    assert renamed == resolve(read_written(name, ["name=new"]).spec)


def test_overrides_apply_to_that_spec(tmp_path):
    spec, stored = shipped(1, "quick")
    begun(tmp_path, stored, spec)
    longer = run_by_name(tmp_path, "search.trials=9")
    assert check_continues(stored, longer) == ["search.trials: 4 -> 9"]
    spaces = run_by_name(tmp_path, "training.lr.max=0.1", "arms.new.model=cnn").contestants.values()
    training = {(s.searched["training.lr"].max, s.fixed["training.epochs"]) for s in spaces}
    assert training == {(0.1, 3)}
    with pytest.raises(InputError, match=r"training\.epochs: 3 -> 9"):
        check_continues(stored, run_by_name(tmp_path, "training.epochs=9"))


def test_a_time_limit_on_a_shipped_spec_is_for_one_command_only(tmp_path):
    hurried = read_written("quick", ["search.time_limit=5", "search.trials=9"]).spec
    begun(tmp_path, resolve(hurried), hurried)
    search = run_by_name(tmp_path).search
    assert (search.time_limit, search.trials) == (None, 9)


def test_a_module_that_only_the_workspace_names_is_never_imported(tmp_path):
    sweep = recorded(1, "specs.json.xz")["quick"]["sweep"]
    sweep["arms"]["cnn"]["model"] = "planted:Net"
    planted = stored_sweep(1, sweep)
    with pytest.raises(InputError, match="planted:Net -> cnn"):
        check_continues(planted, resolve_again(read_written("quick"), planted, {}, print))
    begun(tmp_path, planted, written={})
    with pytest.raises(InputError, match=r"planted:Net.*--trust-code"):
        run_by_name(tmp_path)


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


@pytest.mark.parametrize(
    ("began", "given"),
    [
        ({"training": {"augment": {"flip": True}}}, {"training": {"augment": "none"}}),
        ({"data": {"score": [{"set": "bim", "name": "a"}]}}, {"data": {"score": "fgsm"}}),
        ({"data": {"score": [{"set": "fog", "name": "a"}]}}, {"data": {"score": ["fog"]}}),
        ({"data": {"score": {"set": "fog", "severity": 1}}}, {"data": {"score": "none"}}),
    ],
)
def test_a_bare_word_is_never_overruled(began, given):
    plain = {"name": "s", "arms": {"a": {"model": "cnn", "depth": 1}}}
    stored = resolve(plain | began)
    assert resolve_again(Written(plain | given), stored, {}, print) == resolve(plain | given)


def test_the_options_that_a_bare_word_leaves_out_are_kept():
    plain = {"name": "s", "arms": {"a": {"model": "cnn", "depth": 1}}}
    data = {"train": {"set": "usps", "like_mnist": False}, "score": {"set": "fog", "severity": 1}}
    stored, bare = resolve(plain | {"data": data}), {"data": {"train": "usps", "score": "fog"}}
    assert resolve_again(Written(plain | bare), stored, {}, print) == stored


def test_a_workspace_of_format_1_extends(users_folder):
    home = unpacked(1, "sweeps", users_folder / "runs")
    wider = ["arms.cnn.kernel_size=[3, 5, 7]", "search.confirm=2"]
    spec = recorded(1, "sweeps.json")["scored-later"]["spec"]
    run_without_ray(read_written(spec, wider).spec, home)
    snapshot = read_stored(home, "scored-later")
    assert {config.first.point["kernel_size"] for config in snapshot.ranking("cnn")} == {3, 5, 7}
    assert len(snapshot.winner("cnn").tested) == 2
    assert len(snapshot.header.extensions) == 1
