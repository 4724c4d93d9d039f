import json
import re
from pathlib import Path

import pytest

from tests.rig.command import ROOT, Running

pytestmark = pytest.mark.slow
LIMIT = 51200
SPARE = 1500  # for long tags and engine arguments
PRESETS = (
    "GravitonLlamaStack",
    "EpycLlamaStack",
    "GpuVllmStack",
    "GpuOllamaStack",
    "SpotFleetStack",
)


def size_as_sent(cdk, name):
    return len(cdk("synth", "--app", Path("assembly").absolute(), name).ends().out.encode())


def test_every_model_on_every_host_that_it_fits_is_within_the_limits(cdk):
    Running(ROOT / "tests/catalog_app.py", "assembly", program=["python"]).ends()
    sizes = {}
    for path in Path("assembly").glob("*.template.json"):
        template = json.loads(path.read_text())
        sizes[path.name.split(".")[0]] = len(json.dumps(template))
        hosts = [r for r in template["Resources"].values() if r["Type"].endswith("LaunchTemplate")]
        assert len(json.dumps(hosts[0]["Properties"]["LaunchTemplateData"]["UserData"])) < 8000
    assert len(sizes) > 80
    # As YAML, which is how the cdk command sends them: the longest of each kind.
    for kind in {name.partition("-")[0] for name in sizes}:
        longest = max((name for name in sizes if name.startswith(kind)), key=sizes.get)
        assert sizes[longest] < size_as_sent(cdk, longest) < LIMIT - SPARE


def test_a_fleet_with_a_load_balancer_fits(cdk):
    certificate = f"arn:aws:acm:us-east-1:123456789012:certificate/{'1' * 36}"
    asked = [f"certificate-arn={certificate}", "domain=llm.example.com", "hosts=100", "budget=500"]
    asked += ["cache-weights=true", "allow=192.0.2.0/24", "ttl=8h", "idle=1h"]
    template = (
        cdk("synth", "SpotFleetStack", *(w for pair in asked for w in ("-c", pair))).ends().out
    )
    assert "least_outstanding_requests" in template
    assert len(template.encode()) < LIMIT - SPARE


def test_an_oversize_template_is_explained_and_nothing_is_made(cdk, cloud):
    many = ",".join(f"192.0.2.{n}" for n in range(60))
    run = cdk("deploy", "GravitonLlamaStack", "-c", f"allow={many}", "--require-approval", "never")
    assert "larger than 50KiB" in run.ends(1).err
    assert cloud.everything() == []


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
    assert '"lifetime": 172800' in template
    assert "no weights for vllm" in cdk("deploy", "GpuVllmStack", *context).ends(1).err
    assert "Did you mean ttl" in cdk("synth", "-c", "tttl=2h").ends(1).err
