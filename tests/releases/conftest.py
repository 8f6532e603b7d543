import shutil

import pytest

from tests.releases.stored import HERE, unpacked


@pytest.fixture
def home(tmp_path):
    """Holds the sweep `stored` of format 1: three complete trials, and one cut off."""
    return unpacked(1, "interrupted", tmp_path)


@pytest.fixture
def users_folder(own_folder):
    """The current folder, with the code and the images that the stored sweeps name."""
    for file in (HERE / "stored_code.py", *HERE.glob("*.npz")):
        shutil.copy(file, own_folder)
    return own_folder
