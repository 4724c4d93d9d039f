"""A real embedding model on a host, which installs what it needs to write Parquet."""

import io
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.rig.aws.cloudformation import Refusal
from tests.rig.jobs import Topic
from tests.rig.parts import EMBEDDER
from tests.rig.serving import until

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(embedder_hub):
    return embedder_hub


def test_an_embedding_job_outlasts_the_host_that_was_writing_its_output(
    cli, cloud, hosts, hub, parts, monkeypatch
):
    hub.wheels, topic, s3 = parts.wheels, Topic(cloud), cloud.aws.s3
    monkeypatch.setenv("INFER_CLI_PACKAGE_INDEX", f"{hub.url}/simple")
    s3.create_bucket(Bucket="data")
    given = pa.table({"id": pa.array(range(70), pa.int8()), "text": [f"a {n}" for n in range(70)]})
    pq.write_table(given, "in.parquet")
    writers = []

    def lose_the_first_writer(action, path):
        if (action, path) == ("s3:PutObject", "/data/out.parquet"):
            writers.append(hosts.only()[0])
            if len(writers) == 1:
                hosts.only()[1].cut_power()
                raise Refusal("RequestTimeout", "The host has gone")

    embed = ("--embed", "{{ text }}", "--model", EMBEDDER, "--detach", "--notify", topic.arn)
    cli("batch", "in.parquet", "-o", "s3://data/out.parquet", *embed, "--yes")
    cloud.before_call = lose_the_first_writer
    hosts.terminate(until(lambda: writers, 300)[0])
    until(lambda: len(writers) == 2 and not cloud.running(), 600)
    cloud.tick(time.time())
    assert [(told["status"], told["failed"]) for told in topic.told()] == [("done", 0)]
    data = s3.get_object(Bucket="data", Key="out.parquet")["Body"].read()
    table = pq.read_table(io.BytesIO(data))
    assert table.select(["id", "text"]) == given
    assert {len(vector) for vector in table["embedding"].to_pylist()} == {384}
