import json
import re

import pytest

from infer_cli.aws import findings, policy, quotas, state
from infer_cli.aws.findings import Allowance
from infer_cli.runtime import refusals
from tests.rig.aws.group import NO_CAPACITY, NO_SPOT
from tests.rig.command import ROOT

STANDARD, GPU_SPOT = quotas.vcpu_quota("c8g.large", False), quotas.vcpu_quota("g6.xlarge", True)


@pytest.mark.parametrize(
    ("limit", "used", "needed", "level", "wanted"),
    [
        (64, 0, 64, "ok", ""),
        (64, 2, 64, "error", "66"),
        (5, 0, 4, "ok", ""),
        (0, 0, 4, "error", "4"),
    ],
)
def test_a_quota_counts_what_is_in_use(limit, used, needed, level, wanted):
    found = findings.room("quota", STANDARD, Allowance(limit, used), needed, "eu-west-1")
    assert (found.level, found.fix.rpartition("--desired-value ")[2]) == (level, wanted)


def test_each_instance_draws_on_its_own_quota():
    sizes = {
        "t3.micro": 2,
        "im4gn.large": 2,
        "m7i-flex.large": 2,
        "g6e.xlarge": 4,
        "gr6.4xlarge": 16,
    }
    sizes |= dict.fromkeys(["inf2.xlarge", "trn1.2xlarge", "hpc7g.4xlarge", "mac2.metal"], 100)
    running = [{"InstanceType": name} for name in sizes]
    running += [{**instance, "InstanceLifecycle": "spot"} for instance in running[2:]]
    assert [findings.vcpus_in_use(running, sizes, q) for q in (STANDARD, GPU_SPOT)] == [6, 20]


INTERNET = {"DestinationCidrBlock": "0.0.0.0/0", "GatewayId": "igw-1", "State": "active"}
NAT = {"DestinationCidrBlock": "0.0.0.0/0", "NatGatewayId": "nat-1", "State": "active"}
LOCAL = {"DestinationCidrBlock": "10.0.0.0/16", "GatewayId": "local", "State": "active"}


@pytest.mark.parametrize(
    ("own", "main", "private", "zone", "errors"),
    [
        ([INTERNET], [LOCAL], False, "az1", []),
        (None, [LOCAL, NAT], True, "az1", []),
        ([LOCAL], [NAT], True, "az1", ["no default route through a NAT"]),
        ([NAT | {"State": "blackhole"}], [], True, "az1", ["no default route through a NAT"]),
        ([INTERNET], [], True, "az1", ["no default route through a NAT"]),
        ([NAT], [], False, "az3", ["does not offer", "through an internet gateway"]),
    ],
)
def test_subnets(own, main, private, zone, errors):
    tables = [{"Associations": [{"Main": True}], "Routes": main}]
    tables += [{"Associations": [{"SubnetId": "s"}], "Routes": own}] * (own is not None)
    listed = [{"SubnetId": "s", "AvailabilityZoneId": zone}]
    found = findings.subnet(
        "s", listed, tables, private=private, instance_type="t", offered=["az1"]
    )
    told = [finding.message for finding in found if finding.level == "error"]
    assert all(words in message for words, message in zip(errors, told, strict=True))


QUOTA = "You have requested more vCPU capacity than your current vCPU limit of 5"
SPOT_QUOTA = "Max spot instance count exceeded."


@pytest.mark.parametrize(
    ("messages", "falls_back", "had_hosts", "hopeless"),
    [
        (["Invalid IAM Instance Profile"] * 9, False, False, None),
        ([NO_CAPACITY, NO_SPOT] * 9, False, False, None),
        ([QUOTA], False, False, QUOTA),
        ([QUOTA], False, True, None),
        ([QUOTA, NO_CAPACITY], False, False, None),
        ([SPOT_QUOTA], False, False, SPOT_QUOTA),
        ([SPOT_QUOTA], True, False, None),
    ],
)
def test_only_a_refusal_that_cannot_pass_ends_the_wait(messages, falls_back, had_hosts, hopeless):
    assert refusals.hopeless(messages, falls_back, had_hosts) == hopeless


def test_an_account_on_the_free_plan_is_told_at_once():
    said = "InvalidParameterCombination - The specified instance type is not eligible for Free Tier"
    assert "paid plan" in state.launch_failure(said, "us-east-1", None).fix


def test_the_manual_has_the_policy_and_it_fits_in_a_managed_one():
    assert json.loads((ROOT / "docs/policy.json").read_text()) == policy.document()
    for purpose, document in policy.documents().items():
        assert json.loads((ROOT / f"docs/policy-{purpose}.json").read_text()) == document
    assert len(json.dumps(policy.document(), separators=(",", ":"))) <= 6144


def test_the_policy_has_every_call_that_the_commands_make():
    source = "".join(path.read_text() for path in (ROOT / "infer_cli/aws").glob("*.py"))
    called = set(re.findall(r'"([a-z0-9-]+:[A-Z][A-Za-z0-9]+)"', source))
    granted = [action for rights in policy.RIGHTS for action in rights.actions.split()]
    # Identity needs no right. Those for a user's own buckets depend on the bucket.
    needed = {action for action in called if not action.startswith(("sts:", "s3:", "aws:", "tag:"))}
    assert len(needed) > 30
    assert [
        a for a in needed if not any(re.fullmatch(g.replace("*", ".*"), a) for g in granted)
    ] == []
