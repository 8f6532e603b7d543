"""These tests capture real graphs where there is a GPU, and use the stand-in elsewhere."""

import pytest
import torch

from sweeper.vision.layers.kernels import switch
from sweeper.vision.training.capture.cuda_graph import GRAPHS
from tests.capture.stand_in import RecordedGraph


@pytest.fixture(autouse=True)
def graphs_on_the_cpu(monkeypatch):
    monkeypatch.setitem(GRAPHS, "cpu", RecordedGraph)
    if not torch.cuda.is_available():  # The CPU's fast forms are none that a graph would hold.
        monkeypatch.setattr(switch, "_ARE_ON", False)
        monkeypatch.setenv("SWEEPER_FAST_KERNELS", "off")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on tensors this small, threads only wait for each other
    yield
    torch.set_num_threads(threads)
