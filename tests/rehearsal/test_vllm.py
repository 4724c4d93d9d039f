"""GPU hosts, whose unit starts real vLLM on the CPU."""

import csv
import json
import time
from pathlib import Path

import pytest

from tests.rehearsal.proxy import check_proxy
from tests.rig.command import Running, infer
from tests.rig.engines import files_in
from tests.rig.host.rehearsal import stop
from tests.rig.serving import until

pytestmark = pytest.mark.slow


def test_private_vllm_with_a_gated_model(cli, cloud, hosts, hub, safetensors, session_plugin):
    hub.put("original/consolidated.safetensors", b"twice the size")
    hub.token = "hf_" + "b" * 34
    cloud.aws.secretsmanager.create_secret(Name="hub", SecretString=hub.token)
    vpc, _, subnet = cloud.make_vpc()
    words = ("--model", "llama-3.1-8b", "--engine", "vllm", "--quant", "BF16", "--parallel", "2")
    words += ("--context", "4096")
    words += ("--private", "--vpc-id", vpc, "--subnet-id", subnet, "--hf-token-secret", "hub")
    cloud.address_lookup.text, hosts.faults = "never asked", {"bare": True, "local_disks": 2}
    assert infer("up", *words, "--yes", "--json").json["state"] == "ready"
    assert cloud.aws.ec2.describe_addresses()["Addresses"] == []
    assert {name for name, _ in hub.served} == safetensors
    assert hub.token not in hosts.only()[1].logs()
    signed = json.loads((hosts.only()[1].io / "disks.json").read_text())
    assert sorted(signed) == ["/dev/md/infer", "/dev/nvme0n1", "/dev/nvme1n1"]

    assert (
        "/opt/dlami/nvme/infer/config.json"
        in infer("ssh", "--", "echo /opt/dlami/nvme/infer/*").out
    )
    Path("in.csv").write_text("text\nWhat is the capital of France?\n")
    batch = ("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}", "--temperature", "0")
    infer(*batch, "--name", "GpuVllmStack")
    assert "Paris" in Path("out.csv").read_text()
    tunnel = Running("tunnel").says("has the key")
    try:
        check_proxy("llama-3.1-8b", slots=2)
    finally:
        stop(tunnel)
    assert cloud.calls.count("ssm:StartSession") == cloud.calls.count("ssm:TerminateSession")
    cli("down")
    assert cloud.everything() == ["hub", vpc]


def test_a_detached_job_labels_its_rows_with_an_adapter(cli, cloud, hosts, hub, parts):
    """The scripted model would reason and then say "positive". Its adapter says "negative"."""
    hub.files.clear()
    for name, data in files_in(parts.scripted / "r1").items():
        hub.put(name, data)
    Path("in.csv").write_text("text\none\ntwo\nthree\n")
    job = ("--prompt", "{{ text }}", "--labels", "positive,negative", "--job-name", "moods")
    model = ("--model", "example/r1", "--engine", "vllm", "--lora", parts.scripted / "adapter")
    cli("batch", "in.csv", "-o", "out.csv", *job, *model, "--parallel", 2, "--detach", "--yes")
    until(cloud.running)
    until(lambda: not cloud.running(), 600)
    cloud.tick(time.time())
    until(lambda: not cloud.formation.live())
    cli("results", "moods")
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["text"], row["label"]) for row in rows] == [
        (text, "negative") for text in ("one", "two", "three")
    ]
    assert cloud.billing() == []
