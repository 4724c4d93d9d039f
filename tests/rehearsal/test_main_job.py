"""The whole story, with real user-data booting real nginx and llama.cpp."""

import csv
import json
import re
import signal
from pathlib import Path

import pytest

from tests.rehearsal.proxy import check_proxy, shell
from tests.rig.command import Running, infer
from tests.rig.deployments import NAME
from tests.rig.host.hosts import CALLER
from tests.rig.host.rehearsal import EMAILS, SMALL
from tests.rig.hub import COMMIT
from tests.rig.serving import until

pytestmark = pytest.mark.slow
STAGES = ("address", "keys", "cpu", "packages", "build", "download", "load", "proxy")


def state(cli):
    return cli("status", "--json").json["state"]


def test_up_use_reboot_and_down(cli, cloud, hosts, hub):
    hosts.faults["dnf_failures"] = 1
    first = Running("up", "--model", "r1-distill-70b", typed="y\n").says("is launched")
    first.process.send_signal(signal.SIGINT)
    first.ends(130)
    assert "c8g.16xlarge" in first.err
    assert "$2.59 an hour" in first.err
    assert first.err.splitlines()[-1].startswith(f"{NAME} is still billing $2.59 an hour")

    again = infer("up", "--model", "r1-distill-70b")
    assert f"Attaching to {NAME}" in again.err
    assert len(cloud.formation.stacks) == 1
    for stage in STAGES:
        assert any(f"  {stage} (" in line and "done in" in line for line in again.err.splitlines())
    assert "): started" not in again.err

    assert json.loads(shell(again.out.splitlines()[-1]))["choices"][0]["message"]["content"]
    variables = cli("env", "--json").json
    check_proxy("r1-distill-70b")

    status = cli("status", "--json").json
    assert status["engine_command"][0] == "/opt/infer/llama/llama-server"
    assert "/var/lib/infer/models/m-Q4_0-00001-of-00003.gguf" in status["engine_command"]
    assert status["cpu_features"]
    facts = cloud.aws.ssm.get_parameter(Name=f"/infer-cli/{NAME}/facts")["Parameter"]["Value"]
    assert json.loads(facts)["revision"] == COMMIT

    _, host = hosts.only()
    assert (host.root / "sys/kernel/mm/transparent_hugepage/enabled").read_text() == "always"
    commands = [" ".join(words) for words in host.commands().values()]
    public = [first.err, again.out, again.err, cli("logs").out, host.logs(), *commands, facts]
    public += [cloud.formation.stacks[0].body, (host.root / "var/lib/user-data").read_text()]
    assert not [text for text in public if variables["OPENAI_API_KEY"] in text]
    engine = host.process_with("--alias")
    assert engine.uids().effective != 0

    refused = infer("up", "--model", "r1-distill-8b", "--host", "graviton", "--yes", code=2)
    assert (
        f"infer-cli down {NAME} --region us-east-1 && infer-cli up --model r1-distill-8b"
        in refused.err
    )

    downloads, installs = len(hub.served), (host.io / "dnf.calls").read_text()
    opened = cli("logs").out.count(" proxy (")
    assert host.run_user_data_again() == 0
    until(lambda: cli("logs").out.count(" proxy (") == opened + 2)
    assert engine.is_running()
    host.cut_power()
    assert state(cli) == "unreachable"
    host.power_on()
    until(lambda: state(cli) == "ready")
    assert (len(hub.served), (host.io / "dnf.calls").read_text()) == (downloads, installs)
    assert cli("env", "--json").json == variables

    infer("batch", *EMAILS, "--name", NAME, "--limit", "2")
    assert (
        "Paris" in infer("chat", "--temperature", "0", stdin="What is the capital of France?").out
    )
    assert infer("down", "--json").json["removed"] == [NAME]
    assert cloud.everything() == []


def test_batch_goes_up_outlives_its_host_and_comes_down(cli, cloud, hosts):
    run = Running("batch", *EMAILS, *SMALL, "--yes", "--json", "--concurrency", "1")
    run.says("Batch...")
    lost, _ = hosts.only()
    hosts.terminate(lost)
    run.ends()

    assert "The server does not answer" in run.err
    assert (run.json["rows"], run.json["failed"]) == (8, 0)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines(keepends=True)))
    assert [row["id"] for row in rows] == [f"made-up-0{n}" for n in range(1, 9)]
    assert all(row["order_number"].isdigit() and not row["error"] for row in rows)
    assert cloud.everything() == []

    assert cli("batch", *EMAILS, *SMALL, "--json").json["reused"] == 8
    assert len(cloud.formation.stacks) == 1


def test_cdk_deploy_then_attach_then_destroy(cli, cloud, hosts, cdk):
    deployed = cdk("deploy", NAME, "--require-approval", "never").ends()
    assert f"infer-cli allow {NAME}" in deployed.err
    assert "sts:AssumeRole" not in cloud.calls
    assert not [call for call in cloud.calls if call.startswith("ecr:")]
    assert [stack.status for stack in cloud.formation.staging] == ["CREATE_COMPLETE"]
    instance, _ = hosts.only()

    status = cli("status", "--json").json
    assert (status["state"], status["seconds_left"]) == ("unreachable", None)
    assert "infer-cli allow" in infer("up", "--model", "r1-distill-70b", typed="n\n", code=1).err
    attached = infer("up", "--model", "r1-distill-70b", "--json", typed="y\n")
    assert f"Admit this machine, {CALLER}/32" in attached.err
    assert attached.json["state"] == "ready"

    assert "no changes" in cdk("deploy", NAME, "--require-approval", "never").ends().err
    assert hosts.only()[0] == instance
    cdk("destroy", NAME, "--force").ends()
    assert cloud.billing() == []
    assert "left behind" in cli("down", NAME).err
    assert cloud.everything() == []


def test_a_host_pins_a_pull_request_and_caches_it_under_its_commit(cloud, hosts, hub, cdk, cli):
    hub.revisions["refs/pr/1"] = commit = "2" * 40
    cli("cache", "--create")
    flags = ("-c", "revision=refs/pr/1", "-c", "cache-weights=true")
    cdk("deploy", NAME, *flags, "--require-approval", "never").ends()
    (cached,) = until(lambda: cli("cache", "--json").json["weights"])
    assert (cached["revision"], cached["quant"]) == (commit, "Q4_0")
    assert hub.resolved == 3 < len(hub.served)


def test_compare_starts_each_model_once_under_one_budget_and_removes_them(cli, cloud, hosts):
    Path("in.csv").write_text("text,kind\n" + "I love it,glad\nI hate it,cross\n" * 5000)
    words = (
        "--model",
        "r1-distill-7b",
        "--model",
        "r1-distill-8b",
        "--context",
        512,
        "--budget",
        5,
    )
    words += ("--prompt", "{{ text }}", "--prompt", "Mood: {{ text }}", "--sample", 4)
    words += ("--host", "graviton", "--labels", "glad,cross", "--truth", "kind", "--json")
    run = infer("compare", "in.csv", *words, typed="y\n")
    assert [(one["rows"], one["failed"]) for one in run.json["candidates"]] == [(4, 0)] * 4
    assert all(one["usd_total"] > 0 for one in run.json["candidates"])
    assert (run.err.count("Start them?"), "Start it?" in run.err) == (1, False)
    assert re.search(r"Budget +\$4\.9\d", run.err)
    assert (len(hosts.past_logs), cloud.everything()) == (2, [])
    assert cli("compare", "in.csv", *words).json["usd"] == 0
