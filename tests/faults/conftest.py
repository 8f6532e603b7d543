import uuid

import pytest

from tests.faults.proxy import Proxy
from tests.faults.rig import Rig, free_port


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.clean_up()


@pytest.fixture(scope="session")
def server_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="session")
def server_port(server_folder):
    """A real MLflow server, which the tests of the group `proxy` share."""
    rig, port = Rig(server_folder), free_port()
    try:
        rig.serve_mlflow(port)
        yield port
    finally:
        rig.clean_up()


@pytest.fixture
def proxy(server_port):
    with Proxy(server_port) as proxy:
        yield proxy
        proxy.shutdown()


@pytest.fixture
def name():
    return f"sweep-{uuid.uuid4().hex[:8]}"
