"""Real worker processes on the emulator's S3 and SQS."""

import pytest

from tests.rig.jobs import SUBMIT, disturb_a_job, read, write

pytestmark = pytest.mark.slow


def test_rows_come_out_once_through_kills_notices_and_duplicates(cli, cloud, crew):
    """at_scale.py does the same with 100,000 rows."""
    crew.start_engine(seconds=0.25)  # so that the job lasts until the last worker is disturbed
    assert disturb_a_job(cli, cloud, crew, 5000) < 500


def test_a_row_that_kills_its_engine_or_its_host_fails_alone(cli, crew, monkeypatch):
    monkeypatch.setenv("LEASE_SECONDS", "3")
    texts = [f"row {n}" for n in range(40)]
    texts[2], texts[23] = "kill engine", "kill host"
    write(texts)
    cli(*SUBMIT, "--job-name", "j")
    crew.start_engine(seconds=0.2)
    deaths = next(n for n in range(12) if crew.worker().wait(120) == 0)
    assert 2 < deaths < 8
    assert cli("results", "j", "-o", "out.csv", "--json", code=3).json["failures"] == {
        "no_reply": 2
    }
    assert [row["text"] for row in read() if row["answer"] != row["text"]] == [
        "kill engine",
        "kill host",
    ]
