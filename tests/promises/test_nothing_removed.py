"""Nothing is removed that the user did not ask to remove.

No host boots here. test_ollama_with_the_web_ui in tests/rehearsal follows chats from host to host.
"""

import gzip
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from infer_cli import BadInput, InferError, Session
from infer_cli.aws.ownership import Starter, owner
from tests.release.engine import HashingEngine
from tests.release.scenes import boot
from tests.rig.deployments import NAME
from tests.rig.jobs import BUCKET, SUBMIT, read
from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]
SSO = "assumed-role/AWSReservedSSO_Admin_0123456789abcdef"
ANA, BEN = "assumed-role/Developer/ana", "assumed-role/Developer/ben"
PROMPT = ("in.csv", "--prompt", "{{ text }}")
MODEL = ("--model", "r1-distill-70b", "--yes")
SCHEMA = '{"type": "object"}'


@pytest.fixture
def acting_as(cloud, monkeypatch, tmp_path):
    """Ana acts, except inside `with acting_as(login, machine)`."""

    def become(patch, login, machine):
        arn = f"arn:aws:sts::123456789012:{login}"
        identity = {"Arn": arn, "Account": "123456789012", "UserId": "AROA"}
        patch.setattr(cloud.account, "GetCallerIdentity", lambda _: identity, raising=False)
        patch.setenv("INFER_CLI_HOME", str(tmp_path / machine))

    @contextmanager
    def other(login=BEN, machine="bens-laptop"):
        with monkeypatch.context() as patch:
            become(patch, login, machine)
            yield

    become(monkeypatch, ANA, "home")
    return other


def live(cloud):
    return sorted(stack.name for stack in cloud.formation.live())


@pytest.mark.parametrize(
    ("started_by", "caller", "same_machine", "kind"),
    [
        ("user/ana", "user/ana", True, "you"),
        ("user/ben", "user/ana", True, "other"),
        ("user/ci1", "user/ci2", True, "other"),
        ("user/team", "user/team", False, "unknown"),
        ("root", "root", False, "unknown"),
        (BEN, ANA, True, "other"),
        (BEN, ANA, False, "unknown"),
        (f"{SSO}/ana@example.com", f"{SSO}/ana@example.com", False, "you"),
        (f"{SSO}/e1001", f"{SSO}/e1002", True, "other"),
        ("assumed-role/D/botocore-session-17", "assumed-role/D/botocore-session-18", True, "you"),
        ("assumed-role/CI/run-99", "assumed-role/CI/run-100", True, "you"),
        ("assumed-role/CI/GitHubActions", "assumed-role/CI/GitHubActions", False, "unknown"),
    ],
)
def test_whose_it_is(started_by, caller, same_machine, kind):
    me = Starter(caller, "a" if same_machine else "b")
    assert owner(Starter(started_by, "a"), me).kind == kind


def test_a_colleagues_service_goes_only_by_name(cli, cloud, up, acting_as):
    with acting_as("user/ben"):
        up("--name", "team", "--hosts", 1, "--allow", "192.0.2.1", "--ttl", "8h")
    assert "user/ben" in cli("ls").out
    for words in (["down"], ["down", "--yes"]):
        assert "team, which user/ben started, was not removed" in cli(*words, code=1).err
    up("--name", "mine", "--model", "r1-distill-8b", "--host", "graviton")
    done = cli("down", "--all", "--yes", "--json").json
    assert done["removed"] == ["mine"]
    assert done["kept"][0]["command"] == "infer-cli down team --region us-east-1"
    assert live(cloud) == ["team"]

    told = cli("up", "--name", "team", "--model", "r1-distill-8b", "--host", "graviton", code=2).err
    assert "gives up its address, key and certificate" in told
    assert "removes a deployment which user/ben started" in told
    assert cli("down", "team", "--json").json["removed"] == ["team"]
    assert cloud.everything() == []


def test_a_script_is_not_told_success_while_a_host_that_may_be_its_own_bills(
    cli, cloud, up, acting_as
):
    with acting_as("assumed-role/CI/run-1", "runner-1"):
        up("--name", "first")
    with acting_as("assumed-role/CI/run-2", "runner-2"):
        up("--name", "second", "--spot")
    with acting_as("assumed-role/CI/run-3", "runner-2"):
        done = cli("down", "--all", "--yes", "--json", code=1).json
    assert (done["removed"], [left["id"] for left in done["left"]]) == (["second"], ["first"])
    assert live(cloud) == ["first"]


def test_nothing_is_taken_from_a_colleagues_service_that_was_not_named(cli, cloud, acting_as):
    limits = ("--ttl", "8h", "--budget", 99)
    with acting_as():
        cli("up", "--yes", "--no-wait", "--name", "team", "--hosts", 2, *limits)
    until(cloud.groups)
    cloud.tick(time.time())
    until(lambda: len(cloud.running()) == 2)
    with boot(cloud, cloud.formation.stacks[0], HashingEngine):
        for words in (
            ["stop"],
            ["rotate-key"],
            ["scale", 1],
            ["extend", "--ttl", "10m"],
            ["extend", "--idle", "5m"],
            ["extend", "--budget", 500],
            ["extend", "--ttl", "none"],
            ["allow", "--remove", "192.0.2.1"],
        ):
            yes = ["--yes"] * (words[0] != "allow")
            assert "If you mean it, name it: team" in cli(*words, *yes, code=2).err, words
        assert len(cloud.running()) == 2
        cli("extend", "--by", "1h")
        assert cli("scale", "team", 1, "--json").json["hosts_wanted"] == 1


def test_batches_and_comparisons_borrow_a_colleagues_service_and_leave_it(
    cli, cloud, up, acting_as
):
    with acting_as():
        up()
    with boot(cloud, cloud.formation.stacks[0], HashingEngine):
        told = cli("batch", *PROMPT, "-o", "1.csv", *MODEL, "--down").err
        assert "--down removes it only with --name" in told
        cli("compare", *PROMPT, *MODEL)
        asked = {"prompt": "{{ text }}", "model": "r1-distill-70b", "yes": True, "down": True}
        assert Session().batch([{"text": "a"}], **asked).succeeded == 1
        Path("infer.toml").write_text(f'name = "{NAME}"')
        told = cli("batch", *PROMPT, "-o", "2.csv", *MODEL, "--down", code=2).err
        assert "whoever started it" in told
        assert live(cloud) == [NAME]
        cli("batch", *PROMPT, "-o", "2.csv", *MODEL, "--down", "--name", NAME)
    assert live(cloud) == []


@pytest.mark.parametrize("command", [("batch", *PROMPT, "-o", "out.csv"), ("compare", *PROMPT)])
def test_a_rerun_removes_its_own_host_and_not_a_colleagues_of_the_same_name(
    cli, cloud, acting_as, monkeypatch, command
):
    """Two containers with one host name and one path. Each run is killed while its host boots."""

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(socket, "gethostname", lambda: "container")
    monkeypatch.setattr("infer_cli.aws.boot.BootWatcher.run", interrupt)
    with monkeypatch.context() as killed:
        killed.setattr("infer_cli.api.batch.targets.ModelTarget.release", lambda _: None)
        with acting_as():
            cli(*command, *MODEL, code=130)
        (theirs,) = live(cloud)
        until(cloud.running)
        cli(*command, *MODEL, code=130)
    until(lambda: len(cloud.running()) == 2)
    cli(*command, *MODEL, code=130)
    assert (live(cloud), len(cloud.formation.stacks)) == ([theirs], 2)


def test_up_does_not_replace_a_colleagues_deployment_that_has_no_host(cli, cloud, up, acting_as):
    with acting_as():
        up()
    with boot(cloud, cloud.formation.stacks[0], HashingEngine):
        group = f"infer-cli-{NAME}"
        cloud.aws.autoscaling.update_auto_scaling_group(
            AutoScalingGroupName=group, DesiredCapacity=0
        )
    assert "Choose another --name" in cli("up", "--yes", "--no-wait", code=2).err
    assert [stack.status for stack in cloud.formation.stacks] == ["CREATE_COMPLETE"]


def test_python_needs_the_name_or_a_confirm_that_is_told_whose_it_is(cloud, up, acting_as):
    with acting_as():
        up("--name", "team")
    session = Session()
    for options in ({}, {"all": True, "yes": True}):
        with pytest.raises(InferError, match="was not removed"):
            session.down(**options)
    with session.up(no_wait=True) as attached:
        handles = [attached, session.deployment(), *session.deployments()]
    for handle in handles:
        with pytest.raises(BadInput, match=f"remove team, which {BEN} started"):
            handle.down()
    asked = []
    with pytest.raises(InferError):
        session.down(confirm=asked.append)
    assert ([question.text for question in asked], live(cloud)) == (
        [f"Remove team, which {BEN} started from another machine?"],
        ["team"],
    )
    assert session.down(confirm=lambda _: True).removed == ["team"]


def in_bucket(cloud, prefix=""):
    listed = cloud.aws.s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", ())
    return [item["Key"] for item in listed]


def stores(cloud, text):
    found = (cloud.aws.s3.get_object(Bucket=BUCKET, Key=k)["Body"].read() for k in in_bucket(cloud))
    return any(text.encode() in (gzip.decompress(d) if d[:2] == b"\x1f\x8b" else d) for d in found)


@pytest.fixture
def rows():
    """The engine repeats the prompt, so the second row fails the schema."""
    Path("in.csv").write_text("salary,text\nunused-1,{}\nunused-2,no\nunused-3,{ }\nunused-4,{}\n")


def test_answers_stay_until_they_are_collected_and_the_input_no_longer(
    cli, cloud, crew, rows, acting_as
):
    job = ("--schema", SCHEMA, "--job-name", "j", "-o", "out.csv")
    cli(*SUBMIT, *job)
    cli("results", "j", "--partial", code=3)
    cli("cancel", "j")
    with acting_as():
        cli("resume", "j", "--yes")
    assert crew.worker().wait(120) == 0
    until(cloud.running)
    cloud.tick(time.time() + 40 * 86400)
    until(lambda: not live(cloud))

    told = cli("down", "--all", "--yes", "--json")
    assert "its input and 4 answers that nobody has collected" in told.err
    assert "infer-cli results j --region" in told.json["kept"][0]["reason"]
    assert "4 answers that nobody has collected" in cli("jobs").out
    asked = []
    with pytest.raises(InferError, match="Nothing was changed"):
        Session(confirm=asked.append).cancel("j", delete=True)
    assert "nobody has collected" in asked[0].text
    cli("results", "j", "-o", "absent/out.csv", code=2)
    assert stores(cloud, "unused-2")

    first = cli("results", "j", "--json", code=3).json
    assert not stores(cloud, "unused-")
    assert [row["salary"] for row in read()] == [f"unused-{n}" for n in (1, 2, 3, 4)]
    (listed,) = Session().jobs()
    assert (listed.input_stored, listed.collected_to) == (False, str(Path("out.csv").absolute()))
    assert cli("results", "j", "--json", code=3).json == first
    assert "nothing was started" in cli("resume", "j", "--yes").err

    # The answers outlive that output: with the input, anyone can write it again for nothing.
    sent, stacks = crew.requests, len(cloud.formation.stacks)
    with acting_as():
        told = cli("results", "j", "-o", "bens.csv", code=1).err
        assert f"out.csv by {ANA}" in told and "again without --detach" in told
        cli(*SUBMIT[:-2], "--schema", SCHEMA, "-o", "bens.csv", code=3)
    assert Path("bens.csv").read_bytes() == Path("out.csv").read_bytes()
    assert (crew.requests, len(cloud.formation.stacks)) == (sent, stacks)


def test_hosts_delete_the_input_once_they_have_written_the_output(
    cli, cloud, crew, rows, acting_as
):
    cloud.aws.s3.create_bucket(Bucket="data")
    job = (*SUBMIT, "--schema", SCHEMA, "-o", "s3://data/out.csv")
    cli(*job, "--job-name", "j")
    assert crew.worker().wait(120) == 0
    assert not stores(cloud, "unused-")
    assert b"unused-4" in cloud.aws.s3.get_object(Bucket="data", Key="out.csv")["Body"].read()
    assert cli("jobs", "--json").json[0]["collected_to"] == "s3://data/out.csv"

    sent = crew.requests
    with acting_as():
        assert cli("results", "j", "--json", code=3).json["failed"] == 1
        cli(*job, "--job-name", "again", "--retry-failed")
    assert crew.worker("again").wait(120) == 0
    assert crew.requests == sent + 1


def test_an_output_that_hosts_could_not_write_keeps_the_input(cli, cloud, crew, rows):
    cloud.aws.s3.create_bucket(Bucket="data")
    cli(*SUBMIT, "--job-name", "j", "-o", "s3://data/out.csv")
    cloud.aws.s3.put_object(Bucket="data", Key="out.csv", Body=b"theirs")
    assert crew.worker(LEASE_SECONDS="2").wait(120) == 0
    (listed,) = cli("jobs", "--json").json
    assert (listed["input_stored"], listed["collected_to"]) == (True, None)


def test_a_limit_leaves_the_chats_and_only_down_by_name_deletes_them(cli, cloud, up, acting_as):
    def start_and_chat():
        told = up("--webui", "--ttl", "30m").err
        until(lambda: cli("status", "--json").json["webui_url"])
        cloud.aws.s3.put_object(Bucket=BUCKET, Key=saved, Body=b"as its host would")
        return told

    def expire():
        cloud.tick(time.time() + 1802)
        until(lambda: not live(cloud))

    saved = f"chats/{NAME}/database.zip"
    assert "If a limit ends it, `up` restores them" in start_and_chat()
    expire()
    for words in (["ls"], ["down"], ["down", "--all", "--yes"], ["down", NAME]):
        assert f"To get them back: infer-cli up --webui --name {NAME}" in cli(*words).err
    with acting_as():
        assert "chats of an earlier" in cli("up", "--webui", "--yes", code=2).err
    with Session().up(webui=True, yes=True, no_wait=True):
        until(cloud.running)
    assert saved in in_bucket(cloud)

    assert "It restores the chats saved at" in start_and_chat()
    assert "chats are deleted" in cli("up", "--webui", "--context", 4096, code=2).err
    assert "chats are deleted" in cli("down").err
    assert (in_bucket(cloud), cloud.everything()) == ([], [])

    start_and_chat()
    expire()
    cli("down", NAME, "--yes")
    assert (in_bucket(cloud), cloud.everything()) == ([], [])


def test_stop_asks_first_if_the_chats_have_no_copy(cloud, up):
    """As with a host of an earlier release."""
    up("--webui")
    asked = []
    with (
        boot(cloud, cloud.formation.stacks[0], HashingEngine),
        pytest.raises(InferError, match="Nothing was changed"),
    ):
        Session(confirm=asked.append).deployment().stop()
    assert "have no copy in S3" in asked[0].text and cloud.running()
