import shutil

import pytest

from tests.browser import started


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not installed")
    with started(program, tmp_path_factory.mktemp("chromium")) as browser:
        yield browser
