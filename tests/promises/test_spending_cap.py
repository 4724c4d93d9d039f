"""A batch or a job never spends more than was confirmed, and a service has no default lifetime.

The stacks and the guard are the real ones, in the emulator. No host boots: each is marked as
ready, and a stand-in engine answers for it. The tests set the clock.
"""

import re
import shlex
import threading
import time
from types import SimpleNamespace

import pytest

from infer_cli import InferError, NoConsent, Session, make_plan
from infer_cli.api.batch import keep_alive
from infer_cli.aws import group
from infer_cli.aws.connect.endpoints import EndpointResolver
from infer_cli.catalog.models import models
from infer_cli.catalog.prices import snapshot
from infer_cli.config.options import Options
from infer_cli.http.endpoint import Endpoint
from infer_cli.model_files.lookup import look_up
from infer_cli.planning import quote, ranking
from infer_cli.planning.figures import WorkloadEstimate
from tests.rig.deployments import MOVING, NAME, OFFICE, deployed, mark, serve, settled
from tests.rig.jobs import Topic, read, write
from tests.rig.llm import stream
from tests.rig.serving import until

pytestmark = pytest.mark.usefixtures("hub")
slow = pytest.mark.slow
DAY = 86400
MODEL = ("--model", "r1-distill-8b", "--host", "graviton")
ROWS = ("in.csv", "--prompt", "{{ text }}")
BATCH = ("batch", *ROWS, "-o", "out.csv", *MODEL, "--concurrency", 1)
JOB = ("batch", *ROWS, "-o", "out.csv", *MODEL, "--detach", "--job-name", "j")
TEXTS = [f"row {n}" for n in range(12)]


def cap_in(screen):
    (figure,) = set(re.findall(r"Cap: \$([\d,.]+\d)", screen))
    return float(figure.replace(",", ""))


def command_in(screen):
    return shlex.split(re.search(r"infer-cli (resume [^\n]*)", screen)[1])


class Hosts:
    """Makes each stack's hosts ready, answers for them, and lets time pass between rows."""

    def __init__(self, cloud, llm, monkeypatch):
        self.cloud, self.llm, self.ahead, self.at_row = cloud, llm, 0, {}
        self.done = threading.Event()
        endpoint = Endpoint(f"{llm.url}/v1", "key", "m")
        monkeypatch.setattr(EndpointResolver, "_direct", lambda *_: [endpoint])
        monkeypatch.setattr(keep_alive, "time", SimpleNamespace(time=self.now))
        monkeypatch.setattr(group, "POLL_SECONDS", 0.05)
        monkeypatch.setattr(group, "_HOSTS_LOOK_SECONDS", 0)
        llm.reply = self._reply
        self.thread = threading.Thread(target=self._boot)
        self.thread.start()

    def now(self):
        return time.time() + self.ahead

    def _boot(self):
        booted = set()
        while not self.done.wait(0.3):
            if new := [host for host in self.cloud.running() if host["InstanceId"] not in booted]:
                serve(self.cloud, new)
                mark(self.cloud, new, active="1")
                booted |= {host["InstanceId"] for host in new}

    def _reply(self, request, prompt):
        self.at_row.pop(len(self.llm.bodies), lambda: None)()
        stream(request, prompt)

    def pass_to(self, at):
        mark(self.cloud, self.cloud.running(), active=str(int(at)))
        self.cloud.tick(at)
        self.ahead = at - time.time()

    def stall_until(self, at):
        """The row gets no answer for now, so only the clock can stop the batch."""
        self.pass_to(at)
        self.done.wait(60)

    def slow_down(self, usd, hourly, short_by, since=None):
        """The third row ends when 80% of `usd` is spent. The fifth lasts until nearly all is."""

        def when(share):
            began = since or self.cloud.running()[0]["LaunchTime"].timestamp()
            return began + share * usd / hourly * 3600

        sent = len(self.llm.bodies)
        self.at_row = {
            sent + 3: lambda: self.pass_to(when(0.8)),
            sent + 5: lambda: self.stall_until(when(1) - short_by),
        }


@pytest.fixture
def hosts(cloud, llm, monkeypatch):
    write(TEXTS)
    yield (made := Hosts(cloud, llm, monkeypatch))
    made.done.set()
    made.thread.join()


@pytest.fixture
def serving(cli, cloud, hosts):
    def start(*words):
        run = cli("up", *MODEL, "--yes", *words)
        cloud.tick(time.time())
        return run

    return start


def status(cli):
    return cli("status", "--json").json


def answers():
    return [row["answer"] for row in read() if row["answer"]]


def run_out(cloud, usd, hourly):
    """Keep the hosts busy, with no command running, until the guard ends them. Gives their cost."""
    launched = [host["LaunchTime"].timestamp() for host in until(cloud.running)]
    mark(cloud, cloud.running(), ready="true", active=str(2**32))
    now = min(launched) + usd / hourly * 3600 - 150
    cloud.tick(now)
    assert cloud.running(), "it was stopped well before its cap"
    for _ in range(10):
        cloud.tick(now := now + 60)
        if not cloud.running():
            break
    assert (cloud.running(), settled(cloud), cloud.billing()) == ([], "DELETE_COMPLETE", [])
    return sum(now - at for at in launched) / 3600 * hourly / len(launched)


# The figure


@pytest.mark.parametrize("model", models())
def test_the_cap_covers_hosts_half_as_fast_with_replies_twice_as_long(model):
    for rows, hosts in ((1, None), (200_000, None), (200_000, 20)):
        options = Options(model=model, hosts=hosts)
        plan = make_plan(options)
        job = WorkloadEstimate(rows, 100, 0 if plan.weights.embeds else 75)
        figure = quote.cap_for(plan, quote.estimated_seconds(look_up(options), plan, job))
        wordy = job._replace(output_tokens=2 * job.output_tokens)
        same = Options(
            model=model,
            hosts=hosts,
            instance_type=plan.instance_type,
            engine=plan.serving.engine,
            quant=plan.serving.quant,
        )
        usd = (
            ranking.rank(look_up(same), snapshot(), None, lambda _, j=wordy: j)
            .options[0]
            .forecast.usd
        )
        assert 1.9 * usd.value < figure < 6 * usd.value + 3 * plan.usd_per_hour


def test_a_resumed_job_gets_what_its_pace_needs_but_at_most_doubles_its_cost():
    plan = make_plan(Options(model="r1-distill-8b", host="graviton"))
    assert quote.cap_for_rest(plan, 0.01, done=800, left=200, spent=40) == 20
    assert quote.cap_for_rest(plan, 0.01, done=1, left=999, spent=40) == 40
    assert quote.cap_for_rest(plan, 3600, done=0, left=10, spent=0) > 40 * plan.usd_per_hour


def test_a_dry_run_needs_no_account_to_show_the_cap(cli, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    write(f"row {n}" for n in range(2000))
    usual = cli(*BATCH[:-2], "--dry-run", "--json").json
    assert 4 * usual["usd_total"] < usual["budget_usd"] < 4 * usual["usd_total"] + 0.5
    assert cli(*BATCH, "--dry-run", "--json").json["budget_usd"] > 2 * usual["budget_usd"]
    screen = cli(*JOB, "--dry-run").out
    assert cap_in(screen) == usual["budget_usd"] and "24h, or $" not in screen
    assert cap_in(cli(*JOB, "--dry-run", "--budget", 7).out) == 7
    assert "No cap" in cli(*JOB, "--dry-run", "--budget", "none").out


# Attached


@slow
def test_an_attached_batch_stops_at_its_cap_and_the_same_command_goes_on(cli, cloud, hosts):
    dry = cli(*BATCH, "--dry-run", "--json").json
    assert f"up to ${dry['budget_usd']:.2f} in all" in cli(*BATCH, code=2).err
    hosts.slow_down(dry["budget_usd"], dry["usd_per_hour"], short_by=115)
    said = cli(*BATCH, "--yes", code=1).err
    assert cap_in(said) == dry["budget_usd"]
    assert float(re.search(r"cost about \$([\d.]+\d)", said)[1]) <= dry["budget_usd"]
    assert "To go on, run the same command again" in said
    assert (answers(), cloud.everything()) == (TEXTS[:4], [])

    hosts.ahead = 0
    assert cap_in(cli(*BATCH, "--yes").err) < dry["budget_usd"]
    assert (answers(), hosts.llm.prompts[5:]) == (TEXTS, TEXTS[4:])


@slow
def test_python_is_asked_for_the_same_cap_and_held_to_it(cloud, hosts):
    asked, rows = [], [{"text": text} for text in TEXTS]
    job = {"prompt": "{{ text }}", "model": MODEL[1], "host": MODEL[3], "concurrency": 1}
    dry = Session().batch(rows, **job, dry_run=True)
    with pytest.raises(NoConsent):
        Session(confirm=asked.append).batch(rows, **job)
    assert [(q.budget_usd, cap_in(q.details)) for q in asked] == [(dry.budget_usd,) * 2]
    hosts.slow_down(dry.budget_usd, dry.usd_per_hour, short_by=115)
    with pytest.raises(InferError, match="spent its budget"):
        Session().batch(rows, **job, yes=True)
    assert cloud.everything() == []
    assert Session().batch(rows, **job, dry_run=True).requests == 8


class Killed(BaseException):
    pass


def kill(cli, monkeypatch, *words):
    """As with `kill -9`, the command ends without removing its deployment."""

    def die(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("infer_cli.api.batch.attached.KeepAlive", die)
        patch.setattr("infer_cli.api.batch.targets.ModelTarget.release", lambda _: None)
        cli(*BATCH, "--yes", *words)


@slow
@pytest.mark.parametrize("words", [(), ("--budget", "none")], ids=["capped", "with no cap"])
def test_taking_over_a_killed_runs_deployment_raises_no_cap(cli, cloud, hosts, monkeypatch, words):
    dry = cli(*BATCH, "--dry-run", "--json").json
    kill(cli, monkeypatch, *words)
    kill(cli, monkeypatch)
    assert len(cloud.formation.stacks) == 1
    budget = status(cli)["budget_usd"]
    assert budget == pytest.approx(dry["budget_usd"], abs=0.03 if words else 0)
    assert run_out(cloud, budget, dry["usd_per_hour"]) <= budget


@slow
def test_a_batch_extends_its_own_lifetime_and_never_its_cap(cli, cloud, hosts):
    seen = []
    hosts.at_row = {1: lambda: seen.append(Session().deployment().status())}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keep_alive, "AHEAD_SECONDS", 2 * DAY)
        said = cli(*BATCH, "--yes").err
    (during,) = seen
    assert "Extended" in said and during.budget_usd == cap_in(said)
    assert during.seconds_left < cap_in(said) / during.usd_per_hour * 3600


@slow
def test_with_keep_the_cap_stops_the_batch_and_spares_the_deployment(cli, cloud, hosts):
    dry = cli(*BATCH, "--keep", "--dry-run", "--json").json
    hosts.slow_down(dry["budget_usd"], dry["usd_per_hour"], short_by=20)
    said = cli(*BATCH, "--keep", "--yes", code=1).err
    assert (cap_in(said), answers()) == (dry["budget_usd"], TEXTS[:4])
    assert (status(cli)["state"], status(cli)["budget_usd"]) == ("ready", None)


@slow
def test_a_borrowed_deployment_is_used_up_to_the_cap_and_never_extended(
    cli, cloud, hosts, serving, monkeypatch
):
    serving()
    monkeypatch.setattr(keep_alive, "AHEAD_SECONDS", 2 * DAY)
    before, usd = status(cli), cli(*BATCH, "--dry-run", "--json").json["budget_usd"]
    hosts.slow_down(usd, before["usd_per_hour"], short_by=0, since=time.time() + 30)
    said = cli(*BATCH, code=1).err
    assert (cap_in(said), answers()) == (usd, TEXTS[:4])

    hosts.at_row = {len(hosts.llm.bodies) + 2: lambda: hosts.stall_until(before["stop_at"] - 110)}
    said = cli("batch", *ROWS, "-o", "out.csv", "--name", NAME, "--concurrency", 1, code=1).err
    assert f"infer-cli extend {NAME} --by" in said and answers() == TEXTS[:5]
    assert status(cli)["stop_at"] == before["stop_at"]


@slow
def test_a_batch_that_wakes_a_deployment_confirms_its_cap_and_stops_it_again(cli, cloud, serving):
    serving("--idle", "none")
    cli("stop")
    usd = cli(*BATCH, "--dry-run", "--json").json["budget_usd"]
    assert f"up to ${usd:.2f} in all" in cli(*BATCH, code=2).err
    assert cap_in(cli(*BATCH, "--yes").err) == usd
    assert (answers(), status(cli)["state"], cloud.running()) == (TEXTS, "paused", [])


# Compared


@slow
def test_compare_confirms_one_cap_and_each_model_gets_what_is_left(cli, cloud, hosts):
    words = ("compare", *ROWS, "--prompt", "Say {{ text }}", *MODEL, "--concurrency", 1)
    other, budgets = ("--model", "r1-distill-7b", "--host", "graviton"), []
    alone = cap_in(cli(*words, code=2).err)
    usd = cap_in(cli(*words, *other, code=2).err)
    assert alone < usd < 3 * alone

    def spend_most():
        found = Session().deployment().status()
        budgets.append(found.budget_usd)
        mark(cloud, cloud.running(), active=str(2**32))
        cloud.tick(found.started_at + 0.7 * found.budget_usd / found.usd_per_hour * 3600)

    hosts.at_row = dict.fromkeys((1, 2 * len(TEXTS) + 1), spend_most)
    found = cli(*words, *other, "--yes", "--json").json
    assert budgets == [usd, pytest.approx(0.3 * usd, abs=0.03)]
    assert 0.85 * usd < found["usd"] <= usd
    assert cloud.everything() == []


# Detached and resumed


@slow
def test_a_job_stops_at_its_cap_unattended_and_only_resume_gives_it_more(cli, cloud, crew):
    write(texts := [f"row {n}" for n in range(200)])
    job = (*JOB, "--notify", (topic := Topic(cloud)).arn)
    dry = cli(*job, "--dry-run", "--json").json
    assert cap_in(cli(*job, "--yes").err) == dry["budget_usd"]
    crew.start_engine(seconds=0.2)
    worker = crew.worker()
    until(lambda: cli("jobs", "--json").json[0]["rows_done"])
    worker.send_signal(10)
    assert worker.wait(60) == 0
    assert run_out(cloud, dry["budget_usd"], dry["usd_per_hour"]) <= dry["budget_usd"]

    (told,) = topic.told()
    go_on = command_in(cli("results", "j", code=1).err)
    assert command_in(told["reason"]) == go_on
    assert "infer-cli resume j" in cli("jobs").out
    assert command_in(cli(*job, "--yes", code=1).err) == go_on
    assert len(cloud.formation.stacks) == 1

    usd = cap_in(cli(*go_on, code=2).err)
    assert cap_in(cli(*go_on, "--yes").err) == usd
    until(cloud.running)
    assert status(cli)["budget_usd"] == usd
    crew.worker()
    cli("results", "j", "--wait")
    assert (answers(), crew.requests) == (texts, 200)


@slow
def test_a_job_that_is_submitted_again_gets_only_what_is_left_of_its_cap(cli, cloud):
    write(TEXTS)
    cli(*JOB, "--budget", 5, "--yes")
    mark(cloud, until(cloud.running), ready="true", active="1")
    cloud.tick(time.time() + 2 * 3600)  # its host has done no work, so the guard stops it as idle
    assert settled(cloud) == "DELETE_COMPLETE"
    spent = cli("jobs", "--json").json[0]["usd_so_far"]
    assert spent > 1
    assert cap_in(cli(*JOB, "--budget", 5, "--yes").err) == pytest.approx(5 - spent, abs=0.011)


@slow
def test_neither_scale_nor_on_demand_fallback_passes_a_jobs_cap(cli, cloud):
    write(f"row {n}" for n in range(2000))
    cloud.capacity.no_spot = True
    usd = cap_in(cli(*JOB, "--hosts", 2, "--yes").err)
    until(cloud.running)
    assert f"Its budget stays ${usd:.2f}" in cli("scale", 3, "--yes").err
    for seconds in (60, 250, 310):
        cloud.tick(time.time() + seconds)
    found = status(cli)
    assert [host["purchase"] for host in found["hosts"]] == ["on-demand"] * 3
    mark(cloud, cloud.running(), ready="true", active=str(2**32))
    cloud.tick(found["stop_at"] - 60)
    assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])
    assert 0.7 * usd < cli("jobs", "--json").json[0]["usd_so_far"] <= usd


@slow
def test_a_fallback_region_has_the_same_cap(cli, cloud):
    write(TEXTS)
    usd = cli(*JOB, "--dry-run", "--json").json["budget_usd"]
    cloud.capacity.sold_out, cloud.account.dearer = {"us-east-1"}, {"us-west-2": 1.5}
    assert cap_in(cli(*JOB, *MOVING, "--yes").err) == usd
    assert (status(cli)["where"], status(cli)["budget_usd"]) == ("us-west-2", usd)


# Services


@slow
@pytest.mark.parametrize("words", [("--schedule", OFFICE), ("--on-idle", "stop")], ids=str)
def test_a_service_has_no_default_lifetime_and_shows_its_monthly_price(cli, cloud, serving, words):
    said = serving(*words).err
    monthly = "about $143." if "--schedule" in words else "$471."
    assert monthly in said and "$4.45 a month" in said
    mark(cloud, cloud.running(), ready="draining")
    cloud.tick(time.time() + 40 * DAY)
    assert cloud.formation.live() and status(cli)["stop_at"] is None
    assert " a month" in cli("status").out
    assert (
        cli("up", "--dry-run", *words, "--ttl", "8h", "--json").json["stop_after_seconds"] == 28800
    )


@slow
def test_what_the_user_has_stopped_is_deleted_by_no_default_limit(cli, cloud, serving):
    serving()
    assert "$4.45 a month" in cli("stop").err
    cloud.tick(time.time() + 2 * DAY)
    assert (status(cli)["state"], status(cli)["on_idle"]) == ("paused", "stop")
    assert " a month" in cli("start", "--yes").err
    cloud.tick(time.time() + 2 * DAY + 60)
    mark(cloud, cloud.running(), ready="draining")
    cloud.tick(time.time() + 3 * DAY)
    assert (status(cli)["state"], cloud.running()) == ("paused", [])


@slow
def test_limits_that_the_user_chose_outlast_a_stop(cli, cloud, serving):
    serving("--ttl", "30h", "--on-idle", "delete")
    cli("stop")
    cloud.tick(time.time() + 60)
    assert status(cli)["on_idle"] == "delete"
    cloud.tick(time.time() + 30 * 3600)
    assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])


@slow
def test_cdk_deploy_gives_its_price_and_lack_of_limits_before_it_starts(cloud, cdk):
    said = deployed(cdk("deploy", NAME, "--strict", "--require-approval", "never"), cloud).err
    before = said.partition("deploying...")[0]
    assert f"{NAME} bills up to $2.59 an hour" in before and "Epyc" not in said
    assert "Limits: None: up to $1,892.31 a month until you remove it. Give -c ttl=8h" in before
    cloud.tick(time.time() + 60)
    assert Session().deployment().status().stop_at is None
