"""The manual is short, its links lead somewhere, and its commands do what it shows."""

import csv
import re
import shutil
from pathlib import Path

import click
import pytest

from infer_cli import make_plan, stacks
from infer_cli.cli.main import cli as root
from infer_cli.stacks.context import check_keys, options_from_context
from scripts import reference
from tests.rig.command import ROOT
from tests.rig.manual import blocks, check_screens, lines, ours, prose, run, screens, shows
from tests.rig.samples.adapters import peft

README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
PAGES = sorted(
    page
    for place in ("*.md", "docs/*.md", "examples/*.md", "tests/README.md", "tests/rig/README.md")
    for page in ROOT.glob(place)
)
MOST_WORDS = 22_000
# Read from the messages in examples/orders.csv, and not from any model's answers.
ORDERS = [
    ["Anna Keller", "60342", "Munich"],
    ["James Carter", "92146", "Boston"],
    ["Nora Lindqvist", "48213", "Stockholm"],
    ["Laura Bennett", "73058", "London"],
]
COMMANDS = dict(reference.commands())
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_a_newcomer_can_finish_it():
    pages = {README, *ROOT.glob("docs/*.md")} - {reference.PAGE}
    words = {page.name: len(page.read_text().split()) for page in pages}
    assert sum(words.values()) <= MOST_WORDS, words


@each_page
def test_links_and_anchors(page):
    broken = []
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_some_page_leads_to_each():
    linked = {name for page in PAGES for name in re.findall(r"[(/]([\w-]+\.md)[#)]", prose(page))}
    assert {page.name for page in ROOT.glob("docs/*.md")} <= linked


def test_the_reference_is_what_the_commands_say():
    assert reference.PAGE.read_text() == reference.page(), "run scripts/reference.py"


@each_page
def test_commands_parse(page):
    for name, *words in ours(page):
        COMMANDS[name].make_context(name, words, parent=click.Context(root))
    for name, rest in re.findall(r"`(?:infer-cli )?([a-z][\w-]*) ([^`]*)`", prose(page)):
        if name in COMMANDS:
            known = {flag for p in COMMANDS[name].params for flag in (*p.opts, *p.secondary_opts)}
            assert set(re.findall(r"(?<!\S)--[a-z-]+", rest)) <= {*known, "--help"}, (name, rest)
    assert set(re.findall(r"`infer-cli ([a-z][\w-]*)", prose(page))) <= set(COMMANDS)


def test_the_cdk_examples_make_plans():
    examples = [words for page in PAGES for words in lines(page, "cdk")]
    assert examples
    for _, stack, *words in examples:
        assert set(words[::2]) <= {"-c"}
        context = dict(pair.split("=") for pair in words[1::2])
        check_keys(context)
        assert stack in stacks.__all__
        assert make_plan(options_from_context(context.get)).usd_per_hour > 0


def for_aws():
    examples = {tuple(words) for page in PAGES for words in ours(page)}
    planned = {w for w in examples if w[0] in ("plan", "up") or w[:2] == ("batch", "in.csv")}
    return sorted(w for w in planned if not {"--local", "--endpoint"} & set(w))


@pytest.mark.slow
@pytest.mark.parametrize("words", for_aws(), ids=" ".join)
def test_examples_for_aws_get_as_far_as_a_price(cli, monkeypatch, words):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    Path("in.csv").write_text("text\nhello\n")
    peft(Path("my-adapter"), layers=32, width=4096, keys=1024)  # for Llama 3.1 8B
    shown = cli(*words, "--json", *["--dry-run"] * (words[0] != "plan")).json
    assert (shown["options"][0] if words[0] == "plan" else shown)["usd_per_hour"] > 0


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("Ready after 4s.", "Ready after 1m 12s.", True),
        ("Removed batch-7e2896c4.", "Removed batch-44dd6fcc.", True),
        ("a\n…\nd", "a\nb\nc\nd", True),
        ("a\nd", "a\nb\nd", False),
        ("a", "a\nb", False),
        ("3 of 3 rows", "2 of 3 rows", False),
        ("$0.65 an hour, for about 7m", "$0.66 an hour, for about 7m", False),
        ("$0.65 an hour, for about 7m", "$0.65 an hour, for about 8m", False),
    ],
)
def test_a_screen_may_differ_only_in_times_and_ids(shown, printed, same):
    assert shows(shown, printed) is same


def test_only_pages_that_a_test_runs_show_screens():
    assert {page for page in PAGES if screens(page)} == {README, TUTORIAL}


@pytest.mark.slow
@pytest.mark.parametrize("build", ["engines", "fast"], ids=["prebuilt", "native"])
def test_the_first_example_gets_every_cell_right(request, engines, build):
    request.getfixturevalue(build)
    shutil.copytree(ROOT / "examples", "examples")
    check_screens(README)
    with Path("out.csv").open(newline="") as written:
        _, *rows = csv.reader(written)
    assert [cells for _, *cells in rows] == [[*order, ""] for order in ORDERS]
    assert engines() == []


@pytest.mark.slow
def test_the_other_examples_for_this_machine_share_one_engine(fast, engines, cli):
    shutil.copytree(ROOT / "examples", "examples")
    Path("in.csv").write_text("text,category\nMy parcel is late.,late\nPay me back.,refund\n")
    Path("labels.txt").write_text("late\nrefund\n")
    (session,) = (text for text in blocks(ROOT / "docs/deploying.md", "sh") if "--local" in text)
    up, chat, down = session.splitlines()
    others = [words for page in ROOT.glob("docs/*.md") if page != TUTORIAL for words in ours(page)]
    batches = [words for words in others if words[0] == "batch" and "--local" in words]
    batches = [words for words in batches if "--embed" not in words]  # those need another model
    assert batches

    run(up)
    (engine,) = engines()
    assert "Paris" in run(chat)
    for words in batches:
        assert "2 of 2 rows answered" in cli(*words).out
    assert engines() == [engine]
    run(down)
    assert engines() == []
