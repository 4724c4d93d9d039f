"""`plan`, the dry run and the manual give one price for Bedrock."""

import re

import pytest

from infer_cli import Session
from infer_cli.catalog import bedrock
from infer_cli.catalog.models import models
from infer_cli.reporting import dollars
from tests.rig.command import ROOT

PAGE = ROOT / "docs/bedrock.md"
ROWS = [{"text": f"{number} {'word ' * 40}"} for number in range(30)]
TASKS = [{}, {"labels": ["a", "b"]}, {"system": "Sum up. " * 300, "max_tokens": 40}]
JOBS = (
    {"input_tokens": 800, "output_tokens": 150},
    {"input_tokens": 1000, "shared_tokens": 900, "output_tokens": 20},
)

pytestmark = pytest.mark.usefixtures("offline")


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")


@pytest.mark.parametrize("model", bedrock.models())
def test_plan_gives_the_dry_runs_dollars_for_its_counts(model):
    for task, region in zip(TASKS, ("us-east-1", "us-west-2", "eu-central-1"), strict=True):
        where = {"model": model, "region": region}
        dry = Session().batch(
            ROWS, prompt="{{ text }}", endpoint="bedrock", dry_run=True, **where, **task
        )
        counts = {name: dry[name] for name in ("requests", *JOBS[1])}
        (there,) = Session().plan(**where, **counts).alternatives
        assert (there.usd_total, there.tier) == (dry.usd_total, dry.tier)
        assert dry.usd_total > 0


@pytest.mark.parametrize("model", ["gpt-oss-20b", "qwen3-32b"])
@pytest.mark.parametrize("task", TASKS[:2], ids=["answers", "labels"])
def test_cheapest_names_the_price_of_the_command_that_it_suggests(model, task):
    job = {"prompt": "{{ text }}", "model": model, "dry_run": True, **task}
    usd = Session().batch(ROWS, endpoint="bedrock", **job).usd_total
    on_hosts = Session().batch(ROWS, cheapest=True, **job)
    assert on_hosts.alternatives[0].usd_total == usd
    assert f"Bedrock would cost about {dollars(usd)}," in str(on_hosts)


def test_it_is_not_suggested_for_a_batch_that_it_would_refuse():
    job = {"prompt": "{{ text }}", "model": "qwen3-32b", "reasoning_budget": 50}
    on_hosts = Session().batch(ROWS, cheapest=True, dry_run=True, **job)
    assert (on_hosts.alternatives, "Bedrock" in str(on_hosts)) == ([], False)


def cells(planned):
    """Describe our best choice and Bedrock's price, with the lower one in bold."""
    best, (there,) = planned.recommended, planned.alternatives
    prices = [best.usd_total, there.usd_total]
    ours, theirs = (f"**${x:,.0f}**" if x == min(prices) else f"${x:,.0f}" for x in prices)
    return f"{ours}, {best.quant}", theirs


def test_the_manual_compares_every_model_and_says_where_bedrock_wins():
    lines, wins = [], ([], [])
    for name in sorted(filter(bedrock.listed, models()), key=lambda x: not bedrock.offer_for(x)):
        plans = [Session().plan(model=name, requests=2_000_000, **job) for job in JOBS]
        title = f"`{name}`" + ("" if bedrock.offer_for(name) else " (Legacy)")
        lines.append(f"| {' | '.join([title, *cells(plans[0]), *cells(plans[1])])} |")
        if offer := bedrock.offer_for(name):
            highest = plans[0].recommended.figures["usd_total"].high
            assert offer.usd(2_000_000, **JOBS[0]) < highest, f"{name}'s win is beyond the error"
        for won, planned in zip(wins, plans, strict=True):
            if planned.alternatives[0].usd_total < planned.recommended.usd_total:
                won.append(name)
    text, table = PAGE.read_text(), "\n".join(lines)
    assert f"---|\n{table}\n\n" in text, f"The table's rows are now:\n{table}"
    said = re.findall(r"(?m)^- \*\*For \w+, Bedrock is cheaper\*\*(.*)", text)
    assert [re.findall(r"`([\w.-]+)`", line) for line in said] == list(wins)


@pytest.mark.parametrize("model", bedrock.models())
def test_bedrock_wins_small_jobs_as_the_manual_says(model):
    for job in JOBS:
        planned = Session().plan(model=model, requests=1000, **job)
        assert planned.alternatives[0].usd_total < planned.recommended.usd_total
