import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true", RAY_USAGE_STATS_ENABLED="0", SWEEPER_MIRROR="off"
)
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "SWEEPER_HOME", "SWEEPER_DATA"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """Real files that are too large, or not ours, to ship."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data files are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def trained_home(tmp_path_factory):
    """A workspace that holds the finished sweep `tiny`."""
    from tests.analysis.trained import train

    return train(tmp_path_factory.mktemp("trained"))
