"""Each change is killed at each step. Repeating it finishes it, and `sync` loses nothing."""

import pytest

import sweeper
from sweeper.record.stored_spec import read_given_or_stored
from sweeper.record.trials import WEIGHTS
from sweeper.record.workspace import read_stored, stored_names
from tests.housekeeping.support import (
    afresh,
    assert_whole,
    experiments,
    kills,
    spec_of,
    synced,
    uri_of,
)

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("housekeeping")]


def weights(home):
    return len(list(home.rglob(WEIGHTS)))


def test_delete(home, restore):
    def change():
        sweeper.delete("tiny", home=home, yes=True)

    for repeats in kills(change, home, restore):
        if repeats or not stored_names(home):
            if stored_names(home) or list(home.glob("sweeps/.trash/*")):
                change()
            assert not experiments(uri_of(home)) and not list(home.glob("*/[!.]*"))
            assert weights(home) == 0
        else:
            synced(home)
            assert len(assert_whole(home, "tiny").trials) == 4
            assert experiments(uri_of(home)) == ["tiny"] and weights(home) == 2 * 4


def test_rename(home, restore):
    def change():
        sweeper.rename("tiny", "new", home=home, yes=True)

    trials = read_stored(home, "tiny").trials
    for repeats in kills(change, home, restore):
        [name] = ["new"] if repeats else stored_names(home)
        change() if repeats else synced(home, name)
        assert assert_whole(home, name).trials == trials
        assert read_given_or_stored(name, [], home, trust_code=True).spec == spec_of(name)
        assert stored_names(home) == experiments(uri_of(home)) == [name]


def test_prune(home, restore):
    def change():
        sweeper.prune("tiny", home=home, yes=True)

    for repeats in kills(change, home, restore):
        change() if repeats else synced(home)
        winner = assert_whole(home, "tiny").winner("a")
        assert all(trial.has_weights for trial in (*winner.search, *winner.confirmations))
        assert weights(home) == 2 * 2 or not repeats


def test_fresh_start(home, restore):
    def change():
        afresh(spec_of(seed=5), home)

    for repeats in kills(change, home, restore):
        assert read_given_or_stored("tiny", [], home, True).spec in (spec_of(), spec_of(seed=5))
        if repeats:
            change()
        synced(home)
        stored = assert_whole(home, "tiny")
        assert len(stored.trials) == (0 if stored.sweep.search.seed == 5 else 4)
        assert weights(home) == 2 * len(stored.trials) and not (repeats and stored.trials)
        assert experiments(uri_of(home)) == ["tiny"]
