"""The manual's links lead somewhere, its commands parse, and those that can run here do."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from infer_cli import make_plan, stacks
from infer_cli.cli.main import cli as root
from infer_cli.stacks.context import check_keys, options_from_context
from scripts import reference
from tests.rig.command import ROOT, infer
from tests.rig.samples.adapters import peft

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
COMMANDS = dict(reference.commands())
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCE.sub("", page.read_text())


def blocks(page, language):
    return [text for kind, text in FENCE.findall(page.read_text()) if kind == language]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def lines(page, *programs):
    """The words after one of `programs`, in each command of the page's shell examples."""
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            words = shlex.split(re.sub(r'^eval "\$\((.*)\)"', r"\1", line), comments=True)
            ends = [at for at, word in enumerate(words) if word in ("|", ">", "&&")]
            if words and words[0] in programs:
                yield words[1 : min(ends, default=len(words))]


def ours(page):
    return list(lines(page, "infer-cli", "./infer"))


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
    assert reference.PYTHON_PAGE.read_text() == reference.python_page()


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


@pytest.mark.slow
def test_the_examples_for_this_machine_run(engines):
    shutil.copytree(ROOT / "examples", "examples")
    infer(*ours(ROOT / "README.md")[0])
    with Path("out.csv").open(newline="") as written:
        rows = list(csv.DictReader(written))
    assert len(rows) == 8
    assert sum(row["order_number"] in row["body"] for row in rows) >= 4

    (trial,) = (words for words in ours(ROOT / "docs/batches.md") if "--local" in words)
    assert "2 of 2 rows answered" in infer(*trial).out
    (session,) = (text for text in blocks(ROOT / "docs/deploying.md", "sh") if "--local" in text)
    infer("-ec", session, program=["bash"])
    assert engines() == []
