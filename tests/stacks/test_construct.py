"""`ModelService` with the CDK's own objects, and the example app."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from infer_cli.stacks import GravitonLlamaStack, ModelService  # isort: skip

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_secretsmanager as secrets
from aws_cdk.assertions import Template

from infer_cli import BadInput, Options
from tests.rig.command import ROOT
from tests.rig.templates import of_type, only, synthesised


@pytest.fixture
def stack():
    return cdk.Stack(cdk.App(), "Mine")


@pytest.fixture
def service(stack):
    vpc = ec2.Vpc(stack, "Vpc", max_azs=2)
    return lambda **more: ModelService(stack, f"M{len(stack.node.children)}", vpc=vpc, **more)


def lint(*templates):
    for number, template in enumerate(templates):
        Path(f"{number}.json").write_text(json.dumps(template))
    subprocess.run(["cfn-lint", "-i", "W3005", "--", *Path().glob("*.json")], check=True)


def test_objects_reach_the_host_and_its_role_and_leave_no_placeholder(stack, service):
    key, bucket, token = kms.Key(stack, "K"), s3.Bucket(stack, "B"), secrets.Secret(stack, "T")
    made = service(
        encryption_key=key,
        weights_bucket=bucket,
        weights_prefix="r1",
        hf_token=token,
        ttl=cdk.Duration.hours(8),
        idle=cdk.Duration.seconds(90),
    )
    other = s3.Bucket(stack, "Other")
    other.grant_read(made)
    ec2.SecurityGroup(stack, "Theirs", vpc=stack.node.find_child("Vpc")).connections.allow_to(
        made, ec2.Port.HTTPS
    )
    assert (made.plan.aws.limits.lifetime, made.plan.aws.limits.idle) == (8 * 3600, 90)
    template = Template.from_stack(stack).to_json()
    lint(template)

    def named(construct):
        return stack.get_logical_id(construct.node.default_child)

    host = only(template, "::LaunchTemplate")["LaunchTemplateData"]
    assert host["BlockDeviceMappings"][0]["Ebs"]["KmsKeyId"] == stack.resolve(key.key_arn)
    assert all(named(given) in str(host["UserData"]) for given in (bucket, token))
    granted = str(only(template, "IAM::Policy"))
    assert all(named(given) in granted for given in (bucket, token, other)) and "/r1/*" in granted
    assert "AWSServiceRoleForAutoScaling" in str(only(template, "KMS::Key"))
    assert only(template, "::SecurityGroupIngress")["FromPort"] == 443
    assert "given" not in json.dumps(of_type(template, "::Role") | of_type(template, "::Secret"))


def test_errors_name_the_python_argument(stack, service):
    token = kms.Key(stack, "K").key_arn
    for wrong, said in [
        ({"options": Options(kms_key=token)}, "encryption_key"),
        ({"options": Options(ttl="1h"), "ttl": cdk.Duration.hours(1)}, "ttl or options.ttl"),
        ({"ttl": "8h"}, "Duration"),
        ({"options": Options(hosts=3, max_hosts=2)}, "max_hosts=2"),
    ]:
        with pytest.raises(BadInput) as refusal:
            service(**wrong)
        assert said in str(refusal.value) and "--" not in str(refusal.value)


@pytest.mark.parametrize("options", [Options(private=True), Options(hosts=2)])
def test_an_address_that_cannot_work_is_an_error(service, options):
    with pytest.raises(BadInput, match="internal=True"):
        _ = service(options=options).url


def test_every_option_of_a_service_passes_cdk_nag_and_cfn_lint():
    place = {"vpc_id": "vpc-0123456789abcdef0", "subnet_id": ("subnet-0123456789abcdef0",)}
    hours = "Mon-Fri 08:00-18:00 UTC"
    options = Options(internal=True, max_hosts=3, dashboard=True, schedule=hours, **place)
    template = synthesised(lambda app: GravitonLlamaStack(app, "Kept", options=options))[0]
    lint(template)
    assert only(template, "::ScalingPolicy")["EstimatedInstanceWarmup"] > 300
    assert "0.0.0.0/0" not in str(only(template, "::SecurityGroup").get("SecurityGroupIngress"))


@pytest.mark.slow
def test_the_example_app_lets_its_function_in_and_nobody_else(monkeypatch):
    monkeypatch.setenv("CDK_OUTDIR", str(Path("out").resolve()))
    subprocess.run([sys.executable, ROOT / "examples/lambda-app/app.py"], check=True)
    template = json.loads(Path("out/Assistant.template.json").read_text())
    lint(template)
    functions = of_type(template, "::Function")
    (caller,) = (value for name, value in functions.items() if name.startswith("Caller"))
    assert "DNSName" in str(caller["Environment"]["Variables"]["MODEL_URL"])
    sources = [r["SourceSecurityGroupId"] for r in of_type(template, "GroupIngress").values()]
    assert len(sources) == 2 and caller["VpcConfig"]["SecurityGroupIds"][0] in sources
    assert not any("SecurityGroupIngress" in g for g in of_type(template, "SecurityGroup").values())
    granted = str(only(template, "IAM::Policy"))
    assert "ModelKey" in granted and "/certificate" in granted and "InsideCert" not in granted
    assert only(template, "::Alarm")["MetricName"] == "Errors"
