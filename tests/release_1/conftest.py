import shutil
from pathlib import Path

import pytest


@pytest.fixture
def home(tmp_path):
    """Holds the sweep `stored`: three complete trials, and one cut off after an epoch."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path, filter="data")
    return tmp_path
