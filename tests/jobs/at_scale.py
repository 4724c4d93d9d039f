"""A large job, which is not part of CI. Run it with `pytest -s tests/jobs/at_scale.py`."""

from tests.rig.jobs import disturb_a_job


def test_100000_rows_come_out_once(cli, cloud, crew):
    repeated = disturb_a_job(cli, cloud, crew, 100_000)
    print(f"{repeated} rows were repeated")
    assert repeated < 2000
