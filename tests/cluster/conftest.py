import tempfile
from pathlib import Path

import pytest

from tests.cluster.containers import private_network
from tests.cluster.stack import Stack
from tests.cluster.users import Gate, Laptop


@pytest.fixture(scope="package")
def stack(tmp_path_factory):
    with private_network():
        stack = Stack(tmp_path_factory.mktemp("stack"))
        try:
            stack.up()
            yield stack
        finally:
            stack.down()


@pytest.fixture
def laptop(stack):
    return Laptop(Path(tempfile.mkdtemp(prefix="laptop-", dir=stack.folder)), stack.token)


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()  # or one failed test would keep the workers from all the rest
