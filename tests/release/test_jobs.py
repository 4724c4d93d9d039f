"""Job folders as a release's commands, worker and guard wrote them."""

import json
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from tests.release.engine import HashingEngine
from tests.release.scenes import BUCKET, boot, create_stack
from tests.release.stored import (
    cases,
    contents,
    each_case,
    each_release,
    files,
    same_fields,
    unpack,
)
from tests.rig.hub import Hub
from tests.rig.serving import until

pytestmark = pytest.mark.slow


def restore(cloud, release, name):
    """Put a job's folder in the bucket, and the release's output for it in `released`."""
    unpack(release, "jobs", "inputs")
    unpack(release, "jobs", f"{name}/results", to="released")
    cloud.aws.s3.create_bucket(Bucket=BUCKET)
    for key, data in files(release, "jobs", f"{name}/bucket").items():
        body = data.replace(b"@FOLDER@", bytes(Path.cwd()))
        cloud.aws.s3.put_object(Bucket=BUCKET, Key=key, Body=body)


# The release passed this reply as good. Its row now has the error in place of the vector.
CORRECTED = {
    "embeddings": (
        b",cut_short: the reply has 1 embeddings for 2 texts",
        b'"[0.72265625,0.890625,0.9453125]",',
    )
}
# A blank row now fails, HTML is read better, and --schema has the temperature 0.
ASKED_ANEW = ("xlsx", "mbox", "schema", "parquet", "later-options")
# These have a setting that the releases ignored. Their answers can still be collected.
REFUSED = {"openai": "cannot call them", "bedrock": "cannot be applied here"}


def as_then(case):
    """Give a job's command, with the host that was then its model's default."""
    moved = {"r1-distill-8b", "qwen3-8b"} & {*case["words"]}
    chosen = {"--host", "--engine", "--instance-type"} & {*case["words"]}
    return [*case["words"], "--host", "graviton"] if moved and not chosen else case["words"]


def keys(cloud):
    return [item["Key"] for item in cloud.aws.s3.list_objects_v2(Bucket=BUCKET).get("Contents", ())]


@each_release
def test_finished_jobs_are_listed_found_collected_and_deleted(cli, cloud, subtests, release):
    """A job's default name is a hash of its rows. If it changed, the job would run again."""
    finished = {n: c for n, c in cases(release, "jobs").items() if c["job"]["state"] == "done"}
    finished.pop("delivered", None)  # it has a test of its own
    assert finished
    for name, case in finished.items():
        with subtests.test(name):
            restore(cloud, release, name)
            job, output = case["job"]["name"], case["output"]
            listed = {found["name"]: found for found in cli("jobs", "--json").json}
            assert same_fields(listed[job], case["job"]) == case["job"]
            if name in ASKED_ANEW:  # with no hub, the new job gets no further than its checks
                told = cli(*as_then(case), code=2).err
                assert f"Up to {case['job']['rows']} answered rows will be sent again" in told
                assert f"results {job}" in told
            elif name in REFUSED:
                assert REFUSED[name] in cli(*as_then(case), code=2).err
            else:
                again = cli(*as_then(case), "--json").json
                assert (again["name"], again["submitted"]) == (job, False)
            corrected = CORRECTED.get(name)
            code = 3 if case["failures"] or corrected else 0
            cli("results", job, "-o", f"{name}-{output}", code=code)
            if corrected:
                before, after = (file := Path(f"{name}-{output}")).read_bytes().split(corrected[0])
                file.write_bytes(before + corrected[1] + after)
            assert contents(f"{name}-{output}") == contents(f"released/{output}")
            cli("cancel", job, "--delete", "--yes")
    assert keys(cloud) == []
    assert cloud.formation.stacks == []


@each_case("jobs", "delivered")
def test_an_output_that_hosts_wrote_is_known_as_the_jobs(cli, cloud, release, name, case):
    restore(cloud, release, name)
    job, place = case["job"]["name"], {"Bucket": "results", "Key": "out.parquet"}
    written = files(release, "jobs", f"{name}/s3")["out.parquet"]
    cloud.aws.s3.create_bucket(Bucket="results")
    cloud.aws.s3.put_object(**place, Body=written, Metadata=case["metadata"])
    (listed,) = cli("jobs", "--json").json
    assert same_fields(listed, case["job"]) == case["job"]
    assert cli(*as_then(case), "--json").json["submitted"] is False
    assert cli("results", job, "--json").json["output"] == "s3://results/out.parquet"
    cli("cancel", job, "--delete", "--yes")
    assert cloud.aws.s3.get_object(**place)["Body"].read() == written


@each_case("jobs", "unfinished")
def test_todays_worker_finishes_only_what_is_left(
    cli,
    cloud,
    crew,
    engine,
    monkeypatch,
    release,
    name,
    case,
):
    """A trial answered its first rows, its worker was killed, and its guard then stopped it."""
    restore(cloud, release, name)
    job = case["job"]["name"]
    (listed,) = cli("jobs", "--json").json
    reworded = case["job"] | {"detail": "The guard removed its fleet: it was idle."}
    assert same_fields(listed, reworded) == reworded
    cli("results", job, "--partial", code=3)
    assert contents("out.csv") == files(release, "jobs", f"{name}/partial")["out.csv"].decode()

    place = {"Bucket": BUCKET, "Key": f"jobs/{job}/job.json"}
    stored = json.load(cloud.aws.s3.get_object(**place)["Body"])
    stored["options"]["an_option_that_has_gone"] = True
    cloud.aws.s3.put_object(**place, Body=json.dumps(stored))
    with Hub({"m-Q4_0.gguf": b"GGUF"}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        cli("resume", job, "--yes")
    until(lambda: len(cloud.running()) == case["status"]["hosts_wanted"])
    assert same_fields(cli("status", "--json").json, case["status"]) == case["status"] | {
        "state": "starting"
    }
    assert {"Key": "team", "Value": "data"} in cloud.formation.stacks[-1].tags
    code = cloud.aws.s3.get_object(Bucket=BUCKET, Key=f"jobs/{job}/worker.zip")["Body"].read()
    assert zipfile.is_zipfile(BytesIO(code)), "hosts would fetch the release's worker"

    monkeypatch.setenv("LEASE_SECONDS", "3")  # for the dead worker's claims to lapse
    crew.port = engine.server_port
    assert crew.worker(job).wait(300) == 0
    assert sorted(engine.requests, key=str) == sorted(case["left"], key=str)
    cli("results", job)
    assert contents("out.csv") == contents("released/out.csv")
    assert cloud.everything() == []


@each_case("jobs", "unfinished")
def test_a_running_job_is_found_scaled_and_cancelled(cli, cloud, release, name, case):
    restore(cloud, release, name)
    job, fleet = case["job"]["name"], case["job"]["deployment"]
    stack = create_stack(cloud, files(release, "jobs", f"{name}/fleet"))
    with boot(cloud, stack, HashingEngine):
        (listed,) = cli("ls", "--json").json
        assert same_fields(listed, case["status"]) == case["status"]
        again = cli(*as_then(case), "--json").json
        assert (again["name"], again["submitted"]) == (job, False)
        assert (again["state"], again["hosts"]) == ("running", 2)
        assert cli("scale", fleet, 3, "--yes", "--json").json["hosts_wanted"] == 3
        assert len(cloud.running()) == 3
        cli("cancel", job, "--delete", "--yes")
    assert cloud.formation.stacks == [stack]
    assert cloud.everything() == []
    assert keys(cloud) == []
