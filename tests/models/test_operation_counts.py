"""On a GPU, a small model's step takes as long as it has operations to launch."""

import pytest

from benchmarks.operations import operations_in_a_step


@pytest.mark.parametrize(
    ("name", "most"), [("cnn", 76), ("capsnet", 170), ("em_capsnet_small", 700)]
)
def test_a_step_keeps_to_its_operations(name, most):
    counts = operations_in_a_step(name)
    assert counts["convolution_backward"] == counts["convolution"] > 0
    assert counts.total() <= most, counts
