"""A detached job takes the same files of a folder as an attached batch does."""

import pyarrow.parquet as pq
import pytest

from tests.rig.jobs import SUBMIT
from tests.rig.samples.inputs import A, B

pytestmark = pytest.mark.slow


def test_a_job_reads_every_part_and_no_table_with_a_log(cli, cloud, crew):
    files = {"README.md": b"c", "_SUCCESS": b"", "day=1/a.parquet": A, "day=2/000000_0": B}
    cloud.aws.s3.create_bucket(Bucket="parts")
    for name, data in files.items():
        cloud.aws.s3.put_object(Bucket="parts", Key=f"in/{name}", Body=data)
    words = ("batch", "s3://parts/in/", "--prompt", "{{ text }}", *SUBMIT[4:], "--job-name")
    cli(*words, "j")
    assert crew.worker().wait(120) == 0
    cli("results", "j", "-o", "out.parquet")
    written = pq.read_table("out.parquet").to_pydict()
    assert (written["day"], written["answer"]) == ([1, 2], ["a", "b"])
    cloud.aws.s3.put_object(Bucket="parts", Key="in/.hoodie/hoodie.properties", Body=b"")
    assert "a Hudi table" in cli(*words, "k", code=2).err
