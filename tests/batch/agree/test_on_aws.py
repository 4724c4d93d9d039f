"""`batch --agree` on the stand-in for Bedrock, and in the emulator."""

import io
import json

import pyarrow.parquet as pq
import pytest

from infer_cli import Session
from infer_cli.api.batch import targets
from infer_cli.batch.spec import CHEAP_MODEL
from infer_cli.batch.tally import Price
from infer_cli.errors import NoConsent
from infer_cli.http.endpoint import Endpoint
from tests.rig.agree import LABELS, WORDS, agreement, label_of, read, tickets, write
from tests.rig.jobs import SUBMIT
from tests.rig.lake import IN, OUT, Lake
from tests.rig.llm import stream
from tests.rig.serving import until

ROWS = 800
AGREE = (*LABELS, "--agree", 0.9)
JOB = ("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}", *AGREE)


@pytest.fixture(autouse=True)
def large(llm, cheap):
    llm.reply = lambda request, prompt: stream(request, label_of(prompt))
    write(tickets(ROWS))


@pytest.fixture
def hosts(cloud, hub, llm, cheap, monkeypatch):
    """Stacks are really made and removed. The stand-in answers for their hosts."""
    write(tickets(ROWS))
    made = targets.Connection(Endpoint(f"{llm.url}/v1", "", "m"), 4, lambda _: False, Price(0.5, 0))
    monkeypatch.setattr(targets.Launcher, "wait", lambda _, started, **how: started)
    monkeypatch.setattr(targets, "ensure_ingress", lambda *_, **how: None)
    monkeypatch.setattr(targets, "_connection", lambda *_: made)
    cheap.on_read = lambda: cloud.formation.stacks and pytest.fail("A host waits for vectors.")


def test_bedrock_quotes_both_prices_and_reports_the_saving(cli, bedrock, cheap):
    bedrock.write = lambda prompt: json.dumps({"label": label_of(prompt)})
    there = (*JOB, "--model", "gpt-oss-20b", "--endpoint", "bedrock", "--json")
    quote = cli(*there, "--dry-run").json
    assert quote["usd_total"] < quote["usd_most"] < quote["budget_usd"]
    assert quote["likely_asked"] < quote["requests"] == ROWS

    asked = []
    given = {"prompt": "{{ text }}", "labels": [*WORDS], "agree": 0.9, "model": "gpt-oss-20b"}
    with pytest.raises(NoConsent):
        Session().batch("in.csv", endpoint="bedrock", confirm=asked.append, **given)
    assert "If the task cannot be learnt" in asked[0].details
    assert cheap.texts == []

    found = cli(*there, "--yes").json["agreement"]
    assert found["asked"] == len(bedrock.bodies) < ROWS * 2 / 3
    assert found["usd_saved"] == pytest.approx(bedrock.usd / found["asked"] * found["cheap"], 0.01)
    assert agreement(read()) >= 0.9


@pytest.mark.slow
def test_a_host_starts_only_once_the_rows_are_read(cli, cloud, hosts):
    on_aws = (*JOB, *SUBMIT[4:8], "--json")
    quote = cli(*on_aws, "--dry-run").json
    assert quote["usd_total"] < quote["usd_most"] < quote["budget_usd"]
    done = cli(*on_aws, "--yes")
    assert done.err.count("With --agree: likely") == 1
    assert done.json["agreement"]["cheap"] > ROWS / 3
    assert done.json["agreement"]["usd_saved"] is not None
    assert cloud.billing() == []


@pytest.mark.slow
def test_a_job_gets_the_unsure_rows_and_what_is_left_of_the_cap(
    cli, cloud, crew, hosts, llm, monkeypatch
):
    monkeypatch.setattr("infer_cli.batch.tally.Tally.usd", property(lambda _: 1.25))
    long = [f"{'word ' * 200}{text}" for text in tickets(7, 9000)]
    write([*tickets(ROWS), *long, *tickets(50)])
    job = (*SUBMIT, *AGREE, "-o", "out.csv", "--job-name", "j", "--budget", 9, "--json")
    promised, learnt = cli(*job).json["agreement"], len(llm.prompts)
    cap = until(lambda: cli("status", "--json").json["budget_usd"])  # the stack is being made
    assert cap == pytest.approx(7.75, abs=0.1)
    assert not cli(*job).json["submitted"]
    assert "with other rows" in cli(*job, "--agree", 0.95, code=2).err
    assert len(llm.prompts) == learnt <= promised["asked"] - len(long)

    crew.port = int(llm.url.rpartition(":")[2])
    assert crew.worker().wait(240) == 0
    result = cli("results", "j", "-o", "elsewhere.csv", "--json").json
    rows = read("elsewhere.csv")
    assert (result["agreement"], result["usd"] >= 1.25) == (promised, True)
    assert sum(row["answered_by"] == CHEAP_MODEL for row in rows) == promised["cheap"] > ROWS / 3
    assert {row["text"] for row in rows if row["answered_by"] == "r1-distill-8b"} == {*llm.prompts}
    assert len(llm.prompts) == promised["asked"]
    assert agreement(rows) >= 0.9
    assert cloud.billing() == []

    plain = (*SUBMIT[:8], *LABELS, "-o", "elsewhere.csv", "--dry-run", "--json")
    assert cli(*plain).json["requests"] == ROWS + len(long) - promised["asked"]


@pytest.mark.slow
def test_each_night_makes_its_own_promise_from_any_machine(cli, cloud, llm, cheap, monkeypatch):
    lake, promises = Lake(cloud, monkeypatch), []
    night = ("batch", IN, "-o", OUT, *JOB[4:], "--endpoint", f"{llm.url}/v1", "--model", "m")
    for day in range(2):
        lake.day(day, tickets(ROWS, day * ROWS))
        lake.new_machine()
        promises.append(cli(*night, "--json").json["agreement"])
        monkeypatch.setattr("infer_cli.batch.agree.guessers.Classifier.varied", None)
    assert [(each["rows"], each["cheap"] > ROWS / 3) for each in promises] == [(ROWS, True)] * 2
    assert [run["agreement"] for run in lake.manifest["runs"].values()] == promises
    assert len(cheap.texts) == 2 * (ROWS + len(WORDS))
    lake.new_machine()
    assert cli(*night, "--json").json["sent"] == 0
    for key in lake.keys("out/"):
        assert agreement(pq.read_table(io.BytesIO(lake[key])).to_pylist()) >= 0.9
