"""A program that follows the last release's manual keeps working."""

import dataclasses
import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest

import infer_cli
from infer_cli import results, stacks
from infer_cli.cli.main import cli as root
from infer_cli.stacks.context import check_keys, options_from_context
from scripts.reference import commands
from tests.release.stored import RELEASES, files, unpack
from tests.rig.command import infer
from tests.rig.samples.adapters import peft

LAST = RELEASES[-1]
COMMANDS = dict(commands())
PAGES = {name: text.decode() for name, text in files(LAST, "manual", "manual").items()}
NAMES = {
    kind: {key: set(words.split()) for key, words in table.items()}
    for kind, table in tomllib.loads((LAST / "public.toml").read_text()).items()
}
RESULTS = {
    "models": results.CatalogModel,
    "plan": results.PlanResult,
    "plan.options": results.PlanOption,
    "plan.rejected": results.RejectedOption,
    "up --dry-run": results.Preview,
    "batch": results.BatchResult,
    "batch --dry-run": results.BatchEstimate,
    "bench": results.BenchResult,
    "down": results.DownResult,
    "status": results.DeploymentStatus,
    "jobs": results.JobStatus,
    "live-check": results.LiveCheckResult,
}
BATCH = "batch in.csv -o out.csv --prompt {{text}}"
LINES = {
    "models": "models",
    "plan": "plan",
    "up --dry-run": "up --dry-run",
    "batch": f"{BATCH} --model m --endpoint URL",
    "batch --dry-run": f"{BATCH} --model r1-distill-8b --dry-run",
    "bench": "bench --endpoint URL --model m --concurrency 1",
    "down": "down --local",
}


def blocks(language):
    pattern = rf"(?ms)^```{language}\n(.*?)^```$"
    return [block for text in PAGES.values() for block in re.findall(pattern, text)]


def lines(*programs):
    text = "\n".join(blocks("sh")).replace("\\\n", " ")
    found = (shlex.split(line, comments=True) for line in text.splitlines())
    wanted = (words for words in found if words and words[0] in programs and "|" not in words)
    return sorted({tuple(words[1:]) for words in wanted})


def test_its_names_exist():
    today = {
        "infer_cli": infer_cli.__all__,
        "Session": vars(infer_cli.Session),
        "DeploymentHandle": vars(infer_cli.DeploymentHandle),
        "Question": infer_cli.Question._fields,
        "stacks": stacks.__all__,
        "Options": [field.name for field in dataclasses.fields(infer_cli.Options)],
    }
    shown = set(re.findall(r"\w+", PAGES["docs/python.md"]))
    for owner, names in NAMES["python"].items():
        assert names & shown <= set(today[owner])
    for name, kind in RESULTS.items():
        assert NAMES["json"][name] <= results.declared(kind).keys()


def test_its_flags_exist():
    groups = NAMES["flags"]
    for name in groups.keys() - {"what", "where"}:
        wanted = {flag for word in groups[name] for flag in groups.get(word, [word])}
        taken = {flag for p in COMMANDS[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert wanted | {"--config", "--debug"} <= taken


@pytest.mark.parametrize("name", LINES)
def test_its_json_fields_are_printed(cli, llm, monkeypatch, name):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    Path("in.csv").write_text("text\nhello\n")
    shown = cli(*LINES[name].replace("URL", f"{llm.url}/v1").split(), "--json").json
    assert NAMES["json"][name] <= set(shown[0] if name == "models" else shown)
    for inner in (key for key in NAMES["json"] if key.startswith(f"{name}.")):
        assert NAMES["json"][inner] <= set(shown[inner.partition(".")[2]][0])


@pytest.mark.parametrize("words", lines("infer-cli", "./infer"), ids=" ".join)
def test_its_commands_parse_and_those_for_aws_get_as_far_as_a_price(cli, monkeypatch, words):
    name, *rest = words
    COMMANDS[name].make_context(name, rest, parent=click.Context(root))
    if (name in ("plan", "up") or words[:2] == ("batch", "in.csv")) and "--local" not in words:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        Path("in.csv").write_text("text\nhello\n")
        peft(Path("my-adapter"), layers=32, width=4096, keys=1024)  # for Llama 3.1 8B
        priced = [word for word in words if word not in ("--out", "review")]
        shown = cli(*priced, "--json", *([] if name == "plan" else ["--dry-run"])).json
        assert (shown["options"][0] if name == "plan" else shown)["usd_per_hour"] > 0


@pytest.mark.parametrize("words", lines("cdk"), ids=" ".join)
def test_its_cdk_commands_make_plans(words):
    check_keys(context := dict(pair.split("=") for pair in words[3::2]))
    assert words[1] in stacks.__all__
    assert infer_cli.make_plan(options_from_context(context.get)).usd_per_hour > 0


@pytest.mark.slow
def test_its_examples_that_need_no_account_run(engines, capsys):
    unpack(LAST, "manual", "manual/examples", to="examples")
    (first,) = lines("./infer")
    assert "8 of 8 rows answered" in infer(*first).out
    programs = [text for text in blocks("python") if "yes=True" not in text]
    assert len(programs) == 3
    for text in programs:
        exec(text, {})
    assert "xlarge" in capsys.readouterr().out


def test_its_programs_for_aws_get_as_far_as_the_question(cloud, hub):
    programs = [text for text in blocks("python") if "yes=True" in text]
    assert len(programs) == 2
    for text in programs:
        asking = text.replace("yes=True", "skip_check='weights', confirm=lambda _: False")
        with pytest.raises(infer_cli.NoConsent, match="Nothing was started"):
            exec(asking, {"Session": infer_cli.Session})
