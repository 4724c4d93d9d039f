"""`doctor`, live prices and `up`'s checks, against the emulator."""

import json
from pathlib import Path

import pytest

from infer_cli.aws import policy
from infer_cli.catalog.prices import Prices, snapshot
from scripts import refresh_prices

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]


def problems(report, level="error"):
    return {
        f["check"]: f"{f['message']} {f['fix']}" for f in report["findings"] if f["level"] == level
    }


def lacking(*actions):
    document = policy.document()
    for statement in document["Statement"]:
        statement["Action"] = [action for action in statement["Action"] if action not in actions]
    return document


def test_an_account_with_the_least_policy_is_healthy(cli, cloud):
    cloud.account.rights = policy.document()
    report = cli("doctor", "--json").json
    assert report["ok"]
    assert list(problems(report, "ok")) == [
        *("plan", "credentials", "permissions", "quota", "vpcs", "addresses", "zones", "weights")
    ]
    assert all(
        call.split(":")[1].startswith(("Get", "Describe", "Simulate")) for call in cloud.calls
    )


def test_every_problem_comes_at_once_from_doctor_and_from_up(cli, cloud):
    cloud.account.quotas = {"L-F678F1CE": 1, "L-0263D0A3": 1}
    cloud.account.rights = lacking("iam:PassRole", "lambda:CreateFunction")
    cloud.aws.ec2.allocate_address(Domain="vpc")
    image = cloud.aws.ec2.register_image(Name="image")["ImageId"]
    cloud.aws.ec2.run_instances(ImageId=image, InstanceType="t3.micro", MinCount=1, MaxCount=1)
    found = problems(cli("doctor", "--json", code=1).json)
    assert list(found) == ["permissions", "quota", "vpcs", "addresses"]
    assert "iam:PassRole, lambda:CreateFunction" in found["permissions"]
    assert "--quota-code L-1216C47A --desired-value 66" in found["quota"]
    assert "cannot launch today. --model gpt-oss-20b could" in found["quota"]
    assert "--instance-type r8g.large" in found["quota"]
    told = cli("up", "--yes", code=1).err
    assert all(f"error    {check}" in told for check in found)
    assert cloud.formation.stacks == []
    waived = [word for check in found for word in ("--skip-check", check)]
    assert "Add --yes" in cli("up", *waived, code=2).err


def test_cheapest_takes_what_the_quota_allows(cli, cloud, up):
    cloud.account.quotas = {}
    taken = up("--cheapest", "--model", "r1-distill-8b").json["instance_type"]
    assert taken.endswith((".large", ".xlarge"))  # of no more than five vCPUs
    assert "Attaching to" in cli("up", "--cheapest", "--model", "r1-distill-8b", "--no-wait").err
    assert (
        "Attaching to"
        in cli("up", "--build", "native", "--model", "r1-distill-8b", "--no-wait").err
    )


def test_a_check_that_is_denied_warns_and_goes_on(cli, cloud, up):
    refused = (
        "servicequotas:GetServiceQuota",
        "iam:SimulatePrincipalPolicy",
        "pricing:GetProducts",
    )
    cloud.refusals = dict.fromkeys(refused, "AccessDeniedException")
    cloud.refusals["ec2:DescribeInstanceTypeOfferings"] = "UnauthorizedOperation"
    warned = problems(cli("doctor", "--json").json, "warning")
    assert list(warned) == ["permissions", "quota", "vpcs", "addresses", "zones"]
    assert "from a snapshot of prices" in up().err


def test_a_refusal_that_hangs_on_a_condition_is_a_warning(cli, cloud):
    cloud.account.conditional = ("ec2:RunInstances",)
    cloud.account.under_organisation = ("iam:CreateRole",)
    warned = problems(cli("doctor", "--json").json, "warning")
    assert "ec2:RunInstances, iam:CreateRole" in warned["permissions"]


def test_one_who_may_do_everything_is_asked_about_no_resource(cli, cloud):
    assert "permissions" in problems(cli("doctor", "--json").json, "ok")
    assert cloud.calls.count("iam:SimulatePrincipalPolicy") <= 5  # the pages of one answer


def test_throttling_is_waited_out(cli, cloud, monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    cloud.account.throttles = {"servicequotas:GetServiceQuota": 2, "pricing:GetProducts": 1}
    run = cli("doctor", "--json")
    assert (problems(run.json, "warning"), run.err) == ({}, "")
    assert not any(cloud.account.throttles.values())


def test_logins(cli, cloud, monkeypatch):
    cloud.refusals["*"] = "ExpiredToken"
    assert "aws sso login" in problems(cli("doctor", "--json", code=1).json)["credentials"]
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    found = problems(cli("doctor", "--json", "--model", "typo", code=2).json)
    assert list(found) == ["region", "credentials", "plan"]
    told = cli("up", "--yes", code=1).err
    assert "No AWS region" in told
    assert "No AWS credentials" in told


def test_a_region_that_lacks_the_type_names_those_that_have_it(cli, cloud):
    found = problems(cli("doctor", "--host", "gpu", "--region", "eu-west-1", "--json", code=2).json)
    assert "No zone of eu-west-1 offers g6e.xlarge. These regions do: " in found["zones"]
    assert "eu-central-1" in found["zones"]


def test_no_capacity_is_explained_with_priced_alternatives(cli, cloud):
    cloud.capacity.refusal = "There is no Spot capacity available that matches your request."
    cloud.account.quotas["L-3819A6DF"] = 0
    told = cli("up", "--yes", "--spot", "--capacity-wait", "0s", code=1).err.partition("Error: ")[2]
    assert "No zone of us-east-1 has capacity" in told
    assert told.count(" an hour, about $") == 3
    assert "g6e" not in told
    assert cloud.everything() == []


def test_prices_are_live_with_a_login(cli, cloud, up):
    cloud.account.markup = 2
    words = ("plan", "--instance-type", "r8a.48xlarge", "--region", "eu-central-1", "--json")
    found, usual = cli(*words, "--spot").json, snapshot().on_demand["r8a.48xlarge"]
    assert (found["prices"]["source"], found["prices"]["region"]) == ("live", "eu-central-1")
    kinds = ("", "spot_", "savings_plan_1y_", "savings_plan_3y_")
    shares = [found["options"][0][f"{kind}usd_per_hour"] / usual for kind in kinds]
    assert (shares, found["purchase"]) == (pytest.approx([2, 0.4, 0.75, 0.5], abs=1e-3), "spot")
    assert "$5.18 an hour, from live prices for us-east-1" in up().err
    assert cli("status", "--json").json["usd_per_hour"] == 5.1794
    cloud.calls.clear()
    assert cli(*words, "--offline").json["prices"]["source"] == "snapshot"
    assert cloud.calls == []


def test_the_script_refreshes_the_snapshot(cloud):
    refresh_prices.refresh(Path("prices.json"))
    fresh = Prices(**json.loads(Path("prices.json").read_text()))
    assert fresh.on_demand == pytest.approx(snapshot().on_demand, rel=1e-3)
    assert (fresh.disk, fresh.live) == (pytest.approx(snapshot().disk), False)
    assert set(fresh.spot) == set(fresh.savings_3y) == set(fresh.on_demand)
