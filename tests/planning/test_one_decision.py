"""`plan`, a dry run, --cheapest, the question and the run give one host and one price."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest

from infer_cli import InferError, Session
from infer_cli.api.deploy.launch import Launcher
from infer_cli.reporting import dollars

STANDARD, G, P = "L-1216C47A", "L-DB2E81BA", "L-417A185B"
SPOT_STANDARD, SPOT_G, SPOT_P = "L-34B43A08", "L-3819A6DF", "L-C4BD4855"
NEW_ACCOUNT = {STANDARD: 5, SPOT_STANDARD: 5, G: 0, SPOT_G: 0, P: 0, SPOT_P: 0}
MODELS = "gpt-oss-20b qwen3-8b qwen3-32b llama-3.3-70b r1-distill-1.5b qwen3.5-9b gemma-4-31b"
LABELS = [f"the label with the number {number}" for number in range(60)]
SCHEMA = {"type": "object", "properties": {name: {"type": "string"} for name in LABELS[:9]}}


class Launched(InferError):
    pass


def rows(count, words=10, start=lambda number: ""):
    return [{"text": f"{start(n)}{n} {'word ' * words}"} for n in range(count)]


def counts(dry):
    found = {key: dry[key] for key in ("requests", "input_tokens", "output_tokens")}
    return found | {"shared_tokens": dry.shared_tokens}


def shared(given, prompt="{{ text }}", **options):
    return Session().batch(given, prompt=prompt, model="qwen3-8b", dry_run=True, **options)


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")


@pytest.mark.usefixtures("offline")
class TestWhatRowsShare:
    @pytest.mark.parametrize(
        ("options", "characters"),
        [
            ({}, 0),
            ({"prompt": "x" * 400 + "{{ text }}"}, 400),
            ({"prompt": "{{ text }}" + "x" * 400}, 0),
            ({"system": "x" * 4000}, 4000),
            ({"labels": LABELS}, 57 + len("\n".join(LABELS))),
            ({"schema": SCHEMA}, 42 + len(json.dumps(SCHEMA, separators=(",", ":")))),
            ({"schema": SCHEMA, "hide_schema": True}, 0),
        ],
    )
    def test_it_is_counted_once(self, options, characters):
        found = shared(rows(200), **options).shared_tokens
        assert found == pytest.approx(characters / 4, rel=0.02, abs=2)

    def test_a_row_that_cannot_be_sent_changes_nothing(self):
        given = [{"text": " "}, *rows(200)]
        assert shared(given, system="x" * 4000).shared_tokens == pytest.approx(1000, rel=0.01)

    def test_one_row_shares_nothing(self):
        assert shared(rows(1), system="x" * 4000).shared_tokens == 0

    def test_rows_about_one_document_share_it(self):
        # Nine in ten rows find their document read. Its first block of 128 tokens is not counted.
        given = rows(200, start=lambda number: f"{number % 20:08}" * 1024)
        assert shared(given).shared_tokens == pytest.approx(0.9 * (2048 - 128), rel=0.01)

    def test_long_documents_are_priced_whole_and_one_long_row_is_not(self):
        dry = shared(rows(20, 12_000), engine="llama.cpp")
        job = dry._quote.job
        assert (job.input_tokens, job.output_tokens) == (dry.input_tokens, dry.output_tokens)
        assert dry.context >= dry.input_tokens + dry.output_tokens > 15_000
        assert shared([*rows(1, 200_000), *rows(5)], engine="llama.cpp").context == 8192

    def test_duplicates_are_not_paid_for(self):
        assert shared(rows(50) * 4, labels=LABELS).requests == 50


def case(seed):
    chance = random.Random(seed)
    quotas = {code: chance.choice([0, 4, 8, 64, 256, 4000]) for code in NEW_ACCOUNT}
    asked = {"model": chance.choice(MODELS.split()), "deadline": chance.choice([None, "20m", "2h"])}
    asked["spot"] = chance.random() < 0.2 or None
    task = chance.choice([{}, {"labels": LABELS}, {"schema": SCHEMA}, {"system": "Sum up. " * 300}])
    given = rows(chance.choice([20, 100, 400]), chance.choice([10, 400, 6000]))
    quotas = NEW_ACCOUNT if seed % 3 == 0 else quotas
    return quotas, asked, {"prompt": "{{ text }}", **task}, given * chance.choice([1, 2])


@pytest.mark.slow
@pytest.mark.usefixtures("hub")
def test_all_five_agree(cloud, monkeypatch):
    def create(launcher):
        error = Launched("")
        error.result = launcher.quote.plan
        raise error

    monkeypatch.setattr(Launcher, "create", create)
    session, started, refused = Session(), set(), 0
    for seed in range(18):
        quotas, asked, task, given = case(seed)
        cloud.account.quotas |= quotas
        cheapest = {"cheapest": True, "skip_check": "weights", **asked, **task}
        dry, questions = session.batch(given, dry_run=True, **cheapest), []
        with pytest.raises(InferError) as ended:
            session.batch(given, confirm=lambda q, seen=questions: seen.append(q) or 1, **cheapest)
        if not dry.within_quota:
            with pytest.raises(InferError, match="quotas allow no host") as planned:
                session.plan(**asked, **counts(dry))
            assert planned.value.result.recommended is None
            assert (questions, "request-service-quota" in str(ended.value)) == ([], True), seed
            assert "this would not start" in str(dry)
            refused += 1
            continue

        best = session.plan(**asked, **counts(dry)).recommended
        host = {key: best[key] for key in ("instance_type", "engine", "quant")}
        named = session.batch(given, dry_run=True, **host, **asked, **task)
        for other in (dry, named):
            assert {key: other[key] for key in host} == host, seed
            assert (other.hosts, other.usd_total) == (best.hosts, best.usd_total), seed
        (question,) = questions
        said = re.search(r"Estimated: (\d+) x (\S+) .*\): (\S+) ", question.details).groups()
        assert said == (str(best.hosts), best.instance_type, dollars(dry._quote.candidate.cost))
        assert isinstance(ended.value, Launched), seed
        plan = ended.value.result
        assert (plan.instance_type, plan.serving.engine, plan.serving.quant) == (*host.values(),)
        assert plan.aws.first_hosts == best.hosts
        assert plan.aws.limits.budget == question.budget_usd == dry.budget_usd
        started.add((best.host, best.hosts > 1))
    assert (len(started) >= 3, refused >= 2) == (True, True)


def test_a_new_account_is_told_one_thing_and_shown_bedrock(cli, cloud):
    cloud.account.quotas |= NEW_ACCOUNT
    job = ("--requests", 100_000, "--input-tokens", 500, "--output-tokens", 100, "--deadline", "2h")
    found = cli("plan", "--model", "gpt-oss-20b", *job, code=1)
    said = " ".join(found.out.replace("\\", "").split())
    assert "quotas allow no host" in found.err
    assert ("Best" in said, "request-service-quota" in said) == (False, True)
    assert "--model gpt-oss-20b --endpoint bedrock --region us-east-1" in said


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize("model", ["gpt-oss-20b", "qwen3-embedding-0.6b"])
def test_the_printed_commands_run_once_their_marked_places_are_filled(cli, model):
    Path("in.csv").write_text("text\n" + "".join(f"{row['text']}\n" for row in rows(300, 400)))
    job = ("--requests", 300, "--input-tokens", 500, "--output-tokens", 100)
    printed = re.findall(
        r"(?m)^  (infer-cli .*)", cli("plan", "--model", model, *job).out.replace("\\\n", "")
    )
    assert len(printed) == (2 if model == "gpt-oss-20b" else 1)
    for command in printed:
        for mark, own in {"INPUT": "in.csv", "OUTPUT": "out.csv", "COLUMN": "text"}.items():
            command = command.replace(mark, own)
        assert cli(*shlex.split(command)[1:], "--dry-run", "--json").json["usd_total"] > 0


@pytest.mark.usefixtures("offline")
def test_cheapest_says_when_bedrock_costs_less_and_does_not_switch():
    dry = Session().batch(
        rows(50), prompt="{{ text }}", model="gpt-oss-20b", cheapest=True, dry_run=True
    )
    assert dry.instance_type
    assert f"Bedrock would cost about {dollars(dry.alternatives[0].usd_total)}" in str(dry)


@pytest.mark.usefixtures("offline")
def test_a_host_has_one_price_on_every_screen(cli):
    (listed,) = (line for line in cli("models").out.splitlines() if line.startswith("qwen3-8b "))
    _, host, price, *_ = listed.split()
    words = ("--model", "qwen3-8b", "--instance-type", host)
    assert f"${price} an hour" in cli("up", "--model", "qwen3-8b", "--dry-run").out
    everything = cli("plan", *words, "--all").out
    assert f"${price} an hour" in everything
    assert re.search(rf"(?m)^{host} .* {price} ", everything)


def test_a_job_with_no_model_is_told_which_one_is_priced(cli):
    job = ("--requests", 5, "--input-tokens", 5, "--output-tokens", 5)
    assert "the default, r1-distill-70b" in cli("plan", "--offline", *job).err
