"""On a GPU, a small model's step takes as long as it has operations to launch."""

import pytest

from benchmarks.operations import TASKS, operations_in_a_step


@pytest.mark.parametrize("name", TASKS)
def test_a_step_has_no_more_operations_than_the_usual_one(name):
    counts = operations_in_a_step(name)
    assert counts["convolution_backward"] == counts["convolution"] > 0
    assert counts.total() <= operations_in_a_step(name, is_baseline=True).total(), counts
