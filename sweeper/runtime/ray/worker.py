"""The Ray actor that runs jobs, one Tune trial each. It shares no files and never sees MLflow."""

import os
import platform
import time
from collections.abc import Generator
from functools import partial
from typing import Any

import ray
from ray import tune

from sweeper.runtime import cache, heartbeat
from sweeper.runtime.process import build_id, defer_full_collections
from sweeper.runtime.ray import heartbeats, transfer
from sweeper.runtime.running import failure, run_assignment
from sweeper.trainer import Assignment, Host, Report, Trainer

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
        heartbeats.start_sending(config["channel"])
        self._host = Host(request["CPU"], request.get("GPU", 0))
        self._fetch = partial(transfer.pieces_from, config["driver_node"])
        self._trainers: list[Trainer] = []
        self._reports: Generator[Report, None, None] | None = None

    def assign(self, job: Assignment, supplies: list[ray.ObjectRef]) -> None:
        """The user's code and the data come as references, which only a first job fetches."""
        heartbeat.beat("starting")
        self._reports = self._run(job, *supplies)

    def _run(
        self, job: Assignment, code: ray.ObjectRef, data: ray.ObjectRef
    ) -> Generator[Report, None, None]:
        try:
            if not self._trainers:
                for trainer in job.sweep.trainers:
                    trainer.start(self._host)
                self._host.code = package = ray.get(code)
                package.open()
                self._host.data = ray.get(data)
                cache.obtain(self._fetch)
                self._trainers = job.sweep.trainers
        except Exception as error:
            yield failure(error)
        else:
            yield from run_assignment(job, self._host)

    def step(self) -> dict[str, Any]:
        """The report travels in a list that the driver empties, so Tune keeps none of its bytes."""
        if self._reports is None:
            time.sleep(_IDLE_PAUSE_S)
            return {"reports": []}
        return {"reports": [next(self._reports)]}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._reports is not None:
            self._reports.close()
            self._reports = None
        for trainer in self._trainers:
            trainer.release(self._host)  # If this raises, Tune replaces the actor.
        return True
