"""Jobs whose hosts write the output, and whose guard tells a topic."""

import io
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.exceptions import ClientError

from infer_cli.jobs.bundle import bundle
from infer_cli.runtime.guard import notification
from infer_cli.runtime.limits import BUDGET, JOB_DONE, GuardState
from tests.rig.aws.cloudformation import Refusal
from tests.rig.deployments import expire
from tests.rig.jobs import SCHEMA, SUBMIT, Topic, read, write
from tests.rig.lake import IN, OUT
from tests.rig.serving import until

pytestmark = pytest.mark.slow


@pytest.fixture
def s3(cloud):
    cloud.aws.s3.create_bucket(Bucket="data")
    cloud.aws.s3.put_bucket_versioning(Bucket="data", VersioningConfiguration={"Status": "Enabled"})
    return cloud.aws.s3


def versions(s3):
    listed = s3.list_object_versions(Bucket="data").get("Versions", ())
    return [found["Key"] for found in listed if ".journal/" not in found["Key"]]


def test_the_bundle_has_all_of_ours_that_writes_an_output():
    Path("worker.zip").write_bytes(bundle("s3://data/out/"))
    program = (
        "import sys, infer_cli.jobs.delivery; "
        "ours = (m for name, m in sys.modules.items() if name.startswith('infer_cli')); "
        "sys.exit(not all('worker.zip' in m.__file__ for m in ours))"
    )
    variables = os.environ | {"PYTHONPATH": "worker.zip"}
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)


def test_the_output_is_written_once_although_its_writers_are_killed(cli, cloud, crew, s3):
    given = pa.table({"id": pa.array([1, None], pa.uint8()), "text": ['{"n": 1}', "no"]})
    pq.write_table(given, "in.parquet")
    topic, job = Topic(cloud), ("--job-name", "j", "-o", "s3://data/out.parquet")
    cli("batch", "in.parquet", *SUBMIT[2:], *job, "--schema", SCHEMA, "--notify", topic.arn)

    # The first dies before its upload, the second after it, and the third just before it ends.
    for fatal in ("/data/out.parquet", "/work/collected", "/work/output"):
        worker, killed = crew.worker(LEASE_SECONDS="4"), threading.Event()

        def kill(action, path, fatal=fatal, worker=worker, killed=killed):
            if action == "s3:PutObject" and path.endswith(fatal):
                worker.kill()
                killed.set()
                raise Refusal("RequestTimeout", "The host has gone")

        cloud.before_call = kill
        assert killed.wait(120)
        detail = None if fatal == "/work/output" else "Writing its output."
        assert cli("jobs", "j", "--json").json[0]["detail"] == detail
    cloud.before_call = lambda *_: None
    assert crew.worker(LEASE_SECONDS="4").wait(120) == 0

    (found,) = cli("jobs", "--json").json
    assert (found["state"], found["rows_failed"], crew.requests) == ("done", 1, 2)
    data = s3.get_object(Bucket="data", Key="out.parquet")["Body"].read()
    table = pq.read_table(io.BytesIO(data))
    assert (table.select(["id", "text"]), table["n"].to_pylist()) == (given, [1, None])

    host = cloud.client("s3", cloud.key_for(cloud.formation.stacks[0].values["HostRole"]))
    with pytest.raises(ClientError):
        host.put_object(Bucket="data", Key="out.parquet2", Body=b"")
    cloud.denied.clear()

    expire(cloud, 30)  # no host lives to say that the job is done
    (told,) = topic.told()
    assert (told["status"], told["output"], told["failed"]) == ("done", job[-1], 1)
    cli("results", "j", code=3)
    assert versions(s3).count("out.parquet") == 1
    made = json.load(s3.get_object(Bucket="data", Key="out.parquet.manifest.json")["Body"])
    assert [run["sent"] for run in made["runs"].values()] == [2]


def test_the_next_job_replaces_a_folder_and_nobody_elses_object(cli, cloud, crew, s3):
    for name, texts in (("monday", "ab"), ("tuesday", "c")):
        write(texts)
        cli(*SUBMIT, "--job-name", name, "-o", "s3://data/out/")
        assert crew.worker(name).wait(120) == 0
    data = s3.get_object(Bucket="data", Key="out/part-0.parquet")["Body"].read()
    assert pq.read_table(io.BytesIO(data))["answer"].to_pylist() == ["c"]

    cli(*SUBMIT, "--job-name", "late", "-o", "s3://data/late.csv")
    s3.put_object(Bucket="data", Key="late.csv", Body=b"theirs")
    assert crew.worker("late", LEASE_SECONDS="2").wait(120) == 0
    (found,) = cli("jobs", "late", "--json").json
    assert (found["state"], "did not write it" in found["detail"]) == ("stopped", True)
    assert s3.get_object(Bucket="data", Key="late.csv")["Body"].read() == b"theirs"
    s3.delete_object(Bucket="data", Key="late.csv")
    assert cli("results", "late", "--json").json["state"] == "done"
    assert cli("jobs", "late", "--json").json[0]["state"] == "done"


@pytest.mark.parametrize("output", ["out.csv", "s3://data/out.csv"])
def test_a_narrower_job_leaves_the_other_rows(cli, crew, s3, output):
    def finish(name, *more):
        cli(*SUBMIT, "--job-name", name, "-o", output, *more)
        assert crew.worker(name).wait(120) == 0
        cli("results", name)
        if output != "out.csv":
            s3.download_file("data", "out.csv", "out.csv")
        return [row["answer"] for row in read()]

    write("abc")
    assert finish("whole") == list("abc")
    write("Abc")
    other = ("--limit", 1, "--system", "s", "--job-name", "other", "-o", output)
    assert "another --output" in cli(*SUBMIT, *other, code=2).err
    assert finish("trial", "--limit", 1) == list("Abc")
    assert (crew.requests, len(cli("jobs", "--json").json)) == (4, 2)


def test_nightly_jobs_send_only_what_is_new_and_start_no_host_for_nothing(cli, cloud, crew, lake):
    def night(*more, source=IN, detach=True, code=0):
        lake.new_machine()
        words = ("batch", source, "-o", OUT, *SUBMIT[2:-2], *["--detach"] * detach, "--yes")
        return cli(*words, "--json", *more, code=code)

    def finish(job):
        assert crew.worker(job["name"]).wait(120) == 0
        return job["name"]

    lake.day(1, ["a", "secret"])
    lake.day(2, "b")
    first = night().json
    assert night().json["submitted"] is False
    lake.day(3, "c")
    for detach in (True, False):
        told = night(source=f"{IN}day=3/", detach=detach, code=1).err
        assert f"The job {first['name']} is going to write {OUT}day=3/" in told
    finish(first)
    lake.day(2, "bB")
    second = night().json
    assert (second["rows"], second["manifest"]) == (3, "s3://data/out.manifest.json")
    finish(second)
    assert (lake.answers(), crew.requests) == (["a", "secret", "b", "B", "c"], 5)
    runs = lake.manifest["runs"].values()
    assert [(run["job"], run["sent"]) for run in runs] == [(first["name"], 3), (second["name"], 2)]
    assert {(run["model"]["quant"], run["model"]["engine"]) for run in runs} == {
        ("Q4_0", "llama.cpp")
    }
    assert all(run["model"]["revision"] and run["model"]["weights"] for run in runs)

    stacks = len(cloud.formation.stacks)
    lake.day(1, "a")
    for detach in (True, True, False):
        assert night(detach=detach).json["rows"] == 4
    assert (len(cloud.formation.stacks), lake.answers()) == (stacks, list("abBc"))
    assert "it has changed since" in cli("results", first["name"], code=1).err
    assert b"secret" not in lake.beside_the_output()
    assert "4 requests will be sent, for about $" in night("--dry-run", "--quant", "Q8_0").err


def test_a_stopped_job_gives_up_its_answers_and_cannot_undo_a_later_run(cli, cloud, crew, lake):
    words = ("batch", IN, "-o", OUT, *SUBMIT[2:], "--job-name")
    lake.day(1, "ax")
    cli(*words, "old")
    with lake.calls(dies_when=lambda seen: seen[-1][1].endswith("output-claim")) as calls:
        worker = crew.worker("old")
        until(lambda: any(key.endswith("output-claim") for _, key in calls))
        worker.kill()
    cli("cancel", "old")
    lake.day(1, "ab")
    assert "Took 1 answers from old" in cli(*words, "new").err
    assert crew.worker("new").wait(120) == 0
    assert "newer input" in cli("results", "old", code=2).err
    assert (lake.answers(), crew.requests) == (["a", "b"], 3)
    assert json.loads(lake["out.journal/claims"])["claims"] == {}


def test_a_fleet_that_never_gets_a_host_says_so(cli, cloud, crew):
    write("a")
    topic, cloud.capacity.left = Topic(cloud), 0
    assert "no topic" in cli(*SUBMIT, "--notify", f"{topic.arn}-2", code=2).err
    cli(*SUBMIT, "--job-name", "j", "--notify", topic.arn)
    until(lambda: cloud.groups())
    for minutes in (1, 40, 41):
        cloud.tick(time.time() + 60 * minutes)
    (told,) = topic.told()
    assert (told["job"], told["status"]) == ("j", "failed")
    assert "no host could be launched" in told["reason"]


@pytest.mark.parametrize(
    ("stopped", "delivery", "status"),
    [
        (JOB_DONE, {}, "done"),
        (JOB_DONE, {"error": "Access denied."}, "failed"),
        (BUDGET, {}, "out_of_budget"),
        (BUDGET, {"rows": 1, "failed": 0, "error": None}, "done"),
    ],
)
def test_the_status_follows_the_output(stopped, delivery, status):
    notice = {"topic": "t", "job": "j", "output": None}
    sent = notification(notice, GuardState(stopped=stopped), delivery, "us-east-1")
    assert json.loads(sent["Message"])["status"] == status
