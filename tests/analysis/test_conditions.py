import pytest

from sweeper.errors import InputError
from sweeper.results import Results
from tests.analysis.builders import Study, arm, sweep

SIZES = arm(kernel_size=[3, 9])


def grid(**means):
    """Three repeats around each arm's mean at each kernel size; None stands for no such option."""
    arms = {name: arm() if None in by_size else SIZES for name, by_size in means.items()}
    study = Study(sweep(arms, sampler="grid", repeats=3, confirm=0))
    for name, by_size in means.items():
        for size, mean in by_size.items():
            for repeat, noise in enumerate((-0.01, 0, 0.01)):
                study.add(name, mean + noise, size and {"kernel_size": size}, repeat=repeat)
    return Results(study.snapshot())


def test_arms_are_compared_at_the_given_value():
    results = grid(a={3: 0.6, 9: 0.9}, b={3: 0.8, 9: 0.7})
    for where, difference in ((None, 0.1), ({"kernel_size": 3}, -0.2), ({"kernel_size": 9}, 0.2)):
        assert results.compare(where=where).pairs["difference"][0] == pytest.approx(difference)


def test_the_verdict_is_that_of_a_sweep_of_those_configs_alone():
    narrowed = grid(a={3: 0.6, 9: 0.9}, b={3: 0.8, 9: 0.7}).compare(where={"kernel_size": 3})
    alone = grid(a={3: 0.6}, b={3: 0.8}).compare()
    assert narrowed.pairs.equals(alone.pairs)
    assert narrowed.notes == alone.notes


def test_every_form_of_the_verdict_names_the_condition():
    comparison = grid(a={3: 0.6, 9: 0.9}, b={3: 0.8, 9: 0.7}).compare(where={"kernel_size": 3})
    assert str(comparison).startswith("Among the configs with kernel_size=3:")
    tables = comparison.tables()
    assert "over all trials" in tables.pop("compute").caption
    assert all("with kernel_size=3" in table.caption for table in tables.values())
    assert comparison.to_json()["where"] == {"kernel_size": 3}


def test_an_arm_without_the_option_stays_a_rival():
    results = grid(a={3: 0.6, 9: 0.9}, b={None: 0.8})
    means = results.compare(where={"kernel_size": 3}).arms["mean"]
    assert list(means) == pytest.approx([0.6, 0.8])
    with pytest.raises(InputError, match="no config with kernel_size=5"):
        results.compare(where={"kernel_size": 5})


def test_an_unconfirmed_config_is_not_measured_by_its_search_trial():
    study = Study(sweep({"a": SIZES})).confirm("a", [0.8, 0.9], {"kernel_size": 9})
    study.add("a", 0.7, {"kernel_size": 3})
    comparison = Results(study.snapshot()).compare("val/affnist", where={"kernel_size": 3})
    assert list(comparison.arms["seeds"]) == [0]
    assert "Only an arm's overall winner is confirmed" in comparison.warnings[-1]
