"""The real cdk command, against an emulated account that has no bootstrap."""

import re
import sys
import time
from pathlib import Path

import pytest

from tests.rig.command import ROOT
from tests.rig.deployments import deployed
from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]
APP = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from infer_cli import Options
from infer_cli.stacks import GravitonLlamaStack
import aws_cdk as cdk

app = cdk.App(builtin_cloud_formation_validation=False)
allow = tuple(f"192.0.2.{{n}}" for n in range(30))
stack = GravitonLlamaStack(app, "Mine", options=Options(allow=allow, ttl="30m"))
stack.add_metadata("notes", "x" * 20_000)
app.synth()
"""
PRESETS = (
    "GravitonLlamaStack",
    "EpycLlamaStack",
    "GpuVllmStack",
    "GpuOllamaStack",
    "SpotFleetStack",
)


def test_a_users_app_deploys_a_large_template_and_keeps_its_staging_stack(cli, cloud, cdk, up):
    Path("mine.py").write_text(APP)
    app = ("--app", f"{sys.executable} {Path('mine.py').absolute()}")
    deployed(cdk("deploy", "Mine", *app, "--require-approval", "never"), cloud)
    (stack,), (staging,) = cloud.formation.stacks, cloud.formation.staging
    assert (stack.status, staging.status) == ("CREATE_COMPLETE", "CREATE_COMPLETE")
    assert len(stack.body) > 51200
    cloud.tick(time.time())  # the guard runs from the zip that the cdk command made

    up("--name", "other")
    assert [found["name"] for found in cli("ls", "--json").json] == ["Mine", "other"]
    assert "in use by Mine" in cli("down", "other").err
    cdk("destroy", *app, "--force").ends()  # with no name, as if the app had one stack
    assert cloud.formation.all_live() == [staging]
    cli("down", "Mine")
    assert cloud.everything() == []


def test_an_update_replaces_a_host_only_if_it_must_and_keeps_the_address_and_spend(cli, cloud, cdk):
    deploy = ("deploy", "GravitonLlamaStack", "--require-approval", "never")
    deployed(cdk(*deploy), cloud)
    (stack,), (first,) = cloud.formation.stacks, cloud.running()
    cloud.tick(time.time() + 1000)
    before = cli("status", "--json").json
    cdk(*deploy, "-c", "budget=30").ends()
    assert (cloud.running(), cli("status", "--json").json["budget_usd"]) == ([first], 30)

    run = cdk(*deploy, "-c", "budget=30", "-c", "context=4096")
    until(lambda: sum(name.startswith("Signal") for name in list(stack.values)) == 2, 600)
    until(lambda: cloud.running() not in ([], [first]))
    deployed(run, cloud)
    cloud.tick(time.time() + 1060)
    after = cli("status", "--json").json
    assert (stack.status, after["context"]) == ("UPDATE_COMPLETE", 4096)
    assert after["base_url"] == before["base_url"]
    assert after["usd_so_far"] > before["usd_so_far"] > 0.7
    assert "does not record who started it" in cli("down", "--yes", code=1).err
    cli("down", "GravitonLlamaStack")
    assert cloud.everything() == []


def test_cdk_deploy_is_told_of_a_quota_within_a_minute(cloud, cdk):
    cloud.capacity.refusal = "You have requested more vCPU capacity than your vCPU limit of 5"
    run = cdk("deploy", "GravitonLlamaStack", "--require-approval", "never")
    until(cloud.groups, 600)
    cloud.tick(time.time() + 60)
    assert "your vCPU limit of 5" in run.ends(1).err
    assert cloud.billing() == []


def test_each_preset_serves_the_70b_with_no_options(cdk, tmp_path):
    assert cdk("ls").ends().out.split() == list(PRESETS)
    templates = [(tmp_path / f"cdk.out/{name}.template.json").read_text() for name in PRESETS]
    assert [re.search(r"infer-cli: r1-distill-70b on ([\w.]+)", text)[1] for text in templates] == [
        *("c8g.16xlarge", "m8a.16xlarge", "g6e.xlarge", "g6e.xlarge", "c8g.16xlarge")
    ]


def test_context_fails_only_the_preset_that_it_does_not_suit(cdk):
    context = ("-c", "model=r1-671b", "-c", "ttl=48h")
    template = cdk("synth", "EpycLlamaStack", *context).ends().out
    assert "InstanceType: r8a.16xlarge" in template
    assert '"lifetime":172800' in template
    assert "no weights for vllm" in cdk("deploy", "GpuVllmStack", *context).ends(1).err
    assert "Did you mean ttl" in cdk("synth", "-c", "tttl=2h").ends(1).err
