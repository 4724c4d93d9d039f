import itertools

import pytest
from threadpoolctl import threadpool_limits

from infer_cli.batch.agree import promise
from tests.rig.agree import BagOfWords


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    """A promise may break in one run of twenty, and a test may not."""
    seeds = itertools.count(1)
    monkeypatch.setattr(promise, "randbits", lambda _: next(seeds))
    with threadpool_limits(1):
        yield


@pytest.fixture
def cheap(monkeypatch):
    return BagOfWords(monkeypatch)
