"""A release's own templates on the emulator, managed by today's commands. No host boots."""

import shlex
import time
from pathlib import Path

import pytest

from infer_cli.aws import group
from tests.release.engine import HashingEngine
from tests.release.scenes import boot, change_record, create_stack, lasting_resources
from tests.release.stored import (
    RELEASES,
    cases,
    each_case,
    each_release,
    files,
    same_fields,
    unpack,
)
from tests.rig.host.hosts import CALLER
from tests.rig.hub import Hub
from tests.rig.serving import until

pytestmark = pytest.mark.slow
HOUR = 3600
BATCH = ("batch", "in.csv", "--prompt", "{{ text }}", "--json")


def prompts(engine):
    return sorted(body["messages"][-1]["content"] for _, body in engine.requests)


@pytest.fixture
def running(cloud, release, name):
    """The stand-in engine of the stack that the case is named after."""
    Path("in.csv").write_text("text\na\nb\n")
    stack = create_stack(cloud, files(release, "stacks", name))
    with boot(cloud, stack, HashingEngine) as engine:
        yield engine


@each_case("stacks", "single")
def test_a_single_host_is_listed_used_and_removed(cli, cloud, running, release, name, case):
    released = case["status"]
    (listed,) = cli("ls", "--json").json
    for shown in (listed, cli("status", "--json").json, cli(*case["words"], "--json").json):
        assert same_fields(shown, released) == released
    variables = cli("env", "--json").json
    assert variables["OPENAI_BASE_URL"] == f"{running.url}/v1"
    assert variables["OPENAI_API_KEY"] == running.key
    assert Path("tls.crt").read_text() in Path(variables["SSL_CERT_FILE"]).read_text()
    admitted = cli("allow", released["name"], "192.0.2.0/24", "--json").json["allow"]
    assert sorted(admitted) == ["192.0.2.0/24", f"{CALLER}/32"]

    assert cli(*BATCH, "-o", "1.csv", "--name", released["name"]).json["succeeded"] == 2
    assert cli(*BATCH, "-o", "2.csv", "--model", released["model"]).json["succeeded"] == 2
    assert prompts(running) == ["a", "a", "b", "b"]
    assert running.keys == {f"Bearer {running.key}"}
    assert [stack.status for stack in cloud.formation.stacks] == ["CREATE_COMPLETE"]

    assert "does not record who started it" in cli("down", code=1).err
    down = cli("down", released["name"], "--json").json
    assert (down["removed"], down["left"]) == ([released["name"]], [])
    assert cloud.everything() == []


@pytest.mark.parametrize(("release", "name"), [(RELEASES[0], "single")], ids=["0.1.0"])
def test_the_first_release_refuses_what_its_guard_would_misread(cli, cloud, running):
    for command in ("stop", "start", "rotate-key"):
        refusal = cli(command, "--yes", code=1).err
        assert "deployed by an earlier infer-cli" in refusal and "infer-cli down" in refusal
    assert cli("status", "--json").json["state"] == "ready"


@each_case("stacks", "service", "fleet")
def test_a_service_is_stopped_started_and_removed(
    cli, cloud, running, monkeypatch, release, name, case
):
    monkeypatch.setattr(group, "_HOSTS_LOOK_SECONDS", 0)
    released = case["status"]
    before = cli("status", "--json").json
    assert same_fields(before, released) == released
    cli("stop", released["name"], "--yes")
    cloud.tick(time.time() + 60)
    assert (cli("status", "--json").json["state"], cloud.running()) == ("paused", [])
    cli("start", released["name"], "--yes", "--no-wait")
    after = cli("status", "--json").json
    for shown in (before, after):
        shown["purchases"] = sorted(host["purchase"] for host in shown["hosts"])
    for field in ("purchases", "hosts_wanted", "budget_usd", "idle_seconds"):
        assert after[field] == before[field]
    assert cli("down", released["name"], "--yes", "--json").json["left"] == []
    assert cloud.everything() == []


@each_case("stacks", "service")
def test_a_new_deployment_comes_and_goes_beside_the_releases(
    cli, cloud, running, monkeypatch, release, name, case
):
    """Its staging stack must stay, since a replacement host needs its assets."""
    before = set(cloud.everything())
    assert "infer-cli-staging" in before
    assert cli(*case["words"], "--json").json["state"] == "ready"
    with Hub({"m-Q4_0.gguf": b"GGUF"}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        cli("up", "--name", "new", "--yes", "--no-wait")
    cli("down", "new")
    assert set(cloud.everything()) == before


@each_case("stacks", "moved")
def test_a_deployment_that_moved_is_found_in_its_fallback_region(cli, cloud, release, name, case):
    stack = create_stack(cloud, files(release, "stacks", name), case["region"])
    unpack(release, "stacks", "moved-note")
    (note,) = Path("home/moved").rglob("*.json")
    note.write_text(note.read_text().replace("@STACK@", stack.id))
    until(cloud.running)
    (listed,) = cli("ls", "--json").json
    assert (listed["name"], listed["where"]) == (case["name"], case["region"])
    cli("down", case["name"])
    assert cloud.everything() == []


@each_case("stacks", "single")
def test_the_releases_guard_obeys_todays_extend(cli, cloud, running, release, name, case):
    began = time.time()
    extended = cli("extend", case["status"]["name"], "--by", "2h", "--budget", "40", "--json").json
    assert (round(extended["seconds_left"] / HOUR), extended["budget_usd"]) == (10, 40)
    cloud.tick(began + 9 * HOUR)
    status = cli("status", "--json").json
    assert status["state"] == "ready"
    assert status["usd_so_far"] == pytest.approx(9 * status["usd_per_hour"], rel=0.02)
    cloud.tick(began + 10.1 * HOUR)
    until(lambda: not cloud.formation.live())
    assert cloud.billing() == []
    assert cli("down", case["status"]["name"], "--json").json["left"] == []
    assert cloud.everything() == []


@each_case("stacks", "single")
def test_up_attaches_when_given_the_same_options(cli, cloud, running, release, name, case):
    """The record holds a hash of each option. If one changed, `up` would start a second host."""
    deployment, model = case["status"]["name"], case["status"]["model"]
    for line, fingerprints in cases(release, "stacks")["fingerprints"].items():
        up = ("up", "--model", model, "--name", deployment, *shlex.split(line), "--no-wait")
        change_record(cloud, deployment, fingerprints=fingerprints)
        assert cli(*up, "--json").json["state"] == "ready", line
    change_record(cloud, deployment, fingerprints={})
    assert "already running" in cli(*up, code=2).err
    assert len(cloud.formation.stacks) == 1


@each_case("stacks", "batch")
def test_a_batch_finds_the_host_and_journal_of_its_earlier_run(
    cli, cloud, running, same_machine, release, name, case
):
    """Its output is in S3, so the names of both come from the output's address."""
    unpack(release, "stacks", "trial")
    trial, place = Path("out.csv").read_bytes(), {"Bucket": "results", "Key": "out.csv"}
    cloud.aws.s3.create_bucket(Bucket="results")
    cloud.aws.s3.put_object(**place, Body=trial, Metadata=case["trial_metadata"])
    assert cli(*case["words"], "--json").json["succeeded"] == 2
    assert prompts(running) == ["Sum up: b"]
    assert cloud.aws.s3.get_object(**place)["Body"].read().startswith(trial)
    assert [stack.status for stack in cloud.formation.stacks] == ["DELETE_COMPLETE"]
    assert cloud.billing() == []


@each_case("stacks", "construct")
def test_the_construct_is_used_and_stopped_and_its_stack_stays(
    cli, cloud, running, release, name, case
):
    (listed,) = cli("ls", "--json").json
    assert same_fields(listed, case["status"]) == case["status"]
    assert cli(*BATCH, "-o", "out.csv", "--name", listed["name"]).json["succeeded"] == 2
    cli("down", listed["name"], "--yes")
    assert cloud.running() == []
    assert [stack.status for stack in cloud.formation.stacks] == ["CREATE_COMPLETE"]


@each_release
def test_an_update_keeps_the_address_the_secrets_and_the_group(release):
    """CloudFormation replaces a resource whose logical id changes."""
    released = cases(release, "stacks")["lasting"]
    today = lasting_resources()
    assert released["GravitonLlamaStack"] and released["Mine"]
    for stack, resources in released.items():
        assert {name: today[stack].get(name) for name in resources} == resources, stack
