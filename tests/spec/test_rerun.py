import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper.errors import InputError
from sweeper.spec.document import read_spec
from sweeper.spec.rerun import check_continues, covers
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Choice, Range

ARM = {"model": "cnn", "depth": 1, "width": [4, 8], "norm": {"vary": ["batch", "none"]}}
SPEC = {"name": "s", "training": {"lr": {"min": 0.01, "max": 0.1}}, "arms": {"a": ARM}}


def sweep(*overrides):
    return resolve(read_spec(SPEC, overrides))


@pytest.fixture(scope="module")
def stored():
    return sweep()


@pytest.mark.parametrize(
    "change",
    [
        "resources.cpu=2",
        "search={max_params: 1e7, time_limit: 60, max_failures: 0, parallel: 1}",
        "training.epochs=10",
        "arms.a.width=[8, 4]",
    ],
)
def test_changes_that_leave_the_contest_as_it_is(stored, change):
    assert check_continues(stored, sweep(change)) == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("search.trials=50", "search.trials: 20 -> 50"),
        ("search.confirm=5", "search.confirm: 3 -> 5"),
        ("search.margin=0.01", "search.margin: null -> 0.01"),
        ("arms.b.model=cnn", "arms.b: added"),
        ("training.lr.max=1", "arms.a.training.lr: 0.01 to 0.1 -> 0.01 to 1"),
        ("arms.a.width=[2, 4, 8]", "arms.a.width: 4 or 8 -> 2, 4 or 8"),
        (
            "arms.a.width={min: 4, max: 16, step: 4}",
            "arms.a.width: 4 or 8 -> 4 to 16 in steps of 4",
        ),
        ("arms.a.dropout={min: 0, max: 0.5}", "arms.a.dropout: 0 -> 0 to 0.5"),
    ],
)
def test_changes_that_extend_it(stored, change, named):
    assert check_continues(stored, sweep(change)) == [named]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("search.trials=5", "search.trials: 20 -> 5"),
        ("search.seed=1", "search.seed: 0 -> 1"),
        ("data.shift=2", "data.shift: 6 -> 2"),
        ("training.epochs=3", "arms.a.training.epochs: 10 -> 3"),
        ("training.lr.min=0.02", "arms.a.training.lr: "),
        ("arms.a.kernel_size=[5, 7]", r"arms.a.kernel_size: 3 -> \[5, 7\]"),
        ("arms.a.width=4", r"arms.a.width: \[4, 8\] -> 4"),
        ("arms.a.width={vary: [4, 8]}", "arms.a.width: "),
        ("arms.a.norm=[batch, none]", "arms.a.norm: "),
        ("arms.a.norm={vary: [none, batch]}", "arms.a.norm: "),
        ("search.design=one_at_a_time", "search.design: "),
        ("arms.a.model=capsnet", "arms.a.model: cnn -> capsnet"),
        ("arms={b: {model: cnn}}", "arms.a: removed"),
        ("objective=val/clean", "objective: "),
    ],
)
def test_changes_that_are_refused_by_name(stored, change, named):
    with pytest.raises(InputError, match=named):
        check_continues(stored, sweep(change))


def test_a_varied_value_may_be_added_and_the_old_contestants_keep_their_names():
    two, three = (sweep(f"arms.a.kernel_size={{vary: {sizes}}}") for sizes in ([3, 5], [3, 7, 5]))
    assert check_continues(two, three) == ["arms.a.kernel_size: 3 or 5 -> 3, 7 or 5"]
    assert two.contestants.keys() < three.contestants.keys()


def test_a_keyword_that_a_model_has_gained_does_not_stop_a_resume():
    stored = sweep()
    for contestant in stored.contestants.values():
        del contestant.fixed["residual"]
    assert check_continues(stored, sweep()) == []
    with pytest.raises(InputError, match="residual: false -> true"):
        check_continues(stored, sweep("arms.a.residual=on"))


axes = st.one_of(
    st.lists(st.integers(0, 9), min_size=1, unique=True).map(lambda v: Choice(values=v)),
    st.builds(
        lambda low, count, step: Range(min=low, max=low + count * step, step=step),
        *(st.integers(0, 4), st.integers(1, 6), st.integers(1, 3)),
    ),
)


@given(axes, axes)
def test_one_axis_covers_another_when_it_has_all_its_values(wider, axis):
    values = [{each.at(at) for at in range(each.count)} for each in (wider, axis)]
    assert covers(wider, axis) == (values[0] >= values[1])
