"""The commands against the emulator, where no host ever boots."""

import hashlib
import json
import shutil
import time
from pathlib import Path

import pytest

from infer_cli.aws import boot
from infer_cli.aws.remote import RemoteStack
from tests.rig.aws.stack import Stack
from tests.rig.deployments import BATCH, NAME
from tests.rig.host.hosts import CALLER
from tests.rig.hub import COMMIT
from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]
EPYC_RECIPE = ("--model", "r1-671b", "--quant", "FP16", "--engine", "ollama", "--webui")


def test_nothing_bills_without_consent_or_with_bad_input(cli, cloud):
    refused = cli("up", code=2).err
    assert "$2.59 an hour" in refused
    assert "Add --yes" in refused
    assert "Add --yes" in cli(*BATCH, code=2).err
    Path("in.csv").write_text("other\nhello\n")
    assert "does not have" in cli(*BATCH, "--yes", code=2).err
    assert cloud.formation.stacks == []


def test_a_group_that_fills_while_it_is_read_is_not_taken_for_emptied(cli, up, monkeypatch):
    up()
    group, stale = RemoteStack.group, []
    snapshot = RemoteStack.snapshot

    def begins_empty(remote):
        stale.append({"DesiredCapacity": 0})
        return snapshot(remote)

    monkeypatch.setattr(RemoteStack, "snapshot", begins_empty)
    monkeypatch.setattr(RemoteStack, "group", lambda r: group(r) | (stale.pop() if stale else {}))
    assert cli("status", "--json").json["state"] == "starting"


def test_the_guard_deletes_the_stack_on_time_with_its_own_rights(cli, cloud, up):
    run = up("--ttl", "30m")
    assert "The guard removes it at" in run.err.splitlines()[-1]
    assert 1700 < cli("status", "--json").json["seconds_left"] <= 1800
    cloud.tick(time.time() + 1600)
    assert len(cloud.running()) == 1
    cloud.calls.clear()
    cloud.tick(time.time() + 1802)
    until(lambda: cloud.formation.stacks[0].status == "DELETE_COMPLETE")
    emptied, deleted = map(
        cloud.calls.index, ("autoscaling:UpdateAutoScalingGroup", "cloudformation:DeleteStack")
    )
    assert emptied < deleted
    assert "CleanupRole" in cloud.formation.stacks[0].aws.role
    assert cloud.billing() == []
    assert cli("ls", "--json").json == []


def test_the_guard_replaces_a_hung_host(cloud, up):
    up()
    (hung,) = cloud.running()
    cloud.tick(time.time() + 3600)
    (fresh,) = cloud.running()
    assert fresh["InstanceId"] != hung["InstanceId"]


def test_a_quota_of_five_vcpus_is_explained_and_cleared_away(cli, cloud):
    cloud.capacity.refusal = (
        "You have requested more vCPU capacity than your current vCPU limit of 5"
    )
    assert "request-service-quota-increase" in cli("up", "--yes", code=1).err
    assert cloud.everything() == []


def test_a_first_deployment_outlasts_throttling_and_stale_listings(cli, cloud):
    cloud.capacity.refusal = "The specified instance type is not eligible for Free Tier."
    slowed = ("logs:FilterLogEvents", "cloudformation:DeleteStack", "ec2:DescribeVolumes")
    cloud.account.throttles = dict.fromkeys(slowed, 2)
    told = cli("up", "--yes", code=1).err
    assert "Free plan" in told
    assert "Nothing of it is billing" in told
    assert not any(cloud.account.throttles.values())
    assert cloud.deleted_secrets
    linked, made = map(
        cloud.calls.index, ("iam:CreateServiceLinkedRole", "cloudformation:CreateStack")
    )
    assert linked < made


def test_allow_changes_the_firewall_and_not_the_stack(cli, up):
    up()
    assert cli("allow", "--json").json["allow"] == [f"{CALLER}/32"]
    assert "192.0.2.0/24" in cli("allow", NAME, "192.0.2.0/24", "--json").json["allow"]
    assert cli("allow", "--remove", "--json").json["allow"] == ["192.0.2.0/24"]


def test_two_deployments_are_told_apart(cli, cloud, up):
    up("--name", "big", "--allow", "192.0.2.1")
    up("--name", "small", "--model", "r1-distill-8b", "--host", "graviton")
    assert "Attaching to big" in cli("up", "--no-wait").err
    assert (
        "its context is 8192, not 4096"
        in cli("up", "--name", "big", "--context", "4096", code=2).err
    )
    assert [(d["name"], d["model"], d["state"]) for d in cli("ls", "--json").json] == [
        ("big", "r1-distill-70b", "starting"),
        ("small", "r1-distill-8b", "starting"),
    ]
    assert "no certificate yet" in cli("env", "big", code=1).err
    for unclear in (["status"], ["down"], ["down", "bgi"]):
        assert "big, small" in cli(*unclear, code=2).err
    assert cli("down", "--all", "--json").json["removed"] == ["big", "small"]
    assert cloud.everything() == []
    assert "no deployment" in cli("down", "big").err


def test_up_refuses_limits_that_a_running_deployment_would_pass(cli, up):
    limits = ("--ttl", "2h", "--budget", 9, "--idle", "30m")
    up(*limits)
    assert "no looser" in cli("up", "--no-wait", *limits).err
    told = cli("up", "--no-wait", "--ttl", "1h", "--budget", 5, "--idle", "1h", code=2).err
    assert f"infer-cli extend {NAME} --ttl 1h --budget 5 --region" in told
    assert "with looser limits than --idle 5m" in cli(*BATCH, "--idle", "5m", code=2).err


def test_down_removes_what_guardduty_added_to_our_vpc_and_to_no_other(cli, cloud, up):
    up()
    ec2, (theirs, *_) = cloud.aws.ec2, cloud.make_vpc()
    tags = [{"Key": "GuardDutyManaged", "Value": "true"}]
    for vpc in (cloud.formation.stacks[0].values["Vpc"], theirs):
        group = ec2.create_security_group(GroupName="GuardDuty", Description="-", VpcId=vpc)
        made = ec2.create_vpc_endpoint(
            VpcId=vpc,
            ServiceName="com.amazonaws.us-east-1.guardduty-data",
            VpcEndpointType="Interface",
        )
        ec2.create_tags(
            Resources=[group["GroupId"], made["VpcEndpoint"]["VpcEndpointId"]], Tags=tags
        )
    assert "GuardDuty" in cli("down").err
    left = [
        e["VpcId"] for e in ec2.describe_vpc_endpoints()["VpcEndpoints"] if e["State"] != "deleted"
    ]
    assert left == cloud.everything() == [theirs]


def test_credentials_from_aws_login_work(cli, cloud, monkeypatch, tmp_path):
    session = "arn:aws:iam::123456789012:user/me"
    Path("config").write_text(f"[default]\nlogin_session = {session}\n")
    keys = {"accessKeyId": "testing", "secretAccessKey": "testing", "sessionToken": "t"}
    token = {**keys, "accountId": "123456789012", "expiresAt": "2100-01-01T00:00:00Z"}
    cached = {"accessToken": token, "refreshToken": "r", "dpopKey": "k", "clientId": "c"}
    Path(f"{hashlib.sha256(session.encode()).hexdigest()}.json").write_text(json.dumps(cached))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert cli("ls", "--region", "us-east-1", "--json").json == []


def test_a_failed_teardown_still_stops_the_host_and_says_what_to_type(cli, cloud, up):
    up()
    cloud.refusals["cloudformation:DeleteStack"] = "ExpiredToken"
    told = cli("down", code=1).err
    assert "aws sso login" in told
    assert told.endswith(f"To remove it now: infer-cli down {NAME} --region us-east-1\n")
    assert cloud.running() == []
    cloud.refusals.clear()
    cli("down")
    assert cloud.everything() == []


def test_a_batch_that_is_interrupted_while_booting_removes_its_stack(cli, cloud, monkeypatch):
    def interrupt(_):
        until(cloud.running)
        raise KeyboardInterrupt

    monkeypatch.setattr(boot.BootWatcher, "run", interrupt)
    cli(*BATCH, "--yes", code=130)
    assert cloud.everything() == []

    cloud.refusals["cloudformation:DeleteStack"] = "ExpiredToken"
    assert "still billing" in cli(*BATCH, "--yes", code=130).err.splitlines()[-1]
    cloud.refusals.clear()
    cli(*BATCH, "--yes", code=130)
    assert cloud.everything() == []


def test_being_denied_is_never_read_as_nothing_there(cli, cloud):
    cloud.refusals["*"] = "AccessDenied"
    for words in (["ls"], ["down", "--all"], ["down", NAME], ["up", "--yes"]):
        assert "AccessDenied" in cli(*words, code=1).err


def test_no_account_is_fine_until_one_is_needed(cli, cloud, monkeypatch):
    assert "could not be found" in cli("ls", "--profile", "absent", code=2).err
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "No AWS credentials" in cli("up", "--yes", code=1).err
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert "Give --region" in cli("up", "--yes", code=1).err
    assert cli("ls", "--json").json == []


def test_in_a_users_stack_only_the_hosts_are_ever_stopped(cli, cloud):
    from infer_cli.stacks import ModelService  # isort: skip
    import aws_cdk as cdk

    from infer_cli import Options
    from infer_cli.stacks.network import Network

    app = cdk.App(builtin_cloud_formation_validation=False)
    synthesizer = cdk.CliCredentialsStackSynthesizer(file_assets_bucket_name="users-own")
    mine = cdk.Stack(app, "Mine", synthesizer=synthesizer)
    vpc = Network(mine, "Net", zone_ids=["use1-az1"]).vpc
    for name, ttl in (("timed", "30m"), ("manual", None)):
        ModelService(mine, name, vpc=vpc, options=Options(name=name, ttl=ttl))
    template = app.synth().get_stack_by_name("Mine").template
    resources = template["Resources"]
    template["Resources"] = {
        k: v for k, v in resources.items() if not v["Type"].endswith("WaitCondition")
    }
    cloud.aws.s3.create_bucket(Bucket="users-own")
    for folder in Path(app.outdir).glob("asset.*"):  # as the cdk command publishes them
        zipped = Path(shutil.make_archive("asset", "zip", folder)).read_bytes()
        cloud.aws.s3.put_object(Bucket="users-own", Key=f"{folder.suffix[1:]}.zip", Body=zipped)
    cloud.formation.stacks.append(stack := Stack(cloud, "Mine", json.dumps(template), []))
    stack.create()
    until(lambda: stack.status == "CREATE_COMPLETE")

    cloud.tick(time.time() + 1802)
    assert "its lifetime ended" in cli("status", "timed").out
    assert len(cloud.running()) == 1
    refused = cli(*BATCH[:-2], "--name", "timed", code=1).err
    assert refused.splitlines()[-1].startswith("timed has no host")
    run = cli("down", "manual", "--json")
    assert "your stack Mine, which stays" in run.err
    kept = {(each["kind"], each["usd_per_month"]) for each in run.json["kept"]}
    assert kept == {("address", 3.65), ("secret", 0.4)}
    assert "cdk deploy Mine" in run.err
    assert cloud.running() == []
    assert "part of your own stack" in cli("up", "--name", "manual", "--yes", code=2).err
    assert "is not a deployment" in cli("up", "--name", "Mine", "--yes", code=2).err
    cli("down", "Mine", code=2)
    assert stack.status == "CREATE_COMPLETE"
    assert cloud.aws.s3.list_buckets()["Buckets"][0]["Name"] == "users-own"


def test_weights_are_confirmed_and_pinned_before_anything_bills(cli, cloud, hub, up):
    assert "There is no Q8_0" in cli("up", "--quant", "Q8_0", "--yes", code=2).err
    hub.put("m-Q8_0.gguf", b"GGUF" + bytes(200_000_000))
    assert "the plan is for 145 MB" in cli("up", "--model", "smollm2-135m", "--yes", code=2).err
    assert cloud.formation.stacks == []
    assert "Confirmed deepseek-r1:671b-fp16" in cli("up", *EPYC_RECIPE, code=2).err
    up()
    facts = cloud.aws.ssm.get_parameter(Name=f"/infer-cli/{NAME}/facts")["Parameter"]["Value"]
    assert json.loads(facts)["revision"] == COMMIT


def test_a_gated_model_needs_a_token_that_works_and_never_shows_it(cli, cloud, hub, up):
    gated = ("--model", "llama-3.1-8b", "--engine", "vllm", "--quant", "BF16")
    hub.token = "hf_" + "a" * 34
    assert "--hf-token-secret" in cli("up", *gated, code=2).err
    assert hub.token not in cli("up", *gated, "--hf-token-secret", hub.token, code=2).err
    assert "has no secret" in cli("up", *gated, "--hf-token-secret", "hub", code=2).err
    cloud.aws.secretsmanager.create_secret(Name="hub", SecretString="hf_wrong")
    assert "refuses the token" in cli("up", *gated, "--hf-token-secret", "hub", code=2).err
    cloud.aws.secretsmanager.put_secret_value(SecretId="hub", SecretString=hub.token + "\n")
    run = up(*gated, "--hf-token-secret", "hub")
    assert run.json["name"] == "GpuVllmStack"
    assert hub.token not in run.out + run.err + cloud.formation.stacks[0].body


def test_a_users_subnets_are_checked_and_survive_the_guard(cli, cloud, up):
    vpc, public, private = cloud.make_vpc()
    unoffered = cloud.aws.ec2.create_subnet(
        VpcId=vpc, CidrBlock="10.0.9.0/24", AvailabilityZoneId="use1-az3"
    )
    for subnet, words in {
        private: "no default route through an internet gateway",
        unoffered["Subnet"]["SubnetId"]: "does not offer c8g.16xlarge",
        "subnet-0123456789abcdef0": "has no subnet-",
    }.items():
        assert words in cli("up", "--vpc-id", vpc, "--subnet-id", subnet, "--yes", code=2).err
    up("--vpc-id", vpc, "--subnet-id", public, "--ttl", "30m", "--tag", "Cost centre=R+D 7")
    assert {"Key": "Cost centre", "Value": "R+D 7"} in cloud.formation.stacks[0].tags
    assert "not started with this --spot" in cli("up", "--spot", code=2).err
    cloud.tick(time.time() + 1802)
    until(lambda: not cloud.formation.live())
    cli("down", NAME)
    assert cloud.everything() == [vpc]


def test_each_quota_has_its_own_code(cli, cloud):
    cloud.capacity.refusal = "Max spot instance count exceeded. Launching EC2 instance failed."
    assert "L-3819A6DF" in cli("up", "--host", "gpu", "--spot", "--yes", code=1).err
