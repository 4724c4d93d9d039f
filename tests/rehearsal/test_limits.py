"""The idle limit, a batch's hold on the lifetime, and the host's own enforcement of limits."""

import json
import time
from pathlib import Path

import httpx
import pytest

from infer_cli.http import probe
from tests.rig.deployments import NAME
from tests.rig.host.rehearsal import EMAILS, SMALL
from tests.rig.serving import until

pytestmark = pytest.mark.slow


def active_until(cloud):
    (host,) = cloud.running()
    return int(next(tag["Value"] for tag in host["Tags"] if tag["Key"] == "infer-cli:active"))


def set_limits(cloud, **limits):
    name = f"/infer-cli/{NAME}/limits"
    cloud.aws.ssm.put_parameter(Name=name, Value=json.dumps(limits), Overwrite=True)


def test_a_long_reply_is_activity_and_probes_and_refusals_are_not(cli, cloud, hosts):
    cli("up", *SMALL, "--idle", "1m", "--yes")
    variables, (_, host) = cli("env", "--json").json, hosts.only()
    key = {"Authorization": f"Bearer {variables['OPENAI_API_KEY']}"}
    trust = httpx.create_ssl_context()
    trust.load_verify_locations(variables["SSL_CERT_FILE"])
    with httpx.Client(base_url=variables["OPENAI_BASE_URL"], verify=trust, timeout=300) as web:
        endless = {"prompt": "a", "ignore_eos": True, "max_tokens": 8000, "stream": True}
        with web.stream("POST", "completions", json=endless, headers=key) as reply:
            lines = reply.iter_lines()
            next(lines)
            host.advance_clock(100)  # the request's start is now well past
            cloud.tick(host.advance_clock(100))
            assert cloud.running()
        until(lambda: not probe.activity(web.get("../metrics", headers=key).text)[0])
        ended = host.advance_clock(1)
        for _ in range(4):
            assert web.get("../health").status_code == 200
            assert web.get("models", headers=key).status_code == 200
            assert web.post("completions", json=endless).status_code == 401
            host.advance_clock(8)
    assert ended - 30 < active_until(cloud) <= ended + 15
    cloud.tick(ended + 95)
    until(lambda: not cloud.formation.live())
    assert cloud.billing() == []
    assert "it was idle" in cli("logs", NAME).out


def test_a_batch_keeps_to_the_limits_of_its_host_which_stops_itself_when_the_guard_does_not(
    cli, cloud, hosts
):
    status = cli("up", *SMALL, "--yes", "--json").json
    age = round(time.time() - status["started_at"])
    set_limits(cloud, lifetime=age + 300, budget=50)
    assert "`infer-cli extend` moves" in cli("batch", *EMAILS, "--name", NAME, "--limit", 1).err
    assert cli("status", "--json").json["seconds_left"] <= 300
    status = cli("extend", "--by", "20m", "--json").json
    assert (status["seconds_left"] > 1000, status["budget_usd"]) == (True, 50)

    borrowing = ("batch", *EMAILS, *SMALL, "--budget", "0.5", "--ttl", "12m", "--limit", 1)
    assert "This run is held to --ttl, --budget" in cli(*borrowing, "-o", "held.csv").err

    set_limits(cloud, budget=status["usd_so_far"] + 0.07)
    stopped = cli("batch", *EMAILS, "--name", NAME, code=1).err
    assert "all but spent its budget" in stopped
    assert "made-up-01" in Path("out.csv").read_text()

    # A reboot does not restart the clock.
    set_limits(cloud, lifetime=age // 2)
    _, host = hosts.only()
    host.cut_power()
    host.power_on()
    until(lambda: not cloud.running())
    assert [group["DesiredCapacity"] for group in cloud.groups()] == [0]
    assert "The host removes itself: its lifetime ended" in cli("logs").out
    cli("down")
    assert cloud.everything() == []
