import pytest

from tests.rig.engines import serving
from tests.rig.proxy import KEY
from tests.rig.served import User


@pytest.fixture(scope="class")
def served(request, parts, tmp_path_factory):
    """The class's `model`, on the engine that `on` gives it."""
    folder = tmp_path_factory.mktemp("engine")
    with serving(parts, request.param, request.cls.model(parts), folder) as running:
        yield running


@pytest.fixture
def user(cli, served, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return User(cli, served)
