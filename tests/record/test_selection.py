from hypothesis import given
from hypothesis import strategies as st

from sweeper.record.selection import candidates, pareto_front, ranked
from sweeper.record.trials import Trial
from sweeper.spec.metrics import PARAMS, Metric

CLEAN = Metric("val/clean", "max", "share")


def trial(number, config, accuracy, params=1, state="complete", stage="search"):
    metrics = {"val/clean": accuracy, "cost/params": params}
    return Trial("a", number, stage, config, {}, 0, number, state, metrics=metrics)


def ids(configs):
    return [config.first.config_id for config in configs]


def test_ranking_uses_whole_configs_and_the_search_stage_only():
    trials = [
        *(trial(0, "lucky", 0.99), trial(1, "lucky", 0.5)),
        *(trial(2, "steady", 0.8), trial(3, "steady", 0.8), trial(4, "steady", 0, stage="confirm")),
        *(trial(5, "unfinished", 1), trial(6, "unfinished", 1, state="pruned")),
    ]
    assert ids(ranked(candidates(trials), CLEAN, 2)) == ["steady", "lucky"]


def test_ties_go_to_the_smaller_model_whatever_the_rounding():
    trials = [trial(0, "big", 0.1, 9), trial(1, "big", 0.2, 9)]
    trials += [trial(2, "small", 0.15, 3), trial(3, "small", 0.15, 3)]
    assert ids(ranked(candidates(trials), CLEAN, 2)) == ["small", "big"]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 5)), max_size=12))
def test_the_front_is_exactly_the_undominated(scores):
    trials = [trial(n, str(n), *score) for n, score in enumerate(scores)]
    undominated = {
        str(n)
        for n, (accuracy, size) in enumerate(scores)
        if not any(a >= accuracy and s <= size and (a, s) != (accuracy, size) for a, s in scores)
    }
    front = pareto_front(candidates(trials), [CLEAN, PARAMS], 1)
    assert set(ids(front)) == undominated
