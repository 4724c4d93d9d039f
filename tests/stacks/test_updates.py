"""What a second `cdk deploy` may change. A new logical id replaces its resource: never edit one."""

import re
from functools import cache

import pytest

from infer_cli.stacks.presets import PRESETS  # isort: skip

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2

from infer_cli import Options
from infer_cli.stacks import ModelService
from tests.rig.samples.options import FLEET

pytestmark = pytest.mark.slow
EVERY_STACK = """Vpc Gateway Attachment Routes Out Firewall Key Certificate Logs HostRole
HostProfile Host Group CleanupRole GuardState GuardLimits GuardRole GuardFunction GuardClock
GuardPermission Record Facts Zone1 Zone1Routes Zone2 Zone2Routes Zone4 Zone4Routes Zone6
Zone6Routes Trusted"""
CPU = "Zone5 Zone5Routes"
CASES = {
    "Graviton": ("GravitonLlamaStack", Options(), f"{CPU} Address"),
    "Epyc": ("EpycLlamaStack", Options(webui=True), f"{CPU} Address Admin"),
    "Vllm": ("GpuVllmStack", Options(), "Address"),
    "Ollama": ("GpuOllamaStack", Options(), "Address"),
    "Fleet": ("SpotFleetStack", Options(), CPU),
    "Job": (
        "SpotFleetStack",
        FLEET,
        f"{CPU} Balancer BalancerIn BalancerTargets BalancerDoor Shards DeadShards",
    ),
}
IN_A_USERS_STACK = """BigFirewall73C9F5B2 BigAddress1FD6B3D5 BigKeyDCCAE1D9 BigCertificate214CAE8C
BigAdmin4507B2B9 BigLogsC910CF20 BigHostRole7DC271D8 BigHostProfile37D59C2F BigHostEE3E65B8
BigGroup223C3E35 BigGuardState23F1CC73 BigGuardLimitsF9FC3E20 BigGuardRole1BBDCDD7
BigGuardFunction4ECD86C8 BigGuardClockB2383276 BigGuardPermission40720E3A BigRecordAABD99C0
BigFactsEF52BB70 BigTrusted6BAAEB69"""
# These follow the host's recipe on purpose, since CloudFormation cannot update them.
WAITING = re.compile("(Big)?(Signal|Ready)[0-9a-f]{8}")


def resources(build):
    app = cdk.App(builtin_cloud_formation_validation=False)
    stack = build(app)
    return app.synth().get_stack_artifact(stack.artifact_id).template["Resources"]


@cache
def preset(name, options):
    return resources(lambda app: PRESETS[name](app, name, options=options))


def lasting(made):
    return {name for name in made if not WAITING.match(name)}


def test_every_preset_has_a_case():
    assert {name for name, _, _ in CASES.values()} == set(PRESETS)


@pytest.mark.parametrize("case", CASES)
def test_a_presets_logical_ids(case):
    name, options, more = CASES[case]
    assert lasting(preset(name, options)) == set(f"{EVERY_STACK} {more}".split())


def test_the_constructs_logical_ids():
    def build(app):
        stack = cdk.Stack(app, "Mine")
        ModelService(stack, "Big", vpc=ec2.Vpc(stack, "Vpc"), options=Options(webui=True))
        return stack

    ours = {name for name in lasting(resources(build)) if name.startswith("Big")}
    assert ours == set(IN_A_USERS_STACK.split())


def test_only_a_new_recipe_replaces_the_host_and_it_keeps_what_cannot_be_made_again():
    def changed(options):
        after = preset("GravitonLlamaStack", options)
        return {WAITING.sub("Waiting", name) for name in before if before[name] != after.get(name)}

    before = preset("GravitonLlamaStack", Options())
    limits = Options(ttl="8h", idle="1h", budget="30", allow=("192.0.2.1",))
    assert changed(limits) == {"Firewall", "GuardLimits", "GuardFunction", "Record"}
    assert changed(Options(context=4096, parallel=16)) == {
        "Group",  # more sizes hold the smaller cache
        "Host",
        "HostRole",
        "Waiting",
        "GuardFunction",
        "Record",
    }


def test_properties_whose_change_replaces_a_resource():
    made = preset("GravitonLlamaStack", Options(name="a"))
    path = {"Fn::Sub": "/infer-cli/${AWS::Region}/a/"}
    for name, key, value in [
        ("Vpc", "CidrBlock", "10.77.0.0/16"),
        ("Zone4", "CidrBlock", "10.77.4.0/24"),
        ("Firewall", "GroupDescription", "Who may reach a"),
        ("Group", "AutoScalingGroupName", "infer-cli-a"),
        ("GuardFunction", "FunctionName", "infer-cli-a-guard"),
        ("GuardClock", "Name", "infer-cli-a-guard"),
        ("HostRole", "Path", path),
        ("HostProfile", "Path", path),
    ]:
        assert made[name]["Properties"][key] == value
