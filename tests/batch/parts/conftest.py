import pytest

from tests.rig.batches import Bench
from tests.rig.reader import Reader


@pytest.fixture
def reader():
    with Reader() as server:
        yield server


@pytest.fixture
def batch(cli, reader):
    return Bench(cli, reader)
