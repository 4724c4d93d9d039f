"""`Session` does what the commands do, with the same limits, and never prints."""

import asyncio
import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from infer_cli import BadInput, InferError, NoConsent, Session
from infer_cli.aws.boot import BootWatcher
from infer_cli.config import spelling
from infer_cli.config.commands import COMMAND_OPTIONS
from infer_cli.errors import as_flag, flag
from tests.rig.command import ROOT
from tests.rig.deployments import NAME
from tests.rig.llm import stream
from tests.rig.serving import until

pytestmark = pytest.mark.usefixtures("hub")
ROWS = [{"id": 1, "text": "a", "tags": ["x"]}, {"id": 2, "text": "b", "tags": None}]


@pytest.fixture(autouse=True)
def silent(capfd):
    yield
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def cli(capfd):
    from infer_cli.cli.main import run

    def as_json(*words):
        assert run([*words, "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return as_json


@pytest.fixture
def served(llm):
    return {"endpoint": f"{llm.url}/v1", "model": "m", "prompt": "{{ text }}"}


def test_rows_come_back_in_order_with_their_types_and_the_same_call_resumes(llm, served):
    seen = []
    result = Session(progress=lambda *now: seen.append(now[:3])).batch(ROWS, **served)
    assert result.records == [row | {"answer": row["text"], "error": None} for row in ROWS]
    assert (result.rows, result.succeeded, result.failures, result.output) == (2, 2, {}, None)
    assert seen[-1] == ("Batch", 2, 2)
    again = Session().batch(iter(ROWS), **served)
    assert (again.reused, again.records, len(llm.bodies)) == (2, result.records, 2)


def test_a_call_and_a_command_share_their_fields_and_their_journal(cli, llm, served):
    Path("in.csv").write_text("text\na\nb\n")
    first = Session().batch(Path("in.csv"), Path("out.csv"), temperature=0, **served)
    flags = [word for key, value in served.items() for word in (f"--{key}", value)]
    second = cli("batch", "in.csv", "-o", "out.csv", "--temperature", "0", *flags)
    assert first.keys() == second.keys()
    assert (first.sent, first.records, second["reused"]) == (2, None, 2)


def test_failed_rows_are_counted_and_not_raised(llm, served):
    llm.reply = lambda request, text: stream(request, text, "length" if text == "b" else "stop")
    result = Session().batch(ROWS, **served)
    assert (result.failed, result.failures) == (1, {"cut_short": 1})
    assert [bool(record["error"]) for record in result.records] == [False, True]


def test_it_works_inside_an_event_loop_and_off_the_main_thread(served):
    session = Session()

    async def in_a_notebook():
        return session.batch(ROWS, **served).succeeded

    assert asyncio.run(in_a_notebook()) == 2
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda n: session.batch([{"text": f"t{n}"}], **served), range(4))
        assert [result.records[0]["answer"] for result in found] == ["t0", "t1", "t2", "t3"]


def test_plans_are_the_commands_plans(cli):
    session = Session(region="us-east-2")
    ranked = session.plan(
        model="r1-distill-8b", requests=50, input_tokens=9, output_tokens=9, live=False
    )
    words = "--model r1-distill-8b --requests 50 --input-tokens 9 --output-tokens 9 --offline"
    assert ranked == cli("plan", "--region", "us-east-2", *words.split())
    assert ranked.options[0].instance_type in str(ranked)
    preview = session.up(dry_run=True)
    assert preview == cli("up", "--dry-run", "--region", "us-east-2")
    assert (preview.stop_after_seconds, preview.idle_seconds) == (86400, 3600)
    assert session.models() == cli("models")


@pytest.mark.parametrize(
    ("keywords", "told"),
    [
        ({"max_token": 5}, "batch has no option max_token. Did you mean max_tokens?"),
        ({"json": True}, "has no option json"),
        ({"max_tokens": "5"}, "max_tokens must be a whole number, not text."),
        ({"max_tokens": True}, "max_tokens must be a whole number, not true."),
        ({"temperature": float("nan")}, "temperature must be from 0 to 2"),
        ({"yes": "no"}, "yes must be true or false"),
        ({"ttl": 8}, "ttl must be text, such as 24h, not 8."),
        ({"confirm": True}, "confirm must be a function"),
        ({"keep": True}, "keep=True cannot go with endpoint=."),
        ({"prompt_file": "gone.txt", "prompt": None}, "Check prompt_file=."),
    ],
)
def test_a_wrong_keyword_is_named_as_python_spells_it(llm, served, keywords, told):
    with pytest.raises(BadInput) as caught:
        Session().batch(ROWS, **served | keywords)
    assert told in str(caught.value)
    assert llm.bodies == []


@pytest.mark.parametrize(
    ("option", "written"),
    [
        (("context", 4096), ["--context 4096", "context=4096", "-c context=4096"]),
        (("engine", "vllm"), ["--engine vllm", "engine='vllm'", "-c engine=vllm"]),
        (("spot",), ["--spot", "spot=True", "-c spot=true"]),
        (("vpc_id",), ["--vpc-id", "vpc_id=", "-c vpc-id"]),
        (
            ("engine_arg", "--x=1"),
            ["--engine-arg=--x=1", "engine_arg='--x=1'", "-c engine-arg=--x=1"],
        ),
    ],
)
def test_each_front_has_its_own_spelling(option, written):
    for spell, text in zip(
        (as_flag, spelling.as_keyword, spelling.as_context_key), written, strict=True
    ):
        with spelling.spelled(spell):
            assert flag(*option) == text


def test_a_users_own_text_is_never_respelled(served):
    with pytest.raises(BadInput, match=r"^--max-tokens 5 cannot be read.*\nCheck prompt_file="):
        Session().batch(ROWS, **served | {"prompt": None, "prompt_file": "--max-tokens 5"})


def test_messages_name_only_options_that_exist():
    known = {option.name for options in COMMAND_OPTIONS.values() for option in options}
    sources = (path.read_text() for path in ROOT.glob("infer_cli/**/*.py"))
    named = {name for text in sources for name in re.findall(r"(?<![\w.])flag\(['\"](\w+)", text)}
    assert len(named) > 50
    assert named <= known


def test_every_command_can_be_called_from_python():
    from infer_cli import DeploymentHandle

    methods = {"ls": "deployments"}
    for command in COMMAND_OPTIONS.keys() - {"completion"}:
        name = methods.get(command, command.replace("-", "_"))
        assert name in vars(Session) | vars(DeploymentHandle)


@pytest.mark.slow
def test_nothing_bills_without_consent(cloud):
    asked = []
    for start in (Session().up, lambda **more: Session().batch(ROWS, prompt="{{ id }}", **more)):
        with pytest.raises(NoConsent, match=r"(?s)\$2\.59 an hour.*yes=True"):
            start(model="r1-distill-70b")
        with pytest.raises(NoConsent):
            start(model="r1-distill-70b", yes=False, confirm=asked.append)
    assert [question.usd_per_hour for question in asked] == [2.5922] * 2
    assert all(words in str(asked[0]) for words in ("c8g.16xlarge", "24h", "Start it?"))
    assert cloud.everything() == []


@pytest.mark.slow
def test_leaving_the_block_removes_only_what_it_started(cloud, caplog):
    session = Session(confirm=lambda question: question.usd_per_hour < 3)

    def in_a_thread():
        with session.up(no_wait=True, budget=20) as deployment:
            until(cloud.running)
            with session.up(no_wait=True) as borrowed:
                assert borrowed.name == deployment.name == NAME
            assert [found.name for found in session.deployments()] == [NAME]
            assert (deployment.status().budget_usd, deployment.idle_seconds) == (20, 3600)
            assert deployment.extend(budget=30).budget_usd == 30
            assert "192.0.2.0/24" in session.deployment(NAME).allow("192.0.2.0/24").allow
            raise ZeroDivisionError

    with ThreadPoolExecutor(1) as thread, pytest.raises(ZeroDivisionError):
        thread.submit(in_a_thread).result()
    assert cloud.everything() == []
    assert any(
        r.levelno == logging.WARNING and "still billing" in r.message for r in caplog.records
    )


@pytest.mark.slow
@pytest.mark.parametrize("error", [KeyboardInterrupt(), InferError("The network went.")])
def test_an_up_that_gives_no_deployment_leaves_none(cloud, monkeypatch, error):
    def interrupted(self):
        until(cloud.running)
        raise error

    monkeypatch.setattr(BootWatcher, "run", interrupted)
    with pytest.raises(type(error)):
        Session().up(yes=True)
    assert cloud.everything() == []


@pytest.mark.slow
def test_a_real_model_from_a_notebook(engines):
    session, small = Session(local=True), {"model": "smollm2-135m", "context": 512}

    async def in_a_notebook():
        with session.up(**small) as deployment:
            reply = deployment.openai().chat.completions.create(
                model=deployment.model, messages=[{"role": "user", "content": "Hi"}], max_tokens=2
            )
            assert reply.choices[0].message.content
            assert deployment.chat("Hi", max_tokens=2).usage.completion_tokens == 2
            result = session.batch(ROWS, prompt="Say {{ text }}", max_tokens=2, **small)
            assert (result.sent, len(engines())) == (2, 1)

    asyncio.run(in_a_notebook())
    assert (engines(), session.deployments()) == ([], [])
