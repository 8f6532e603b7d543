import pytest
from scipy.stats import qmc

from sweeper.search import sobol


@pytest.mark.parametrize("has_table", [True, False])
def test_the_points_are_scipys(has_table, monkeypatch, tmp_path):
    assert sobol._TABLE.exists()
    if not has_table:
        monkeypatch.setattr(sobol, "_TABLE", tmp_path / "gone")
    expected = qmc.Sobol(60, scramble=False, bits=30).random_base2(12) * 2**30
    for dimension in (*range(12), 33, 59):
        for step in (*range(9), 100, 1023, 2731, 4095):
            assert sobol._unscrambled(dimension, step) == expected[step, dimension]
