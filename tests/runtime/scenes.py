"""Checks that need a Ray of their own. Each is run by name, in a process without a network."""

import subprocess
import sys
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig
from ray.experimental import internal_kv

import sweeper
from sweeper.runtime.ray import nodes
from sweeper.runtime.ray.dispatcher import Dispatcher
from sweeper.spec.sweep import Resources
from sweeper.vision.trainer import ImageTrainer
from tests.support import tiny_spec, toy_arm


def autoscaling():
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    try:
        ray.init(address=cluster.address)
        _a_gpu_node_joins(cluster)
        _the_autoscaler_lists_gpu_nodes()
    finally:
        ray.shutdown()
        cluster.shutdown()


def _a_gpu_node_joins(cluster):
    nodes._can_use_gpu = lambda trainers: True  # The node only claims a card.
    opening = Dispatcher.open_slot

    def open_slot(self, trial_id):
        # The node joins once a trial has asked for room without a GPU.
        if self._slots and not cluster.worker_nodes:
            cluster.add_node(num_cpus=2, num_gpus=1)
        return opening(self, trial_id)

    Dispatcher.open_slot = open_slot
    notes = Path("steps").absolute()
    spec = tiny_spec(resources={"wait": True}, arms={"a": toy_arm("Witness", note=str(notes))})
    assert set(sweeper.run(spec).table().state) == {"complete"}
    assert {line.split()[2] for line in notes.read_text().splitlines()} == {"0"}


def _the_autoscaler_lists_gpu_nodes():
    nodes._can_use_gpu = lambda trainers: False
    assert nodes.Capacity(Resources(wait=True), [ImageTrainer()], print).request == {"CPU": 1}
    group = NodeGroupConfig(name="cards", resources={"CPU": 8, "GPU": 1}, max_count=4)
    internal_kv._internal_kv_put(
        ray._raylet.GCS_AUTOSCALER_CLUSTER_CONFIG_KEY,
        ClusterConfig(node_group_configs=[group]).SerializeToString(),
        namespace=ray._raylet.GCS_AUTOSCALER_STATE_NAMESPACE,
    )
    assert nodes.Capacity(Resources(wait=True), [ImageTrainer()], print).request == {
        "CPU": 1,
        "GPU": 1,
    }


def ray_client():
    # Not Ray's own helper, which serves from this process and sometimes hangs.
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    serving = ["-m", "ray.util.client.server", "--mode=legacy", f"--address={cluster.address}"]
    server = subprocess.Popen([sys.executable, *serving, "--host=127.0.0.1", "--port=10001"])
    try:
        ray.init("ray://127.0.0.1:10001")
        with pytest.raises(sweeper.InputError, match=r"Ray Client.*submit"):
            sweeper.run(tiny_spec())
    finally:
        ray.shutdown()
        server.kill()
        cluster.shutdown()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
