import pytest
import torch

import sweeper
from sweeper.errors import InputError, SweeperError
from sweeper.spec.resolve import resolve
from sweeper.vision import data
from tests.analysis.trained import SPEC


@pytest.fixture(scope="module")
def results(trained_home):
    return sweeper.load("tiny", home=trained_home)


def test_the_table_has_a_typed_row_for_each_trial(results):
    table = results.table()
    assert list(table.columns[:11]) == [
        *("arm", "number", "config_id", "stage", "seed", "state", "run_id", "has_weights"),
        *("width", "norm", "fault"),
    ]
    assert table.groupby(["arm", "stage"]).size().tolist() == [2, 2, 2, 8, 2, 4]
    assert table["training.lr"].tolist() == [0.02] * 20
    assert table.run_id.is_unique
    assert table["test/clean"].notna().tolist() == (table.stage == "confirm").tolist()


def test_best_is_chosen_in_the_search_and_tested_in_the_confirmations(results):
    table, best = results.table().query("arm == 'cnn'"), results.best(arm="cnn")
    means = table.query("stage == 'search'").groupby("config_id")["val/affnist"].mean()
    own = table[table.config_id == best.config_id]
    assert best.metrics["val/affnist"] == pytest.approx(means.max())
    assert best.metrics["test/affnist"] == pytest.approx(own["test/affnist"].mean())
    assert best.confirmed
    assert best.run_ids == own.run_id.tolist()


def test_filters(results):
    assert results.best(arm="cnn", where={"width": 2, "norm": "off"}).config["norm"] == "none"
    assert results.best(where={"width": [2, 3]}).config["width"] == 2
    assert results.best(max_params=100).metrics["cost/params"] <= 100
    assert (
        results.best("cost/params").metrics["cost/params"] == results.table()["cost/params"].min()
    )


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        (lambda r: r.best("test/affnist"), "spoil"),
        (lambda r: r.pareto("val/clean", "test/clean"), "spoil"),
        (lambda r: r.best("val/afnist"), "Did you mean 'val/affnist'"),
        (lambda r: r.best(arm="cn"), "Did you mean 'cnn'"),
        (lambda r: r.ensemble(arm="cn"), "Did you mean 'cnn'"),
        (lambda r: r.export(arm="cn"), "Did you mean 'cnn'"),
        (lambda r: r.best(where={"widht": 2}), "Did you mean 'width'"),
        (lambda r: r.best(where={"fault": "raise"}), "no complete config"),
    ],
)
def test_a_mistaken_query(results, query, complaint):
    with pytest.raises(InputError, match=complaint):
        query(results)


def test_compare_agrees_with_the_table(results):
    confirmed = results.table().query("stage == 'confirm'").groupby("arm")["test/affnist"]
    comparison = results.compare("test/affnist")
    assert dict(comparison.arms[["arm", "mean"]].values) == pytest.approx(dict(confirmed.mean()))
    assert list(comparison.pairs.columns[:6]) == [
        *("a", "b", "difference", "low", "high", "significant")
    ]
    assert (
        comparison.pairs.eval("sampling_low <= difference <= sampling_high").tolist() == [True] * 3
    )
    assert "2 of 4 search trials of own failed" in " ".join(comparison.warnings)


def test_a_vote_of_one_scores_what_its_run_reported(results):
    vote = results.ensemble(arm="cnn", size=1)
    runs = results.table().query("arm == 'cnn' and stage == 'confirm'").set_index("number")
    member = runs.loc[int(vote.members[0].removeprefix("cnn-"))]
    assert member["val/affnist"] == runs["val/affnist"].max()
    assert vote.accuracy == member["test/affnist"]


def test_pareto(results):
    front = results.pareto("val/affnist", "cost/params")
    assert front.config_id.iloc[0] == results.best().config_id
    assert front["cost/params"].is_monotonic_decreasing
    assert front["cost/params"].iloc[-1] == results.table()["cost/params"].min()


def test_the_loaded_model_scores_what_its_run_reported(results):
    best = results.best(arm="cnn")
    scored = data.load(data.DataOptions.parse(SPEC["data"])).scored["val/affnist"]
    state = torch.get_rng_state()
    right = best.load_model()(scored.images / 255).argmax(1) == scored.labels[:, 0]
    assert right.double().mean() == results.table().set_index("run_id")["val/affnist"][best.run_id]
    assert torch.equal(state, torch.get_rng_state())


def test_a_config_is_a_valid_arm(results):
    best = results.best(arm="cnn")
    assert resolve({"name": "again", "arms": {"a": best.config}}).contestants["a"].searched == {}


def test_weights_that_are_gone_say_how_to_retrain(results):
    gone = results.table().query("arm == 'cnn' and not has_weights").iloc[0]
    with pytest.raises(SweeperError, match="To retrain"):
        results.best(where={"width": gone.width, "norm": gone.norm}).load_model()


def test_a_users_module_is_imported_only_with_consent(results):
    best = results.best(arm="own")
    with pytest.raises(InputError, match="trust_code=True"):
        best.load_model()
    assert best.load_model(trust_code=True)(torch.zeros(3, 1, 40, 40)).shape == (3, 10)
