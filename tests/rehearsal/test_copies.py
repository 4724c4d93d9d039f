"""A GPU host with a copy of the model on each GPU. llama.cpp stands in for vLLM."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from infer_cli.api.deploy.lookup import Registry
from infer_cli.aws.connect.restarts import HostEngine
from infer_cli.http.client import Client, Lane
from infer_cli.http.replies import CHAT
from infer_cli.reporting import Reporter
from tests.rig.serving import until

pytestmark = pytest.mark.slow
HI = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}


def test_copies_share_an_address_are_restarted_alone_and_keep_what_they_compiled(
    cli, cloud, hosts, hub, parts
):
    hub.put("model.safetensors", parts.model.read_bytes())
    hub.put("config.json", b"{}")
    hosts.faults["several_gpus"] = True
    words = ("--model", "smollm2-135m", "--instance-type", "g7e.12xlarge", "--cache-weights")
    status = cli("up", *words, "--yes", "--json").json
    assert (status["copies"], status["parallel"]) == (2, 1024)
    instance, host = hosts.only()
    assert (host.root / "var/lib/docker").readlink() == Path("/opt/dlami/nvme/docker")
    assert host.logs().count("Compiling a graph") == 2

    def tasks(copy):
        return (
            (host.root / f"var/log/units/infer-{copy}.service").read_text().count("processing task")
        )

    deployment = Registry(Reporter()).pick(None)
    endpoint = deployment.endpoint()
    with closing(Client(endpoint)) as client:

        def ask(copy):
            return client.complete(CHAT, HI, lane=Lane(endpoint.base_url, copy)).status

        first, second = tasks("engine"), tasks("engine-1")
        assert [ask(1) for _ in range(3)] == [200] * 3
        until(lambda: (tasks("engine"), tasks("engine-1")) == (first, second + 3))

        steady, stalled = host.process_with("vllm"), host.process_with("vllm-1").children()[0]
        config = host.root / "etc/infer/config.json"
        config.write_text(json.dumps({**json.loads(config.read_text()), "stall_seconds": 9}))
        host.process_with("watchdog.run").kill()
        stalled.suspend()
        until(lambda: not stalled.is_running())
        assert (ask(1), steady.is_running()) == (200, True)
        until(lambda: "infer-engine-1.service made no progress" in cli("logs").out)

    with closing(HostEngine(deployment.remote, Reporter())) as engine:
        engine.keep(engine.restart(["--max-num-seqs", "64"]))
    assert cli("status", "--json").json["parallel"] == 128
    assert host.process_with("vllm-1").cmdline()[-2:] == ["--max-num-seqs", "64"]

    hosts.terminate(instance)
    until(
        lambda: len(hosts.past_logs) == 1 and cli("status", "--json").json["state"] == "ready",
        300,
    )
    _, successor = hosts.only()
    assert successor.logs().count("Directly load the compiled graph") == 2
    assert successor.process_with("vllm-1").cmdline()[-2:] == ["--max-num-seqs", "64"]
    cli("down")
    cli("cache", "--clear", "--yes")
