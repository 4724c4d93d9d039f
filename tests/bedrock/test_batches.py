"""`batch`, `compare`, `doctor` and `live-check` on the stand-in for Bedrock."""

import csv
import json
import threading
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from infer_cli import Session
from infer_cli.catalog.bedrock import _table, offer_for
from infer_cli.errors import NoConsent
from tests.rig.serving import until

JOB = ("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}")
THERE = ("--model", "gpt-oss-20b", "--endpoint", "bedrock")
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 5}}}


def write_rows(count):
    Path("in.csv").write_text("text\n" + "".join(f"row {n}\n" for n in range(count)))


def written(column):
    with Path("out.csv").open(newline="") as file:
        return [row[column] for row in csv.DictReader(file)]


def at_first(*faults):
    """Give each row these faults in turn, and then none."""
    tries = Counter()

    def fault(prompt):
        tries[prompt] += 1
        return faults[tries[prompt] - 1] if tries[prompt] <= len(faults) else None

    return fault


@pytest.fixture(autouse=True)
def eight_rows():
    write_rows(8)


@pytest.fixture
def batch(cli, bedrock):
    def run(*words, code=0):
        return cli(*JOB, *THERE[2 * ("--model" in words) :], "--yes", *words, code=code)

    return run


def test_a_dry_run_needs_no_login_and_its_figures_are_the_questions(cli, bedrock, monkeypatch):
    write_rows(300)
    with monkeypatch.context() as patched:
        patched.delenv("AWS_ACCESS_KEY_ID")
        patched.delenv("AWS_DEFAULT_REGION")
        found = cli(*JOB, *THERE, "--dry-run", "--json").json
        screen = cli(*JOB, *THERE, "--dry-run").out
        assert "No AWS credentials" in cli(*JOB, *THERE, "--region", "us-east-1", code=1).err
    counts = [found[name] for name in ("requests", "input_tokens", "output_tokens")]
    assert found["usd_total"] == offer_for("gpt-oss-20b").quoted(*counts) < found["budget_usd"]
    assert (counts[0], found["tier"], found["region"]) == (300, "flex", "us-east-1")
    asked, there = [], {"model": "gpt-oss-20b", "endpoint": "bedrock"}
    with pytest.raises(NoConsent):
        Session().batch("in.csv", prompt="{{ text }}", confirm=asked.append, **there)
    assert asked[0].budget_usd == found["budget_usd"]
    assert asked[0].details in screen
    assert "billing by the token, up to $" in cli(*JOB, *THERE, code=2).err
    assert (bedrock.bodies, bedrock.refusals) == ([], {})


def test_the_price_follows_each_replys_tier_and_nothing_is_paid_twice(batch, bedrock, cli):
    bedrock.fault = {"row 1": "default", "row 2": "priority"}.get
    first = batch("--limit", 4, "--json")
    assert first.json["usd"] == pytest.approx(bedrock.usd, abs=1e-6)
    assert "The tier default served 1 of the replies" in first.err
    assert "With earlier runs" in batch().out
    assert written("answer") == [f"Re: row {n}" for n in range(8)]
    again = cli(*JOB, *THERE, "--json").json  # there is nothing to ask about
    assert (again["sent"], again["usd"], len(bedrock.bodies)) == (0, 0, 8)
    assert again["usd_total"] == pytest.approx(bedrock.usd, abs=1e-6)
    assert {body["service_tier"] for body in bedrock.bodies} == {"flex"}
    said = cli(*JOB, "--model", "gpt-oss-20b", "--dry-run").err
    assert "gpt-oss-20b on Bedrock answered them" in said


def test_rows_that_share_an_answer_are_counted_once(batch, bedrock):
    Path("in.csv").write_text("text\n" + f"{'word ' * 500}\n" * 8)
    assert batch("--temperature", 0, "--json").json["duplicates"] == 7
    again = batch("--temperature", 0, "--json").json
    assert again["usd_total"] == pytest.approx(bedrock.usd, abs=1e-6)


def test_a_model_with_no_flex_tier_is_quoted_and_billed_at_the_standard_price(
    batch, bedrock, monkeypatch
):
    at_flex = batch("--dry-run", "--json").json["usd_total"]
    monkeypatch.setitem(_table()["models"]["gpt-oss-20b"], "tier", "default")
    assert batch("--dry-run", "--json").json["usd_total"] == pytest.approx(2 * at_flex, abs=2e-6)
    ran = batch("--json")
    assert "$0.07 a million tokens in and $0.3 out, at the standard tier" in ran.err
    assert {body["service_tier"] for body in bedrock.bodies} == {"default"}
    assert ran.json["usd"] == pytest.approx(bedrock.usd, abs=1e-6)


def test_a_row_that_looks_too_long_is_not_told_to_raise_the_context(batch):
    Path("in.csv").write_text(f"text\n{'word ' * 30_000}\n")
    assert "Bedrock takes no more" in batch("--model", "qwen3-32b", "--dry-run").err


@pytest.mark.parametrize("fault", [None, "default", "lost", "cut"])
def test_the_cap_counts_requests_in_flight_and_keeps_their_answers(batch, bedrock, fault):
    write_rows(120)
    bedrock.write = lambda _: "x" * 2990
    bedrock.fault = at_first(fault)
    words = ("--budget", 0.01, "--max-tokens", 1000, "--concurrency", 100)
    assert "It stopped at its cap of $0.01" in batch(*words, code=1).err
    assert 0.004 < bedrock.usd <= 0.01
    if fault != "lost":
        assert bedrock.usd > 0.0095
        assert sum(map(bool, written("answer"))) == bedrock.answered.total()


def test_the_default_cap_stops_replies_that_run_on(batch, bedrock):
    write_rows(100)
    bedrock.write = lambda _: "x" * 24_000
    cap = batch("--dry-run", "--json").json["budget_usd"]
    assert "stopped at its cap" in batch(code=1).err
    assert 0.9 * cap < bedrock.usd <= cap
    batch("--budget", "none")


def test_throttling_and_a_quotas_cuts_fail_no_row_and_are_paid_for(batch, bedrock):
    bedrock.fault = at_first(*[429, 503, 529] * 5, "cut", "cut")
    ran = batch("--json")
    assert "Bedrock is throttling" in ran.err
    assert written("answer") == [f"Re: row {n}" for n in range(8)]
    assert ran.json["usd"] == pytest.approx(bedrock.usd, abs=1e-6)
    assert batch("--json").json["usd_total"] == ran.json["usd"]


def test_a_row_that_a_quota_always_cuts_is_paid_for_six_times(batch, bedrock):
    bedrock.fault = {"row 3": "cut"}.get
    assert batch("--json", code=3).json["failed"] == 1
    assert len(bedrock.bodies) == 7 + 6


def test_replies_that_count_no_tokens_are_not_reported_as_free(batch, bedrock):
    bedrock.fault = lambda _: "uncounted"
    found = batch("--json").json
    assert (found["usd"], found["usd_total"], found["usd_per_1000_rows"]) == (None, None, None)
    assert found["usd_unconfirmed"] >= bedrock.usd > 0


def test_compare_prices_the_whole_file_without_its_duplicates(cli, batch, bedrock):
    Path("in.csv").write_text("text\n" + "".join(f"{n % 3} {'word ' * 900}\n" for n in range(300)))
    words = ("--prompt", "{{ text }}", "--temperature", 0, "--yes", "--json", "--sample", 5)
    found = cli("compare", "in.csv", "--model", "bedrock:gpt-oss-20b", *words).json
    paid = batch("--temperature", 0, "--json").json["usd"]
    assert found["candidates"][0]["usd_total"] == pytest.approx(paid, abs=1e-4)


def test_a_flag_for_hosts_sets_aside_the_project_files_endpoint(cli):
    Path("own.toml").write_text('endpoint = "bedrock"\nmodel = "gpt-oss-20b"\n')
    for flag in (("--host", "gpu"), ("--cheapest",)):
        assert cli(*JOB, "--config", "own.toml", *flag, "--dry-run", "--json").json["instance_type"]


def test_a_reply_that_meets_the_users_limit_fails_and_is_not_sent_again(batch, bedrock):
    bedrock.write = lambda prompt: "long " * 99 if prompt == "row 3" else "short"
    assert batch("--max-tokens", 20, "--json", code=3).json["failures"] == {"cut_short": 1}
    assert len(bedrock.bodies) == 8


@pytest.mark.parametrize(
    ("model", "words", "effort"),
    [
        ("gpt-oss-20b", (), "low"),
        ("gemma-4-31b", (), "none"),
        ("qwen3-32b", ("--thinking", "on"), "high"),
    ],
)
def test_labels_have_no_confidence_and_that_is_said_first(batch, bedrock, model, words, effort):
    bedrock.write = lambda prompt: json.dumps({"label": "odd" if int(prompt[-1]) % 2 else "even"})
    words = ("--labels", "odd,even", "--model", model, *words)
    assert "`confidence` will be empty" in batch(*words, "--dry-run").out
    batch(*words)
    assert (written("label"), written("confidence")) == (["even", "odd"] * 4, [""] * 8)
    assert {body["reasoning_effort"] for body in bedrock.bodies} == {effort}
    assert not bedrock.refusals


def test_each_reply_is_checked_against_the_whole_schema(batch, bedrock):
    bedrock.write = lambda prompt: f'```json\n{{"n": {prompt[-1]}}}\n```'
    ran = batch("--schema", json.dumps(SCHEMA), "--json", code=3)
    assert "no bound, length or pattern" in ran.err
    assert (ran.json["failures"], written("n")) == ({"schema": 2}, [*"012345", "", ""])
    assert '"maximum":5' in bedrock.bodies[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--detach",), "--detach starts hosts"),
        (("--deadline", "1h"), "--deadline starts hosts"),
        (("--spot",), "--spot cannot go with"),
        (("--cheapest",), "--cheapest cannot go with"),
        (("--keep",), "--keep cannot go with"),
        (("--model", "llama-3.3-70b"), "Legacy"),
        (("--model", "qwen3-8b"), "It has gpt-oss-20b"),
        (("--model", "bedrock:gpt-oss-20b"), "Give --model gpt-oss-20b and"),
        (("--region", "ca-central-1", "--fallback-region", "us-east-1"), "not sent elsewhere"),
        (("--model", "gemma-4-31b", "--region", "eu-west-1"), "eu-central-1"),
        (("--reasoning-budget", 9), "reasoning_effort"),
        (("--thinking", "off"), "always reasons"),
        (("--max-tokens", 99_999), "at most 16,384"),
        (("--extra-body", '{"n": 2}'), "the field n"),
        (("--extra-body", '{"service_tier": "priority"}'), "cannot set service_tier"),
        (("--budget", 0.001), "no room for one request"),
        (("--budget", "lots"), "is not a budget"),
    ],
    ids=str,
)
def test_what_cannot_work_there_is_refused_before_the_spend(batch, bedrock, words, said):
    assert said in batch(*words, code=2).err
    assert (bedrock.bodies, bedrock.refusals) == ([], {})


def test_embeddings_are_refused(cli, bedrock):
    said = cli("batch", "in.csv", "--embed", "{{ text }}", *THERE, "--dry-run", code=2).err
    assert "only chat requests" in said


def test_a_project_file_may_name_it_and_its_budget_holds(cli, bedrock, llm):
    Path("infer.toml").write_text('model = "gpt-oss-20b"\nspot = true\nbudget = 0.02\n')
    assert cli(*JOB, "--endpoint", "bedrock", "--dry-run", "--json").json["budget_usd"] == 0.02
    cli(*JOB, "--endpoint", llm.url, "--dry-run")
    Path("infer.toml").write_text('model = "gpt-oss-20b"\nendpoint = "bedrock"\n')
    assert "sends your rows to Amazon Bedrock" in cli(*JOB, "--yes", code=2).err
    assert "8 of 8 rows" in cli(*JOB, "--yes", "--config", "infer.toml").out
    Path("infer.toml").write_text('[compare]\nmodel = ["bedrock:qwen3-32b"]\n')
    assert "to Amazon Bedrock" in cli("compare", "in.csv", "--prompt", "a", "--yes", code=2).err


def test_a_login_is_renewed_before_its_end(batch, bedrock, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{bedrock.url}/login")
    bedrock.login_lasts, bedrock.fault = timedelta(minutes=1), lambda _: bedrock.expire_logins()
    batch("--concurrency", 1)
    assert not bedrock.refusals


def test_a_login_that_another_program_replaces_is_read_again(batch, bedrock, monkeypatch):
    def sign_in(_=None):
        bedrock.expire_logins()
        key, secret, token, _ = bedrock.new_login().values()
        keys = f"aws_access_key_id={key}\naws_secret_access_key={secret}\naws_session_token={token}"
        Path("credentials").write_text(f"[default]\n{keys}")

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    sign_in()
    bedrock.fault = sign_in
    batch("--concurrency", 1)
    assert bedrock.refusals == {401: 7}


def test_a_login_that_has_ended_stops_the_run_once_paid_answers_are_in(batch, bedrock):
    slow_has_begun = threading.Event()

    def fault(prompt):
        if not slow_has_begun.is_set():
            slow_has_begun.set()
            bedrock.expire_logins()
            until(lambda: bedrock.refusals[401] >= 4)

    bedrock.fault = fault
    said = batch("--concurrency", 2, code=1).err
    assert "has expired" in said
    assert "Sign in again" in said
    assert sum(map(bool, written("answer"))) == bedrock.answered.total() > 0


def test_a_refused_signature_does_not_show_the_sessions_token(batch, bedrock, monkeypatch):
    bedrock.logins["testing"] = "another secret", "the-session-token"
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the-session-token")
    said = batch("--debug", code=1).err
    assert "signature does not match" in said
    assert "the-session-token" not in said


def test_compare_sets_it_beside_another_server_under_one_cap(cli, bedrock, llm):
    models = ("--model", "m", "--model", "bedrock:gpt-oss-20b", "--model", "bedrock:qwen3-32b")
    words = ("compare", "in.csv", "--prompt", "{{ text }}", "--prompt", "Say {{ text }}", *models)
    words += ("--endpoint", f"{llm.url}/v1", "--sample", 4, "--max-tokens", 1000)
    bedrock.write = lambda _: "x" * 2990
    assert "nobody has agreed" in cli(*words, code=2).err
    assert llm.bodies == bedrock.bodies == []
    assert "stopped at its cap" in cli(*words, "--yes", "--budget", 0.003, code=1).err
    assert 0.002 < (before := bedrock.usd) <= 0.003
    found = cli(*words, "--yes", "--json").json
    assert (len(llm.bodies), len(bedrock.bodies)) == (8, 16)
    assert found["usd"] == pytest.approx(bedrock.usd - before, abs=1e-4)
    whole = [candidate["usd_total"] for candidate in found["candidates"]]
    assert whole[:2] == [None, None]
    assert sum(whole[2:]) == pytest.approx(2 * bedrock.usd)


@pytest.mark.slow
def test_the_question_of_compare_covers_hosts_and_bedrock(cli, cloud, hub, bedrock):
    models = ("--model", "gpt-oss-20b", "--model", "bedrock:gpt-oss-20b")
    said = cli("compare", "in.csv", "--prompt", "{{ text }}", *models, code=2).err
    assert all(words in said for words in ("on Amazon Bedrock", "an hour", "one after another"))
    assert bedrock.bodies == cloud.formation.stacks == []


@pytest.mark.slow
def test_doctor_asks_the_simulator_about_a_model_that_bedrock_has(cli, cloud, hub):
    from infer_cli.aws import policy

    for rights, level in ((policy.document(), "ok"), (policy.documents()["deploy"], "warning")):
        cloud.account.rights = rights
        found = cli("doctor", "--model", "gpt-oss-20b", "--json").json["findings"]
        assert (found[-1]["check"], found[-1]["level"]) == ("bedrock", level)


def test_doctor_tries_one_request(cli, bedrock):
    words = ("doctor", "--endpoint", "bedrock", "--model", "gemma-4-31b")
    assert "at the tier flex" in cli(*words).out
    assert 0 < bedrock.usd < 0.0001
    assert "does not serve" in cli(*words, "--region", "eu-west-1", code=2).out
    bedrock.denied.add("testing")
    assert "bedrock-mantle:CreateInference" in cli(*words, code=1).out


def test_live_check_proves_the_answers_and_the_tier(cli, bedrock):
    words = ("live-check", "--endpoint", "bedrock", "--json")
    bedrock.write = lambda prompt: json.dumps({"order_number": prompt.split()[3]})
    assert "up to $0.05" in cli(*words, code=2).err
    report = cli(*words, "--yes").json
    assert (report["ok"], report["batch"]["right"]) == (True, 8)
    assert report["usd_total"] == pytest.approx(bedrock.usd, abs=1e-6)
    bedrock.fault = lambda _: "default"
    assert "and not flex" in cli(*words, "--yes", code=1).err
