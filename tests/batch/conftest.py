import pytest

from infer_cli.batch.send import runner
from tests.rig.batches import Bench


@pytest.fixture
def batch(cli, llm, monkeypatch):
    monkeypatch.setattr(runner, "PAUSES", (0, 0))
    monkeypatch.setattr(runner, "OUTAGE_CHECK_SECONDS", 0.01)
    return Bench(cli, llm)
