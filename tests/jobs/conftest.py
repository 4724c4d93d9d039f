import pytest


@pytest.fixture(autouse=True)
def hub(hub):
    return hub
