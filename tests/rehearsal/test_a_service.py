"""A deployment that is kept, with real llama.cpp behind the real proxy."""

import contextlib
import importlib.util
import itertools
import json
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import httpx
import openai
import pytest

from tests.rig.command import ROOT, Running, infer
from tests.rig.host.rehearsal import SMALL
from tests.rig.serving import until

pytestmark = pytest.mark.slow


def status(cli):
    return cli("status", "--json").json


def test_one_client_lasts_through_a_stop_and_a_start_until_the_key_is_replaced(cli, cloud, hosts):
    cli("up", *SMALL, "--yes")
    variables, (first, host) = cli("env", "--json").json, hosts.only()
    trust = ssl.create_default_context(cafile=variables["SSL_CERT_FILE"])
    client = openai.OpenAI(
        base_url=variables["OPENAI_BASE_URL"],
        api_key=variables["OPENAI_API_KEY"],
        http_client=openai.DefaultHttpxClient(verify=trust, trust_env=False),
        max_retries=0,
    )

    def ask(tokens=5, **how):
        endless = {"extra_body": {"ignore_eos": True}, "max_tokens": tokens}
        return client.completions.create(model="r1-distill-70b", prompt="a", **endless, **how)

    with client:
        ask(7)
        with pytest.raises(openai.BadRequestError):
            client.chat.completions.create(model="r1-distill-70b", messages="wrong")
        host.advance_clock(61)
        served = until(lambda: (found := status(cli)["activity"]) and found["errors"] and found)
        assert (served["errors"], served["requests"] >= 2, served["in_flight"] < 1) == (1, 1, 1)
        assert served["output_tokens"] >= 7 and "1 errors" in cli("status").out

        chunks = iter(ask(500, stream=True))
        next(chunks)
        host.advance_clock(1)
        stopping = Running("stop")
        assert list(chunks)[-1].choices[0].finish_reason == "length"
        stopping.ends()
        assert (cloud.running(), status(cli)["state"]) == ([], "paused")
        cloud.tick(time.time())

        assert "Start it?" in infer("chat", "-m", "Hello", "--max-tokens", 3, typed="y\n").err
        assert ask().usage.completion_tokens == 5
        second, host = hosts.only()
        assert second != first

        cli("rotate-key", "--yes")
        with pytest.raises(openai.AuthenticationError):
            ask()
        client.api_key = cli("env", "--json").json["OPENAI_API_KEY"]
        assert (ask().usage.completion_tokens, hosts.only()[0]) == (5, second)
        assert client.api_key not in host.logs()
    cli("down")
    assert cloud.everything() == []


class Balancer:
    """A network load balancer: each connection goes to the next host that passed its last check."""

    def __init__(self, hosts):
        self.hosts, self.turns, self.healthy, self.chosen = hosts, itertools.count(), [], set()

    def check(self):
        def passes(path):
            way = httpx.HTTPTransport(uds=path, verify=False)
            with contextlib.suppress(httpx.HTTPError), httpx.Client(transport=way) as web:
                return web.get("https://host/health", timeout=60).status_code == 200

        paths = [f"{host.io}/proxy.sock" for host in list(self.hosts.sandboxes.values())]
        self.healthy = [*filter(passes, paths)]
        return len(self.healthy)

    def connect(self):
        healthy, connection = self.healthy, socket.socket(socket.AF_UNIX)
        self.chosen.add(path := healthy[next(self.turns) % len(healthy)])
        connection.connect(path)
        return connection


def example_function(cli, cloud, balancer, monkeypatch):
    """The example app's Lambda function, for which the address resolves to the balancer."""
    shown, connect = status(cli), socket.create_connection
    secrets = cloud.aws.secretsmanager.list_secrets()["SecretList"]
    monkeypatch.setenv("KEY_SECRET", next(s["ARN"] for s in secrets if "Key" in s["Name"]))
    monkeypatch.setenv("CERTIFICATE_PARAMETER", f"/infer-cli/{shown['name']}/certificate")
    monkeypatch.setenv("MODEL", shown["model"])
    monkeypatch.setenv("MODEL_URL", shown["base_url"])
    monkeypatch.setenv("no_proxy", "*")

    def dial(address, *rest, **more):
        if address[0] == httpx.URL(shown["base_url"]).host:
            return Connection(fileno=balancer.connect().detach())
        return connect(address, *rest, **more)

    monkeypatch.setattr(socket, "create_connection", dial)
    found = importlib.util.spec_from_file_location(
        "ask", ROOT / "examples/lambda-app/function/ask.py"
    )
    found.loader.exec_module(module := importlib.util.module_from_spec(found))
    monkeypatch.setattr(module.boto3, "client", lambda name: getattr(cloud.aws, name))
    return lambda: module.handler({"question": "Count to 100.", "max_tokens": 8}, None)


class Connection(socket.socket):
    def setsockopt(self, *option):
        """A socket file has none of TCP's options."""


def test_an_internal_fleet_grows_and_shrinks_and_loses_no_request(
    cli,
    cloud,
    hosts,
    session_plugin,
    monkeypatch,
):
    vpc, _, subnet = cloud.make_vpc()
    place = ("--internal", "--vpc-id", vpc, "--subnet-id", subnet)
    infer("up", "--model", "r1-distill-70b", "--parallel", 2, "--max-hosts", 2, *place, "--yes")
    (group,), balancer = cloud.region("us-east-1").scaling.groups.values(), Balancer(hosts)
    call, callers = example_function(cli, cloud, balancer, monkeypatch), {0, 1, 2, 3}

    variables = infer("env", "--json").json
    key = {"Authorization": f"Bearer {variables['OPENAI_API_KEY']}"}
    trust = ssl.create_default_context(cafile=variables["SSL_CERT_FILE"])

    def load():
        body = json.dumps({"prompt": "a", "ignore_eos": True, "max_tokens": 100}).encode()
        request = Request(f"{variables['OPENAI_BASE_URL']}/completions", body, key)
        with urlopen(request, context=trust) as reply:
            return json.load(reply)["usage"]["completion_tokens"] == 100

    def keep_calling(number):
        answers = []
        while number in callers:
            answers.append(load() if number else call())
            time.sleep(0 if number else 0.5)
        return answers

    def pass_minutes(minutes):
        cloud.watch.ahead += 60 * minutes
        for host in list(hosts.sandboxes.values()):
            if f"{host.io}/proxy.sock" in balancer.healthy:
                host.advance_clock(60 * minutes)
        balancer.check()
        cloud.tick(time.time() + cloud.watch.ahead)
        return len(cloud.running())

    assert balancer.check() == 1
    cloud.tick(time.time())
    group.policy["warmup"] = 0  # the first host has just booted
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(keep_calling, number) for number in callers]
        try:
            assert 2 in (pass_minutes(1) for _ in range(12))
            callers -= {1, 2, 3}
            until(lambda: balancer.check() == 2 and len(balancer.chosen) == 2, 300)
            until(lambda: [host["stage"] for host in status(cli)["hosts"]] == ["ready"] * 2)
            sizes = list(itertools.takewhile(lambda n: n > 1, (pass_minutes(1) for _ in range(60))))
        finally:
            callers.clear()
    assert all(done.result() and all(done.result()) for done in calls)
    assert 10 < len(sizes) < 60
    assert "is no longer needed" in cli("logs", "-n", 999).out
    cli("down")
    assert cloud.aws.elbv2.describe_load_balancers()["LoadBalancers"] == cloud.running() == []
