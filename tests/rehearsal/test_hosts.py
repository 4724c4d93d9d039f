"""The other hosts and engines, and the ways in."""

import io
import json
import os
import socket
import zipfile
from pathlib import Path

import httpx
import pytest

from tests.rehearsal.proxy import check_proxy
from tests.rig.command import Running, infer
from tests.rig.host.rehearsal import failure_in, stop
from tests.rig.jobs import BUCKET
from tests.rig.samples.options import ODD
from tests.rig.serving import until

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(url, **how):
    try:
        return httpx.get(url, trust_env=False, timeout=30, **how)
    except httpx.HTTPError:
        return None


def test_epyc_with_ssh_logs_a_tunnel_and_a_watchdog(cli, cloud, hosts, hub):
    for name, data in list(hub.files.items()):
        hub.put(name.replace("Q4_0", "BF16"), data)
    words = ("--model", "r1-671b", "--quant", "BF16", "--context", "2048", "--reserve-cores", "1")
    words += ("--engine-arg=--reasoning-budget-message", "--engine-arg", ODD, "--spot")
    hosts.next_faults = [{"bare": True}]
    status = cli("up", *words, "--yes", "--json").json
    assert (status["name"], status["instance_type"]) == ("EpycLlamaStack", "r8a.48xlarge")
    assert status["engine_command"][-1] == ODD
    instance, host = hosts.only()
    engine = host.process_with("--alias")
    assert engine.cpu_affinity() == sorted(os.sched_getaffinity(0))[1:4]

    assert infer("ssh", "--", "id", "-un").out == "ec2-user\n"
    assert (
        infer("ssh", "EpycLlamaStack", "cat; echo no >&2; exit 7", stdin="in", code=7).out == "in"
    )
    assert "/dev/pts/" in infer("ssh", typed="tty\nexit\n").out
    following = Running("logs", "--follow")
    until(lambda: "model loaded" in following.out)
    assert "build the engine): done" in stop(following).out

    config = host.root / "etc/infer/config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "stall_seconds": 5}))
    host.process_with("watchdog.run").kill()
    engine.suspend()
    until(lambda: "made no progress" in cli("logs").out)
    until(lambda: cli("status", "--json").json["state"] == "ready")
    assert not engine.is_running()

    cloud.address_lookup.text = "198.51.100.9"
    for command in (["ssh", "--", "true"], ["chat", "-m", "Hi"]):
        assert "This machine's address is 198.51.100.9" in infer(*command, code=1).err
    cli("allow")
    infer("ssh", "--", "true")
    assert hosts.only()[0] == instance

    pinned = {"Key": "infer-cli:ssh-key", "Value": "ssh-ed25519 AAAA"}
    cloud.aws.ec2.create_tags(Resources=[instance], Tags=[pinned])
    assert "host key differs" in infer("ssh", "--", "true", code=1).err

    port = free_port()
    tunnel = Running("tunnel", "--port", port).says("keeps trying")
    hosts.next_faults = [{"cpu_flags": "avx2 avx512f avx512vbmi"}]
    hosts.terminate(instance)
    until(lambda: (reply := get(f"http://127.0.0.1:{port}/health")) and reply.is_success, 300)
    assert "lacks avx512_vnni, avx512_bf16" in failure_in(hosts.past_logs[1])["cpu"]
    assert get(f"http://127.0.0.1:{port}/v1/models").status_code == 401
    assert "still billing" in stop(tunnel).err.splitlines()[-1]
    cli("down")
    assert cloud.everything() == []


def chats_outlive_their_host(cli, cloud, hosts, password):
    """Gives the host that then runs. The cdk command made no bucket, so the first host did."""
    place = {"Bucket": BUCKET, "Key": "chats/EpycLlamaStack/database.zip"}

    def page(path):
        return json.loads(infer("ssh", "--", f"curl -s '127.0.0.1:3000/{path}'").out)

    def saved():
        copy = cloud.aws.s3.get_object(**place)["Body"].read()
        return zipfile.ZipFile(io.BytesIO(copy)).read("webui.db")

    page(f"chats?password={password}&title=holiday")
    until(lambda: b"holiday" in saved())
    assert (hosts.only()[1].root / "etc/infer/key").read_bytes().strip() not in saved()

    # The next host finds what an earlier deployment would have left, which had another password.
    assert "no copy" not in cli("stop", "EpycLlamaStack").err
    with zipfile.ZipFile(earlier := io.BytesIO(), "w") as copy:
        copy.writestr("webui.db", saved())
        copy.writestr("infer-cli.json", '{"version": 1, "deployment": "an earlier one"}')
    cloud.aws.s3.put_object(**place, Body=earlier.getvalue())
    admin = cloud.formation.stacks[0].values["Admin"]
    cloud.aws.secretsmanager.put_secret_value(SecretId=admin, SecretString="another")
    cli("start", "--yes")
    assert page("chats?password=another") == ["holiday"]
    assert page("api/models")["data"], "it must use the new host's key"

    # A shutdown saves the last chat, and a blank disk of the same deployment gets it back.
    page("chats?password=another&title=taxes")
    stops = "systemctl stop infer-chats.service && systemctl stop infer-webui.service"
    blank = "rm -r /var/lib/infer/webui /var/lib/infer/webui.restored"
    infer("ssh", "--", f"sudo -n sh -c '{stops} && {blank} && /opt/infer/boot.sh webui.run'")
    assert page("chats?password=another") == ["holiday", "taxes"]
    return hosts.only()[1]


def test_ollama_with_the_web_ui(cli, cloud, hosts, hub, parts, cdk):
    hosts.faults["cores"] = 1  # Ollama's threads spin while they wait for each other
    hub.put("ollama.gguf", parts.model.read_bytes())
    context = ("engine=ollama", "webui=true", "context=1024", "parallel=2", "allow=203.0.113.7")
    flags = [word for pair in context for word in ("-c", pair)]
    cdk("deploy", "EpycLlamaStack", *flags, "--require-approval", "never").ends()
    check_proxy("r1-distill-70b", slots=2, other_routes=False)
    assert "exceeds the context" in infer("chat", stdin="word " * 1100, code=1).err

    _, host = hosts.only()
    loaded = json.loads(infer("ssh", "--", "curl -s 127.0.0.1:11434/api/ps").out)["models"]
    assert [model["context_length"] for model in loaded] == [1024]
    crashed = host.process_with("serve")
    for process in (*crashed.children(), crashed):
        process.kill()
    until(lambda: host.process_with("runner") and cli("status", "--json").json["state"] == "ready")

    api, page = free_port(), free_port()
    tunnel = Running("tunnel", "--port", api, "--webui-port", page).says("has the key")
    assert get(f"http://127.0.0.1:{page}/api/models").json()["data"][0]["id"] == "r1-distill-70b"
    stop(tunnel)
    password = cli("env", "--json").json["WEBUI_PASSWORD"]
    assert f"WEBUI_ADMIN_PASSWORD={password}" in (host.root / "etc/infer/webui.env").read_text()
    assert password not in cloud.formation.stacks[0].body + host.logs()

    host = chats_outlive_their_host(cli, cloud, hosts, password)

    # Without an admin, the web UI's first visitor could claim it.
    host.add_faults(no_admin=True)
    infer("ssh", "--", "sudo -n systemctl restart infer-webui.service")
    stage = infer("ssh", "--", "sudo -n /opt/infer/boot.sh webui.run", code=1)
    assert "did not make its admin" in stage.err
    until(lambda: not host.process_with("webui"))

    assert "chats are deleted" in infer("down", "EpycLlamaStack", typed="n\n", code=1).err
    assert cloud.running()
    assert "chats are deleted" in cli("down", "EpycLlamaStack").err
    assert "Contents" not in cloud.aws.s3.list_objects_v2(Bucket=BUCKET)
    assert cloud.everything() == []


def test_gpu_ollama_with_weights_from_s3(cli, cloud, hosts, hub, parts):
    hosts.faults["cores"] = 1
    cloud.aws.s3.create_bucket(Bucket="models")
    body = parts.model.read_bytes()
    cloud.aws.s3.put_object(Bucket="models", Key="small/m-Q8_0.gguf", Body=body)
    words = ("--model", "smollm2-135m", "--host", "gpu", "--engine", "ollama", "--yes")
    run = cli("up", *words, "--weights", "s3://models/small")
    assert "GpuOllamaStack" in run.out
    assert "part of the model runs on the CPU" in run.err
    assert hub.served == []
    assert (
        "Paris" in infer("chat", "-m", "What is the capital of France?", "--temperature", "0").out
    )


def test_an_embedding_model_boots_and_gives_vectors(cli, cloud, hosts, hub, parts):
    hub.put("m-Q8_0.gguf", parts.model.read_bytes())
    row = {"custom_id": "a", "method": "POST", "url": "/v1/embeddings", "body": {"input": "Hi"}}
    Path("in.jsonl").write_text(json.dumps(row))
    model = ("--model", "qwen3-embedding-0.6b", "--context", 512)
    cli("batch", "in.jsonl", "-o", "out.jsonl", *model, "--yes")
    reply = json.loads(Path("out.jsonl").read_text())["response"]["body"]
    assert len(reply["data"][0]["embedding"]) == 576
    assert cloud.everything() == []
