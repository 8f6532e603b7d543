"""The Ray actor that runs jobs, one Tune trial each. It reads no files and never sees MLflow."""

import os
import platform
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import ray
import torch
from ray import tune

from sweeper.runtime import heartbeat
from sweeper.runtime.build import build_id
from sweeper.runtime.gc_tuning import defer_full_collections
from sweeper.runtime.ray import heartbeats
from sweeper.vision.data import Data
from sweeper.vision.training import process
from sweeper.vision.training.assignment import Assignment, Report, describe_environment, failure
from sweeper.vision.training.machine import has_usable_gpu

_IDLE_PAUSE_S = 0.05


class Worker(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["request"]])

    def setup(self, config: dict[str, Any]) -> None:
        if build_id() != config["build"]:
            raise RuntimeError(
                f"{platform.node()} has Sweeper {build_id()}, and the driver has "
                f"{config['build']}. Install the same copy on every node."
            )
        request = config["request"]
        if "GPU" not in request:
            # Ray leaves the cards visible, and even a CPU optimiser's step opens a context on one.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        defer_full_collections()
        process.configure(max(1, int(request["CPU"])))
        self._device = torch.device("cuda" if "GPU" in request and has_usable_gpu() else "cpu")
        self._environment = describe_environment(self._device)
        heartbeats.start_sending(config["channel"])
        self._data: Data | None = None
        self._reports: Generator[Report, None, None] | None = None

    def assign(self, job: Assignment, supplies: list[ray.ObjectRef]) -> None:
        """The user's code and the data come as references, which only a first job fetches."""
        heartbeat.beat("starting")
        self._reports = self._run(job, *supplies)

    def _run(
        self, job: Assignment, code: ray.ObjectRef, data: ray.ObjectRef
    ) -> Generator[Report, None, None]:
        try:
            if self._data is None:
                ray.get(code).open()
                self._data = ray.get(data).to(self._device)
        except Exception as error:
            yield failure(error)
        else:
            yield from job.run(self._data, self._device)

    def step(self) -> dict[str, Any]:
        """The report travels in a list that the driver empties, so Tune keeps none of its bytes."""
        if self._reports is None:
            time.sleep(_IDLE_PAUSE_S)
            return {"reports": []}
        report = next(self._reports)
        return {"reports": [replace(report, environment=self._environment | report.environment)]}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._reports is not None:
            self._reports.close()
            self._reports = None
        process.free_memory(self._device)  # If this raises, Tune replaces the actor.
        return True
