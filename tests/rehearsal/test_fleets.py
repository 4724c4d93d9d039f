"""Two hosts with real llama.cpp: attached, and with a detached job."""

import csv
import json
import re
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.rig.command import Running
from tests.rig.host.rehearsal import EMAILS
from tests.rig.jobs import BUCKET
from tests.rig.serving import until

pytestmark = pytest.mark.slow
# A job's shard fills a host's slots, so with the usual 16 the example's rows would make only one.
FLEET = ("--model", "r1-distill-70b", "--hosts", 2, "--parallel", 4, "--yes")


def answered(sandbox):
    return len(re.findall("release: .*stop processing", sandbox.logs()))


def stages(cli):
    return sorted(host["stage"] for host in cli("status", "--json").json["hosts"])


def check_output():
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines(keepends=True)))
    assert [row["id"] for row in rows] == [f"made-up-0{n}" for n in range(1, 9)]
    assert all(row["order_number"].isdigit() for row in rows)


def test_requests_spread_a_host_drains_and_its_successor_skips_the_hub(cli, cloud, hosts, hub):
    status = cli("up", *FLEET, "--cache-weights", "--json").json
    assert {host["stage"] for host in status["hosts"]} == {"ready"}
    (spot,) = (host["id"] for host in status["hosts"] if host["purchase"] == "spot")

    def counts():
        return [answered(sandbox) for sandbox in hosts.sandboxes.values()]

    before = counts()
    cli("batch", *EMAILS, "--name", "SpotFleetStack", "--concurrency", 4)
    check_output()
    assert all(now > was for now, was in zip(counts(), before, strict=True))

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    tunnel, before = Running("tunnel", "--port", port).says("has the key"), counts()
    key = {"Authorization": f"Bearer {cli('env', '--json').json['OPENAI_API_KEY']}"}

    with ExitStack() as held:  # each connection stays open, so the next finds its host busy
        for _ in range(4):
            web = held.enter_context(httpx.Client(headers=key, timeout=120))
            body = {"prompt": "a", "max_tokens": 5, "ignore_eos": True}
            assert web.post(f"http://127.0.0.1:{port}/v1/completions", json=body).status_code == 200
    assert [now - was for now, was in zip(counts(), before, strict=True)] == [2, 2]
    tunnel.process.send_signal(signal.SIGINT)
    tunnel.ends()

    hosts.noticed.add(spot)
    until(lambda: stages(cli) == ["draining", "ready"])
    health = f"https://{cloud.addresses[spot]}/health"
    assert httpx.get(health, verify=False, trust_env=False).status_code == 503
    until(lambda: "files.json" in str(cloud.aws.s3.list_objects_v2(Bucket=BUCKET)))
    served = len(hub.served)
    hosts.terminate(spot)
    until(lambda: stages(cli) == ["ready", "ready"], 300)
    assert len(hub.served) == served

    # A damaged copy is noticed, and the hub is used instead.
    part = next(
        o["Key"]
        for o in cloud.aws.s3.list_objects_v2(Bucket=BUCKET)["Contents"]
        if o["Key"].endswith(".gguf")
    )
    cloud.aws.s3.put_object(Bucket=BUCKET, Key=part, Body=b"GGUF")
    cli("scale", 3, "--yes")
    until(lambda: "the cache is damaged" in cli("logs", "-n", 999).out, 300)
    assert len(hub.served) > served

    (kept,) = cli("down", "--json").json["kept"]
    assert (kept["kind"], cloud.everything()) == ("weights cache", [])
    assert cli("cache", "--json").json["weights"][0]["quant"] == "Q4_0"
    cli("cache", "--clear")
    assert cli("cache", "--json").json["weights"] == []


def test_a_detached_job_outlasts_two_failed_boots_and_its_hosts_go_by_themselves(cli, cloud, hosts):
    hosts.next_faults = [{"cpu_flags": "fp"}, {"installed": ["awscli-2"], "dnf_failures": 99}]
    cli("batch", *EMAILS, *FLEET, "--detach", "--job-name", "emails")
    until(lambda: len(hosts.past_logs) == 2 and len(hosts.sandboxes) == 2)
    listed = cloud.aws.ec2.describe_tags(Filters=[{"Name": "key", "Values": ["infer-cli:boot"]}])
    failures = re.findall(r"Boot failed in stage (\w+)", str(listed))
    assert (sorted(failures), cloud.formation.stacks[0].status[:7]) == (["cpu", "setup"], "CREATE_")
    cloud.tick(time.time() + 60)  # the guard meters only the hosts that it sees
    until(lambda: not cloud.running(), 600)
    cloud.tick(time.time())
    until(lambda: not cloud.formation.live())
    assert cloud.billing() == []
    assert "Shard 1" in "".join(hosts.past_logs)
    (job,) = cli("jobs", "--json").json
    assert (job["state"], job["usd_so_far"] > 0) == ("done", True)
    cli("results", "emails")
    check_output()
    assert "then deleted" in cli("results", "emails", "-o", "out.jsonl", code=1).err
    assert cli("batch", *EMAILS, *FLEET, "-o", "out.jsonl", "--json").json["sent"] == 0
    records = map(json.loads, Path("out.jsonl").read_text().splitlines())
    usages = [record["response"]["body"]["usage"] for record in records]
    cached = sorted(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert cached[2] > 10  # only the first row on each host reads the prompt's start
    assert cloud.everything() == []
