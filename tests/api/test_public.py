"""What users may rely on. A name leaves public.toml only with a release that says so."""

import dataclasses
import tomllib
from pathlib import Path

import click
import pytest

import infer_cli
from infer_cli import stacks
from infer_cli.api.live_report import LiveReport
from infer_cli.api.results import status_result
from infer_cli.config.commands import ACCOUNT_OPTIONS, SKIP_CHECK
from infer_cli.config.options import DEPLOYMENT_OPTIONS
from infer_cli.deployment.base import Status
from infer_cli.jobs.progress import Progress
from scripts.reference import commands
from tests.rig.command import ROOT

PUBLIC = {
    kind: {key: set(words.split()) for key, words in table.items()}
    for kind, table in tomllib.loads((ROOT / "tests/public.toml").read_text()).items()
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


def spellings(command):
    options = [p for p in command.params if isinstance(p, click.Option)]
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def test_python_names():
    assert {
        "infer_cli": set(infer_cli.__all__),
        "Session": {name for name in vars(infer_cli.Session) if name[0] != "_"},
        "DeploymentHandle": {name for name in vars(infer_cli.DeploymentHandle) if name[0] != "_"},
        "Question": set(infer_cli.Question._fields),
        "stacks": set(stacks.__all__),
        "Options": {field.name for field in dataclasses.fields(infer_cli.Options)},
    } == PUBLIC["python"]
    manual = (ROOT / "docs/python.md").read_text()
    for module in (infer_cli, stacks):
        assert all(getattr(module, name) and f"`{name}" in manual for name in module.__all__)


def test_flags():
    shared = {
        "what": {option.flag for option in (*DEPLOYMENT_OPTIONS, SKIP_CHECK)},
        "where": {option.flag for option in ACCOUNT_OPTIONS},
    }
    found = dict(shared)
    for name, command in commands():
        assert {"--config", "--debug"} <= spellings(command)
        found[name] = spellings(command) - {"--config", "--debug"}
        for group, members in shared.items():
            if members <= found[name]:
                found[name] = found[name] - members | {group}
    assert found == PUBLIC["flags"]


@pytest.mark.parametrize("name", LINES)
def test_json_of_commands(cli, llm, monkeypatch, name):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    Path("in.csv").write_text("text\nhello\n")
    shown = cli(*LINES[name].replace("URL", f"{llm.url}/v1").split(), "--json").json
    assert PUBLIC["json"][name] <= set(shown[0] if name == "models" else shown)
    if name == "bench":
        assert PUBLIC["json"]["bench.runs"] <= set(shown["runs"][0])
    if name == "plan":
        assert PUBLIC["json"]["plan.options"] <= set(shown["options"][0])
        assert PUBLIC["json"]["plan.rejected"] <= set(shown["rejected"][0])


def test_json_of_what_needs_a_deployment():
    status = Status(name="a", state="ready", where="local", serving=None, started_at=0)
    assert PUBLIC["json"]["status"] <= set(status_result(status, 0))
    assert PUBLIC["json"]["jobs"] <= set(Progress._fields)
    assert PUBLIC["json"]["live-check"] <= set(LiveReport(None).data())
