import socket

import pytest

from tests.release.engine import HashingEngine
from tests.release.scenes import HOSTNAME


@pytest.fixture
def engine():
    with HashingEngine() as server:
        yield server


@pytest.fixture
def same_machine(monkeypatch):
    """A batch names its own deployment after the machine and the output."""
    monkeypatch.setattr(socket, "gethostname", lambda: HOSTNAME)
