import contextlib
import hashlib
import json
import re
import subprocess
from pathlib import Path

import pytest

from infer_cli.stacks import EpycLlamaStack, GpuVllmStack, GravitonLlamaStack, ModelService  # isort: skip

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2

from infer_cli import BadInput, Options
from infer_cli.stacks import SpotFleetStack
from infer_cli.stacks.context import check_keys, options_from_context
from tests.rig.aws.stack import dependencies
from tests.rig.samples.options import EVERYTHING_PRIVATE, FLEET
from tests.rig.templates import of_type, only, synthesised

NAME = "GravitonLlamaStack"


@pytest.fixture(scope="module")
def preset():
    return synthesised(lambda app: GravitonLlamaStack(app, NAME))


def users_stack(app):
    stack = cdk.Stack(app, "Mine")
    public = ec2.SubnetConfiguration(name="Public", subnet_type=ec2.SubnetType.PUBLIC)
    vpc = ec2.Vpc(stack, "Vpc", subnet_configuration=[public])
    cdk.Validations.of(vpc).acknowledge(cdk.Acknowledgment(id="AwsSolutions-VPC7", reason="Mine"))
    big = ModelService(stack, "Big", vpc=vpc, options=Options(ttl="8h"))
    small = ModelService(stack, "Small", vpc=vpc, options=Options(model="r1-distill-8b"))
    big.connections.allow_default_port_from(ec2.Peer.ipv4("203.0.113.0/24"))
    big.api_key.grant_read(small.role)
    cdk.CfnOutput(stack, "Url", value=small.url)
    return stack


@pytest.fixture(scope="module")
def own():
    return synthesised(users_stack)


@pytest.fixture(scope="module")
def private():
    return synthesised(lambda app: EpycLlamaStack(app, "Private", options=EVERYTHING_PRIVATE))


def test_the_cdk_nag_check_that_every_template_here_passes_can_fail():
    with pytest.raises(RuntimeError, match="AwsSolutions-VPC7"):
        synthesised(
            lambda app: cdk.Stack.of(ec2.CfnVPC(cdk.Stack(app), "V", cidr_block="10.0.0.0/16"))
        )


def test_cfn_lint_passes(preset, own, private):
    gpu = synthesised(lambda app: GpuVllmStack(app, "Gpu"))
    templates = {f"{n}.json": made[0] for n, made in enumerate((preset, own, private, gpu))}
    templates["staging.json"] = preset[1].get_stack_by_name("infer-cli-staging").template
    for name, template in templates.items():
        Path(name).write_text(json.dumps(template))
    subprocess.run(["cfn-lint", "--", *templates], check=True)


def test_an_account_with_its_own_network_key_and_boundary(private):
    template, asked = private[0], EVERYTHING_PRIVATE
    assert not of_type(template, "::EIP") | of_type(template, "::VPC")
    host = only(template, "::LaunchTemplate")["LaunchTemplateData"]
    assert host["NetworkInterfaces"][0]["AssociatePublicIpAddress"] is False
    assert "SecurityGroupIngress" not in only(template, "::SecurityGroup")
    encrypted = [host["BlockDeviceMappings"][0]["Ebs"], *of_type(template, "::Secret").values()]
    assert [each["KmsKeyId"] for each in encrypted] == [asked.kms_key] * 4
    boundaries = [role["PermissionsBoundary"] for role in of_type(template, "::Role").values()]
    assert boundaries == [asked.permissions_boundary] * 3
    for kind in host["TagSpecifications"][:2]:
        assert {"Key": "team", "Value": "data"} in kind["Tags"]
    group = only(template, "::AutoScalingGroup")
    assert group["VPCZoneIdentifier"] == list(asked.subnet_id)
    spread = group["MixedInstancesPolicy"]["InstancesDistribution"]
    assert spread["OnDemandPercentageAboveBaseCapacity"] == 0
    assert "InstanceMarketOptions" not in host
    assert "{{resolve:" not in json.dumps(template)


def test_the_assembly_needs_no_bootstrap(preset):
    template, assembly = preset
    files = {path.name: path.read_text() for path in Path(assembly.directory).glob("*.json")}
    assert not re.search("hnb659fds|cdk-bootstrap|assumeRoleArn", "".join(files.values()))
    assets = json.loads(files[f"{NAME}.assets.json"])["files"].values()
    buckets = [place["bucketName"] for asset in assets for place in asset["destinations"].values()]
    assert buckets == ["infer-cli-staging-${AWS::AccountId}-us-east-1-an"] * 3
    assert "missing" not in json.loads(files["manifest.json"])
    assert "Parameters" not in template


def test_the_host(preset):
    host = only(preset[0], "::LaunchTemplate")["LaunchTemplateData"]
    assert host["InstanceType"] == "c8g.16xlarge"
    assert host["ImageId"].endswith("al2023-ami-kernel-default-arm64")
    assert host["MetadataOptions"] == {"HttpTokens": "required", "HttpPutResponseHopLimit": 1}
    (disk,) = host["BlockDeviceMappings"]
    assert disk["DeviceName"] == "/dev/xvda"
    assert disk["Ebs"] == {
        "Encrypted": True,
        "DeleteOnTermination": True,
        "VolumeType": "gp3",
        "VolumeSize": 62,
        "Throughput": 638,
        "Iops": 3000,
    }
    zones = [subnet["AvailabilityZoneId"] for subnet in of_type(preset[0], "::Subnet").values()]
    assert zones == [f"use1-az{n}" for n in (1, 2, 4, 5, 6)]


def test_nobody_is_admitted_unless_named(preset, own):
    assert "SecurityGroupIngress" not in only(preset[0], "::SecurityGroup")
    groups = of_type(own[0], "::SecurityGroup").values()
    (rule,) = [rule for group in groups for rule in group.get("SecurityGroupIngress", [])]
    assert (rule["CidrIp"], rule["FromPort"], rule["ToPort"]) == ("203.0.113.0/24", 443, 443)


def test_roles_change_nothing_outside_the_deployment(preset):
    for role in of_type(preset[0], "::Role").values():
        assert "ManagedPolicyArns" not in role
        for statement in role["Policies"][0]["PolicyDocument"]["Statement"]:
            if "cloudwatch:PutMetricData" in statement["Action"]:
                assert statement["Condition"]["StringEquals"] == {
                    "cloudwatch:namespace": "infer-cli"
                }
            elif statement["Resource"] == ["*"]:
                actions = re.findall(r'"\w+:(\w+)', json.dumps(statement["Action"]))
                assert all(action.startswith(("Describe", "Get")) for action in actions)
            elif re.search(r':(instance|network-interface)/\*"', json.dumps(statement)):
                assert statement["Condition"]["StringEquals"] == {
                    "aws:ResourceTag/infer-cli:name": NAME
                }


def test_no_host_starts_before_its_guard_record_and_route(preset):
    template = preset[0]
    (group,) = of_type(template, "::AutoScalingGroup")
    before = {template["Resources"][name]["Type"] for name in dependencies(template)[group]}
    assert {"AWS::Lambda::Permission", "AWS::SSM::Parameter", "AWS::EC2::Route"} <= before


def test_a_users_stack_can_never_be_deleted_by_its_services(own):
    assert "DeleteStack" not in json.dumps(of_type(own[0], "::Role"))
    names = [g["AutoScalingGroupName"] for g in of_type(own[0], "::AutoScalingGroup").values()]
    assert names == ["infer-cli-Mine-Big", "infer-cli-Mine-Small"]


def test_a_grant_reaches_the_hosts_own_role(own):
    (role,) = (name for name in of_type(own[0], "::Role") if name.startswith("SmallHostRole"))
    assert only(own[0], "IAM::Policy")["Roles"] == [{"Ref": role}]


@pytest.mark.slow
def test_a_fleet_passes_both_checks_and_its_guard_launches_only_from_its_own_template():
    template, _ = synthesised(lambda app: SpotFleetStack(app, "Fleet", options=FLEET))
    Path("fleet.json").write_text(json.dumps(template))
    subprocess.run(["cfn-lint", "fleet.json"], check=True)
    (policy,) = template["Resources"]["GuardRole"]["Properties"]["Policies"]
    granted = {s["Action"][0]: s for s in policy["PolicyDocument"]["Statement"]}
    source = granted["ec2:RunInstances"]["Condition"]["ArnEquals"]["ec2:LaunchTemplate"]
    assert source["Fn::Sub"].endswith(":launch-template/${Host}")


def test_the_construct_uses_its_apps_own_assets(own):
    assert [stack.stack_name for stack in own[1].stacks] == ["Mine"]
    for function in of_type(own[0], "::Function").values():
        assert function["Code"]["S3Bucket"]["Fn::Sub"].startswith("cdk-hnb659fds-assets-")
    assert "ImportValue" not in json.dumps(own[0])


def test_a_host_reads_only_its_own_asset_and_only_from_this_accounts_bucket(preset):
    resources = preset[0]["Resources"]
    statements = resources["HostRole"]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
    (reading,) = [statement for statement in statements if "s3:" in str(statement["Action"])]
    assert reading["Condition"] == {
        "StringEquals": {"aws:ResourceAccount": {"Ref": "AWS::AccountId"}}
    }
    (key,) = re.findall(r"[0-9a-f]{64}\.zip", json.dumps(reading))
    script = json.dumps(resources["Host"])
    assert key in script
    assert """--expected-bucket-owner '", {"Ref": "AWS::AccountId"}""" in script


@pytest.mark.slow
def test_presets_share_one_staging_stack_for_each_stage_account_and_region():
    app, here = cdk.App(), cdk.Environment(region="us-east-1")
    stage = cdk.Stage(app, "Prod", env=cdk.Environment(account="111122223333"))
    theirs = cdk.DefaultStackSynthesizer(qualifier="mine")
    stacks = [
        GravitonLlamaStack(app, "A", env=here),
        GravitonLlamaStack(app, "B", env=here),
        GravitonLlamaStack(app, "C", env=cdk.Environment(region="eu-west-1")),
        GravitonLlamaStack(stage, "D", env=here),
        GravitonLlamaStack(app, "E", env=here, synthesizer=theirs),
    ]
    assembly = app.synth()
    assert [[needed.node.path for needed in stack.dependencies] for stack in stacks] == [
        ["InferCliStaging-us-east-1"],
        ["InferCliStaging-us-east-1"],
        ["InferCliStaging-eu-west-1"],
        ["Prod/InferCliStaging-111122223333-us-east-1"],
        [],
    ]
    assert {needed.stack_name for s in stacks for needed in s.dependencies} == {"infer-cli-staging"}
    bootstrapped = json.dumps(assembly.get_stack_by_name("E").template)
    assert ("cdk-mine-assets" in bootstrapped, "ImportValue" in bootstrapped) == (True, False)
    nested = Path(assembly.get_nested_assembly(stage.artifact_id).directory)
    (manifest,) = nested.glob("*.assets.json")
    for asset in json.loads(manifest.read_text())["files"].values():
        assert (nested / asset["source"]["path"]).exists()


def test_the_staging_bucket_is_private_and_reserved_for_the_account_and_nothing_expires(preset):
    staging = preset[1].get_stack_by_name("infer-cli-staging")
    assert [resource["Properties"] for resource in staging.template["Resources"].values()] == [
        {
            "BucketName": {"Fn::Sub": "infer-cli-staging-${AWS::AccountId}-us-east-1-an"},
            "BucketNamespace": "account-regional",
        }
    ]
    assert staging.tags == {}


def test_logical_ids_that_hold_state_are_stable(preset):
    kinds = ("::EIP", "::Secret", "::LogGroup", "::AutoScalingGroup", "::SecurityGroup", "::VPC")
    assert [name for kind in kinds for name in of_type(preset[0], kind)] == [
        *("Address", "Key", "Certificate", "Logs", "Group", "Firewall", "Vpc")
    ]


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_a_dry_run_writes_that_same_template_with_no_account(preset, cli, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    plan = cli("up", "--dry-run", "--out", "plan", "--json", "--ttl", "none", "--idle", "none").json
    # The commands have a staging stack of their own, which differs in its bucket's name.
    template, staging = (
        json.loads(Path(f"plan/{name}.json").read_text().replace("-staging-2-b", "-staging-b"))
        for name in ("template", "staging-template")
    )
    assert template == preset[0]
    fixed = preset[1].get_stack_by_name("infer-cli-staging").template
    own = staging["Resources"]["Bucket"]["Properties"]
    assert "AWS::StackId" in str(own["BucketName"])
    own["BucketName"] = fixed["Resources"]["Bucket"]["Properties"]["BucketName"]
    assert staging == fixed
    published = [files_in(folder) for folder in Path(preset[1].directory).glob("asset.*")]
    assert sorted(published, key=len) == [files_in("plan/guard"), files_in("plan/host")]
    assert "etc/systemd/system/infer-engine.service" in files_in("plan/host")
    manifest = Path("plan/host/manifest.json").read_bytes()
    assert hashlib.sha256(manifest).hexdigest() in Path("plan/user-data.sh").read_text()
    assert (plan["usd_per_hour"], plan["stop_after_seconds"]) == (2.5922, None)
    assert cli("up", "--dry-run", "--json").json["stop_after_seconds"] == 86400


def test_mistakes_in_a_users_app_are_refused():
    stack = cdk.Stack(cdk.App(), "Mine")
    vpc = ec2.Vpc(stack, "Vpc")
    ModelService(stack, "A", vpc=vpc, options=Options(name="same"))
    with pytest.raises(BadInput, match="Two services"):
        ModelService(stack, "B", vpc=vpc, options=Options(name="same"))
    private = ec2.SubnetSelection(subnet_type=ec2.SubnetType.PRIVATE_WITH_EGRESS)
    with pytest.raises(BadInput, match="public subnet"):
        ModelService(stack, "C", vpc=vpc, subnets=private)
    with pytest.raises(BadInput, match="reserved"):
        GravitonLlamaStack(cdk.App(), "infer-cli-staging")
    with pytest.raises(BadInput, match="These regions do"):
        GravitonLlamaStack(cdk.App(), NAME, env=cdk.Environment(region="xx-north-9"))


def test_context_takes_the_options_of_up():
    context = {"instance-type": "m8g.8xlarge", "parallel": "2", "allow": "192.0.2.1,192.0.2.2"}
    check_keys(context | {"@aws-cdk/core:flag": True})
    assert options_from_context(context.get) == Options(
        instance_type="m8g.8xlarge", parallel=2, allow=("192.0.2.1", "192.0.2.2")
    )
    more = {"spot": "true", "webui": False, "engine-arg": "--a 'b, c'", "reserve-cores": 2}
    assert options_from_context(more.get) == Options(
        spot=True, engine_arg=("--a", "b, c"), reserve_cores=2
    )
    with pytest.raises(BadInput, match="true or false"):
        options_from_context({"private": "no"}.get)
    with pytest.raises(BadInput, match="Did you mean ttl"):
        check_keys({"ttls": "2h"})
    with pytest.raises(BadInput, match="Write -c vpc-id"):
        options_from_context({"vpc_id": "vpc-0123456789abcdef0"}.get)
    with pytest.raises(BadInput, match="whole number"):
        options_from_context({"context": "8k"}.get)


@pytest.mark.parametrize("skipped", [False, True])
def test_a_type_that_the_region_lacks_is_refused_in_a_users_vpc_too(skipped):
    app = cdk.App(context={"skip-check": "zones"} if skipped else {})
    stack = cdk.Stack(app, "Mine", env=cdk.Environment(region="eu-west-1"))
    refused = pytest.raises(BadInput, match="No zone of eu-west-1 offers g6e")
    with contextlib.nullcontext() if skipped else refused:
        ModelService(stack, "Big", vpc=ec2.Vpc(stack, "Vpc"), options=Options(host="gpu"))
