import shutil

import pytest

from tests.housekeeping.support import disconnect, spec_of
from tests.support import run_without_ray


@pytest.fixture(scope="session")
def restore(tmp_path_factory):
    """Puts the workspace back as it was. It stays in one place, since MLflow knows its path."""
    folder = tmp_path_factory.mktemp("housekeeping")
    home, kept = folder / "home", folder / "kept"
    run_without_ray(spec_of(), home, mirrored=True)
    shutil.copytree(home, kept)

    def restored(source=kept):
        disconnect()
        shutil.rmtree(home, ignore_errors=True)
        return shutil.copytree(source, home)

    return restored


@pytest.fixture
def home(restore):
    """Holds `tiny`: three configs and a confirmation, all with their weights."""
    return restore()


@pytest.fixture
def command(home, capsys):
    """Runs `sweeper` on that workspace, and gives its exit status and all that it printed."""
    from sweeper.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([arguments[0], "--home", str(home), *map(str, arguments[1:])])
        return ending.value.code, "".join(capsys.readouterr())

    return run
