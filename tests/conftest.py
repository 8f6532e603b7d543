import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true", RAY_USAGE_STATS_ENABLED="0", SWEEPER_MIRROR="off"
)
# Tests run side by side, where a library's own threads would only spin against each other.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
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


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """The current folder, empty. What is imported from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if name.startswith("sweeper_kept_") or str(tmp_path) in str(getattr(spec, "origin", "")):
            del sys.modules[name]
