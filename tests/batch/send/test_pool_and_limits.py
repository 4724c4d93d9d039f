import math
import time
from contextlib import closing
from pathlib import Path

import pytest

from infer_cli import InferError
from infer_cli.api.batch import keep_alive
from infer_cli.api.batch.keep_alive import RunLimits
from infer_cli.batch.protocol.request import Request, Task
from infer_cli.batch.send import routing
from infer_cli.batch.send.runner import Runner
from infer_cli.batch.send.sender import Sender
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import CHAT
from infer_cli.reporting import Reporter
from infer_cli.runtime.limits import Meter
from tests.rig.guard import NEW, NONE
from tests.rig.llm import Llm, stream
from tests.rig.serving import until

DRY = (
    "batch",
    "in.csv",
    "--prompt",
    "{{ text }}",
    "--model",
    "r1-distill-70b",
    "--dry-run",
    "--json",
)


def test_requests_spread_and_follow_hosts_as_they_come_and_go(batch, monkeypatch):
    monkeypatch.setattr(routing, "LOOK_EVERY_SECONDS", 0.02)
    with Llm() as first, Llm() as second, Llm() as third:
        hosts, kept = [first, second], []

        def locate():
            return [Endpoint(f"{host.url}/v1", "", "m") for host in hosts], len(hosts)

        def leave(web, text):
            first.healthy = False
            web.send(503, {})

        def keep(finished):
            kept.extend(finished)
            if len(kept) >= 40 and third not in hosts:
                first.reply = leave
                hosts.append(third)
                until(lambda: len(client._members) == 3)

        for host in (first, second, third):
            host.reply = lambda web, text: (time.sleep(0.005), stream(web, text))
        bodies = [{"messages": [{"content": str(n)}]} for n in range(160)]
        rows = (Task(n, Request(None, CHAT, body)) for n, body in enumerate(bodies))
        with closing(routing.Pool(locate()[0][0], locate)) as client:
            Runner(Sender(client), None, lambda _: True, Reporter()).run(
                rows, lambda: 2 * client.hosts, keep
            )
    assert sorted((n, outcome.code) for n, outcome in kept) == [(n, None) for n in range(160)]
    assert all(host.bodies for host in hosts)
    assert len(first.bodies) < 60


class Held:
    name, meter = "d", None

    def __init__(self):
        self.asked = []

    def hold(self, seconds, reporter):
        self.asked.append(seconds)
        return self.meter


def test_only_a_batch_that_moves_extends_its_lifetime_and_the_cap_stops_it(monkeypatch):
    monkeypatch.setattr(keep_alive, "LOOK_EVERY_SECONDS", 0.01)
    own = RunLimits(role="started")
    with closing(keep_alive.KeepAlive(held := Held(), Reporter(), own)) as minder:
        minder.check(1)
        assert held.asked[0] == 600
        monkeypatch.setattr(keep_alive, "STALLED_SECONDS", 0)
        until(lambda: held.asked[-1] == 0)
        held.meter, seen = Meter(NONE._replace(budget=0.1), NEW, time.time(), 1), len(held.asked)
        until(lambda: len(held.asked) > seen + 1)
        with pytest.raises(InferError, match="spent its budget"):
            minder.check(2)


@pytest.mark.parametrize(
    ("own", "run", "at", "words"),
    [
        ({}, {}, math.inf, ""),
        ({"lifetime": 7200}, {}, 7110, "The lifetime of d"),
        ({"budget": 50}, {"budget": 2}, 5000, "This run has all but spent"),
        ({"budget": 4}, {"budget": 2}, 3910, "d has all but spent"),
        ({"lifetime": 7200}, {"ends": 3600}, 3600, "This run has reached its --ttl"),
    ],
)
def test_a_run_stops_at_the_first_of_its_own_limits_and_the_deployments(own, run, at, words):
    meter = Meter(NONE._replace(**own), NEW, 0, 1)
    cap = keep_alive.first_cap("d", meter, RunLimits(**run, spent_before=3))
    assert (cap.at, cap.reason[: len(words)]) == (pytest.approx(at), words)


def test_a_dry_run_reads_the_file_and_the_trial_and_changes_nothing(batch, cli, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    batch.write(*(f"{n:04} " * 80 for n in range(100)))
    guessed = cli(*DRY).json
    assert [guessed[key] for key in ("requests", "input_tokens", "output_tokens")] == [
        100,
        105,
        750,
    ]
    assert cli(*DRY, "--reasoning-budget", 50).json["output_tokens"] == 200
    job = ("--requests", 100, "--input-tokens", 105, "--output-tokens", 750)
    assert guessed["options"] == cli("plan", *job, "--json").json["options"]
    assert [path.name for path in Path().iterdir()] == ["in.csv"]

    batch.run("--limit", 20)
    assert cli(*DRY, "-o", "out.csv").json["trial_rows"] == 0  # that was another model's trial
    batch.target = (*batch.target[:-1], DRY[DRY.index("--model") + 1])
    batch.run("--limit", 20)
    before = {path: path.read_bytes() for path in Path().glob("out*")}
    tried = cli(*DRY, "-o", "out.csv").json
    assert (tried["output_tokens"], tried["output_tokens_basis"], tried["trial_rows"]) == (
        2,
        "measured",
        20,
    )
    assert 0 < tried["usd_total"] < guessed["usd_total"]
    assert cli(*DRY, "--cheapest").json["instance_type"] == guessed["options"][0]["instance_type"]
    assert batch.run("--dry-run", "--json").json["requests"] == 80
    assert before == {path: path.read_bytes() for path in Path().glob("out*")}
