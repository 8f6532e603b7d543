"""Empty trials by the stock recipe: a Tuner with OptunaSearch and MLflowLoggerCallback."""

import argparse
from pathlib import Path

from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch


def trial(config: dict[str, float]) -> None:
    tune.report({"accuracy": config["lr"]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int)
    parser.add_argument("--reuse-actors", action="store_true")
    arguments = parser.parse_args()
    results = tune.Tuner(
        trial,
        param_space={"lr": tune.loguniform(1e-4, 1e-1)},
        tune_config=tune.TuneConfig(
            metric="accuracy",
            mode="max",
            search_alg=OptunaSearch(),
            num_samples=arguments.trials,
            reuse_actors=arguments.reuse_actors,
        ),
        run_config=tune.RunConfig(
            storage_path=str(Path.cwd()),
            callbacks=[MLflowLoggerCallback("sqlite:///mlflow.db", experiment_name="stock")],
        ),
    ).fit()
    assert (len(results), results.num_errors) == (arguments.trials, 0)
