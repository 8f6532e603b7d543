import pytest
import torch

from sweeper.vision.training import process


@pytest.fixture(scope="session", autouse=True)
def as_in_a_trial():
    """A trial's memory settings: without them, page faults take much of these tests' time."""
    process.configure(torch.get_num_threads())
    torch.set_flush_denormal(False)  # Hypothesis refuses to draw floats otherwise
