import os
import subprocess
import sys
import time
import zipfile
from io import BytesIO
from itertools import pairwise
from pathlib import Path

import pytest

from infer_cli.jobs.bundle import bundle
from tests.rig.command import PROGRAM, ROOT, Running
from tests.rig.deployments import expire
from tests.rig.jobs import BUCKET, SCHEMA, SUBMIT, read, write
from tests.rig.manual import blocks
from tests.rig.serving import until

pytestmark = pytest.mark.slow


def test_results_are_those_of_an_attached_run_and_outlive_the_fleet(cli, cloud, crew):
    Path("in.csv").write_text('id,text\n007,"{""n"": 1}"\n=2,not JSON\n3,"{""n"": 3}"\n', "utf-16")
    asked = ("--schema", SCHEMA, "--job-name", "j")
    submitted = cli(*SUBMIT, *asked, "-o", "out.csv", "--json").json
    assert (submitted["state"], submitted["rows"], submitted["submitted"]) == ("starting", 3, True)
    assert "--wait" in cli("results", "j", code=1).err
    assert cli("results", "j", "--partial", "--json", code=3).json["failures"] == {"not_run": 3}
    assert crew.worker().wait(120) == 0

    (host,) = until(cloud.running)
    finished = [{"Key": "infer-cli:ready", "Value": "finished"}]
    cloud.aws.ec2.create_tags(Resources=[host["InstanceId"]], Tags=finished)
    expire(cloud, 1)
    assert cloud.billing() == []
    (job,) = cli("jobs", "--json").json
    assert (job["state"], job["rows_done"], job["usd_so_far"]) == (
        "done",
        3,
        pytest.approx(0.65, abs=0.02),
    )
    cli("results", "j", code=3)
    assert "without --detach" in cli("results", "j", "-o", "out.jsonl", code=1).err
    cli(*SUBMIT[:-2], "--schema", SCHEMA, "-o", "out.jsonl", code=3)
    for name in ("out.csv", "out.jsonl"):
        direct = ("--endpoint", f"http://127.0.0.1:{crew.port}/v1", "--model", "m")
        cli(*SUBMIT[:4], "--schema", SCHEMA, *direct, "-o", f"attached-{name}", code=3)
        assert Path(name).read_bytes() == Path(f"attached-{name}").read_bytes()
    assert cloud.everything() == []
    assert "submitted before" in cli(*SUBMIT, *asked).err
    assert len(cloud.formation.stacks) == 1
    cli("cancel", "j", "--delete")
    assert "Contents" not in cloud.aws.s3.list_objects_v2(Bucket=BUCKET)


def test_a_name_submitted_twice_at_once_is_one_job(cli, cloud, crew):
    write("abc")
    machines = [["env", f"INFER_CLI_HOME={home}", PROGRAM] for home in "ab"]
    runs = [Running(*SUBMIT, "--job-name", "j", "--json", program=each) for each in machines]
    assert sorted(run.ends().json["submitted"] for run in runs) == [False, True]
    assert len(cloud.formation.stacks) == 1
    keys = [
        item["Key"]
        for item in cloud.aws.s3.list_objects_v2(Bucket=BUCKET, Prefix="jobs/j/rows")["Contents"]
    ]
    assert len({key.split("/")[3] for key in keys}) == 1
    write("abd")
    assert "other rows" in cli(*SUBMIT, "--job-name", "j", code=2).err
    write("abc")
    other = [
        word if before != "--model" else "r1-distill-7b" for before, word in pairwise(("", *SUBMIT))
    ]
    assert "other weights" in cli(*other, "--job-name", "j", code=2).err


def test_a_job_stopped_by_its_budget_or_cancelled_resumes_on_a_new_fleet(cli, cloud, crew):
    write(texts := [f"row {n}" for n in range(200)])
    cli(*SUBMIT, "--job-name", "j", "--budget", 1)
    crew.start_engine(seconds=0.2)
    worker = crew.worker()
    until(lambda: cli("jobs", "--json").json[0]["rows_done"])
    worker.send_signal(10)
    assert worker.wait(60) == 0

    (host,) = until(cloud.running)
    marks = {"infer-cli:ready": "true", "infer-cli:active": str(int(time.time()) + 10**5)}
    cloud.aws.ec2.create_tags(
        Resources=[host["InstanceId"]], Tags=[{"Key": k, "Value": v} for k, v in marks.items()]
    )
    cloud.tick(time.time() + 3600)
    assert cloud.running()
    expire(cloud, 1.55)
    (job,) = cli("jobs", "j", "--json").json
    assert (job["state"], job["detail"]) == (
        "stopped",
        "The guard removed its fleet: its budget was spent.",
    )
    assert 0 < job["rows_done"] < 200
    assert "infer-cli resume j" in cli("results", "j", "-o", "out.csv", "--wait", code=1).err

    assert "Add --yes" in cli("resume", "j", code=2).err
    assert "other weights" in cli("resume", "j", "--quant", "Q8_0", "--yes", code=2).err
    cli(*SUBMIT, "--job-name", "j", "--budget", 4)
    until(cloud.running)
    for again in ((*SUBMIT, "--job-name", "j"), ("resume", "j")):
        assert "looser limits than --budget 2" in cli(*again, "--budget", 2, code=2).err
    cancelled = cli("cancel", "j", "--json")
    assert (cancelled.json["state"], cloud.everything()) == ("cancelled", [])
    assert "infer-cli cancel j --delete" in cancelled.err
    assert "submitted before" in cli(*SUBMIT, "--job-name", "j").err
    cli("resume", "j", "--hosts", 3, "--budget", 9, "--yes")
    until(lambda: len(cloud.running()) == 3)
    crew.worker()
    cli("results", "j", "-o", "out.csv", "--wait")
    assert ([row["answer"] for row in read()], crew.requests) == (texts, 200)


def test_rows_from_a_trial_are_not_paid_for_again(cli, cloud, crew):
    write("abc")
    job = cli(*SUBMIT, "--limit", 2, "--json").json["name"]
    assert crew.worker(job).wait(60) == 0
    cli("results", job, "-o", "out.csv")
    whole = cli(*SUBMIT, "-o", "out.csv", "--json").json["name"]
    assert crew.worker(whole).wait(60) == 0
    cli("results", whole)
    assert ([row["answer"] for row in read()], crew.requests) == (list("abc"), 3)


def test_the_manuals_nightly_recipe(cli, cloud, crew, lake):
    (recipe,) = blocks(ROOT / "docs/nightly.md", "sh")
    lake.day(1, "ab")
    Running(program=["sh", "-c", recipe]).ends()
    (job,) = cli("jobs", "--json").json
    assert crew.worker(job["name"]).wait(60) == 0
    Running(program=["sh", "-c", recipe]).ends()
    assert lake.answers() == ["Sum up: a", "Sum up: b"]
    assert (len(cloud.formation.stacks), crew.requests) == (1, 2)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([*SUBMIT, "--local"], "Give --model, and no --local"),
        ([*SUBMIT, "--keep"], "--keep cannot go with --detach"),
        ([*SUBMIT, "--job-name", "../a"], "--job-name is not well formed"),
        ([*SUBMIT[:-1]], "Add --yes"),
        ([*SUBMIT[:-2], "-o", "out.csv", "--job-name", "a"], "goes with --detach"),
        (["results", "absent", "-o", "out.csv"], "no job named absent"),
        (["cancel", "a/b"], "no job named a/b"),
    ],
)
def test_mistakes_upload_and_start_nothing(cli, cloud, words, told):
    assert told in cli(*words, code=2).err
    assert (cloud.formation.stacks, cloud.aws.s3.list_buckets()["Buckets"]) == ([], [])


def test_the_bundle_needs_nothing_but_python():
    zipfile.ZipFile(BytesIO(bundle())).extractall("worker")
    program = (
        "from infer_cli.jobs.on_host import *; account = Account('us-east-1', None);"
        "[account.endpoint_of(name) for name in ('s3', 'sqs')];"
        "assert Client(Endpoint('http://127.0.0.1:9/v1', '', 'm')).problem()"
    )
    bare = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    assert (
        subprocess.run([sys.executable, "-S", "-c", program], cwd="worker", env=bare).returncode
        == 0
    )
