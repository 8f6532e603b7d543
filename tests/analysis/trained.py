"""One real sweep in a real MLflow, which the tests of queries, reports and exports share."""

from sweeper.tracking.sync import sync
from tests.support import opened, run_in_process, tiny_spec, toy_arm

SPEC = tiny_spec(
    search={"sampler": "grid", "repeats": 2, "confirm": 2, "keep": 1},
    probes=True,
    training={"epochs": 2, "batch_size": 32, "lr": 0.02},
    arms={
        "cnn": {"model": "cnn", "depth": 1, "width": [2, 16], "norm": ["none", "batch"]},
        "own": toy_arm(fault=["none", "raise"]),
        "capsules": {
            **{"model": "capsnet", "depth": 4, "width": 2, "primary_types": 2, "class_dim": 4},
            **{"reconstruction": "conditional", "decoder": {"value": [8]}},
        },
    },
)


def train(home):
    with opened(home, SPEC) as workspace:
        run_in_process(workspace)
        sync(workspace, f"sqlite:///{home}/mlflow.db", print, thorough=False)
    return home
