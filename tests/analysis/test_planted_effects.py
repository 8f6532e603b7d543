"""Real trainings in which the truth is known: one option only rescales the learning rate."""

from sweeper.results import Results
from tests.support import opened, run_in_process, tiny_spec, toy_arm


def effects(home, rate):
    spec = tiny_spec(
        data={
            "train": "mnist-sample",
            "canvas": 28,
            "shift": 0,
            "train_size": 256,
            "score_size": 500,
        },
        search={"design": "one_at_a_time", "trials": 8, "confirm": 4},
        training={"epochs": 2, "batch_size": 32, "optimizer": "sgd", "momentum": 0, "lr": rate},
        arms={"a": toy_arm("Planted", gain={"vary": [1.0, 0.1]}, rows={"vary": [28, 10]})},
    )
    with opened(home, spec) as workspace:
        run_in_process(workspace)
    return Results(workspace.snapshot({})).effects().set_index("option")


def test_at_one_learning_rate_a_rescaling_passes_for_an_effect(tmp_path):
    assert effects(tmp_path, 0.5).significant.all()


def test_once_tuned_only_the_real_effect_shows(tmp_path):
    found = effects(tmp_path, {"min": 0.03, "max": 300, "log": True})
    assert found.significant.to_dict() == {"gain": False, "rows": True}
    assert found.difference["rows"] < -0.1
