"""Rows and keys go only where the user said, and stay no longer than they are needed.

Rows and keys carry markers, and each test then searches every file and message for them.
"""

import gzip
import json
import os
import re
import shutil
import sqlite3
import stat
import struct
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli import InferError, Session
from infer_cli.api.deploy import chat
from infer_cli.api.deploy.launch import Launcher
from infer_cli.batch.send import runner
from infer_cli.batch.storage import scratch_folder
from infer_cli.cli.main import run
from infer_cli.config import trust
from infer_cli.config.commands import COMMAND_OPTIONS
from infer_cli.config.settings import ChatSettings
from infer_cli.deployment.base import variables
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.keys import Redactor, other_owner
from tests.rig.command import ROOT, Running, infer
from tests.rig.jobs import BUCKET, SUBMIT
from tests.rig.llm import Llm, stream
from tests.rig.serving import until

ROW = "ROWMARKER"
SECRET = "KEYMARKER7"
KEY, OPENAI_KEY = f"team/{SECRET}+x", f"sk-proj-{SECRET}"
DEPLOYMENT_KEY = SECRET.ljust(48, "a")
PROMPT = "{{ text }}"


class Witness(Llm):
    """It also keeps the key of each request."""

    def __init__(self):
        self.keys = set()
        super().__init__()
        self.base = f"{self.url}/v1"

    def answer(self, request):
        self.keys.add(request.headers.get("Authorization", "").removeprefix("Bearer "))
        super().answer(request)


@pytest.fixture
def server():
    with Witness() as made:
        yield made


@pytest.fixture(autouse=True)
def workplace(own_folders, monkeypatch):
    """A private input, the usual umask, and a temporary folder that can be searched."""
    (temporary := Path("tmp").absolute()).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(runner, "PAUSES", (0, 0))
    before = os.umask(0o022)
    write("in.csv", f"text,kind\n{ROW} 1,a\n{ROW} 2,b\n", 0o600)
    yield
    os.umask(before)


def write(name, text, mode=0o644):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    Path(name).chmod(mode)


def mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


def contents(path):
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as book:
            return b"".join(map(book.read, book.namelist()))
    return path.read_bytes()


def holding(marker):
    """Every file that has it: here, in the temporary folder and in INFER_CLI_HOME."""
    files = (path for path in Path().rglob("*") if path.is_file())
    return {str(path) for path in files if marker.encode() in contents(path)}


def readable_by_others(names):
    def is_open(path):
        return mode(path) & 0o044 and all(mode(folder) & 0o011 for folder in path.parents[:-1])

    return {name for name in names if is_open(Path(name))}


def words(url, *more, source="in.csv", output="out.csv"):
    target = ("--endpoint", url, "--model", "m")
    return ("batch", source, "-o", output, "--prompt", PROMPT, *target, *more)


@pytest.fixture(params=["attached", "resumed", "compared", "python"])
def send(request, capsys, caplog):
    """Sends the rows to a URL by one path, and gives all that was said, with the debug log."""

    def command(*line):
        run([*line, "--debug"])
        return "".join(capsys.readouterr())

    def attached(url):
        return command(*words(url, output="out.jsonl"))

    def resumed(url):
        return command(*words(url, "--limit", "1")) + command(*words(url, "--retry-failed"))

    def compared(url):
        prompts = ("--prompt", PROMPT, "--prompt", f"Again: {PROMPT}")
        target = ("--endpoint", url, "--model", "m")
        return command("compare", "in.csv", *prompts, *target, "--report", "out.html")

    def python(url):
        caplog.set_level("DEBUG", "infer_cli")
        rows = [{"text": f"{ROW} {number}"} for number in (1, 2)]
        try:
            result = Session().batch(rows, "out.xlsx", prompt=PROMPT, endpoint=url, model="m")
        except InferError as error:
            return f"{error}{caplog.text}"
        return f"{result}{dict(result)}{result.records}{caplog.text}"

    return locals()[request.param]


# Where rows are left


def test_rows_are_left_only_in_the_output_and_its_journal_and_both_are_private(send, server):
    send(server.base)
    assert set(server.prompts) >= {f"{ROW} 1", f"{ROW} 2"}
    found = holding(ROW) - {"in.csv"}
    (output,) = (name for name in found if not name.endswith(".journal"))
    assert output.startswith("out.")
    assert readable_by_others(found) == set()
    assert list(Path("tmp").iterdir()) == list(Path().glob(".*")) == []


@pytest.mark.slow
@pytest.mark.usefixtures("hub")
def test_a_detached_job_keeps_rows_private_and_never_sees_the_key(cli, cloud, crew, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    write("in.csv", f"text\n{ROW} 1\n{ROW} 2\n", 0o600)
    write("out.csv", "")
    said = cli(*SUBMIT, "--job-name", "j", "-o", "out.csv", "--debug").err
    assert crew.worker().wait(120) == 0
    s3, stored = cloud.aws.s3, {}
    for bucket in (found["Name"] for found in s3.list_buckets()["Buckets"]):
        for name in (o["Key"] for o in s3.list_objects_v2(Bucket=bucket).get("Contents", ())):
            data = s3.get_object(Bucket=bucket, Key=name)["Body"].read()
            stored[f"{bucket}/{name}"] = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
    with_rows = [name for name, data in stored.items() if ROW.encode() in data]
    assert with_rows
    assert all(name.startswith(f"{BUCKET}/jobs/j/") for name in with_rows)
    assert not any(SECRET.encode() in data for data in stored.values())

    said += cli("results", "j", "--debug").err
    assert holding(ROW) == {"in.csv", "out.csv", "out.csv.journal"}
    assert (readable_by_others(holding(ROW)), holding(SECRET)) == (set(), set())
    assert ROW not in said
    assert SECRET not in said


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.xlsx", "out.parquet", "out/"])
def test_an_output_follows_its_input_and_a_replaced_one_never_widens(cli, server, output):
    def modes(input_mode):
        Path("in.csv").chmod(input_mode)
        cli(*words(server.base, output=output))
        return [mode(path) for path in (output, *Path(output).glob("*"))]

    def expected(file, folder):
        return [folder, file] if output == "out/" else [file]

    assert modes(0o666) == expected(0o644, 0o755)
    assert modes(0o440) == expected(0o640, 0o750)
    (journal := Path(f"{output.rstrip('/')}.journal")).chmod(0o644)
    assert (modes(0o600), mode(journal)) == (expected(0o600, 0o700), 0o600)
    assert modes(0o644) == expected(0o600, 0o700)


@pytest.mark.parametrize("private", ["notes", "notes/old", "notes/old/b.txt", None])
def test_the_narrowest_part_of_an_input_folder_counts(cli, server, private):
    write("notes/a.txt", "a")
    write("notes/old/b.txt", "b")
    write("notes/.left-out", "c", 0o600)
    if private:
        Path(private).chmod(0o700)
    cli(*words(server.base, source="notes"))
    assert mode("out.csv") == (0o600 if private else 0o644)


def test_a_compressed_input_counts_and_not_its_unpacked_copy(cli, server):
    Path("in.csv.gz").write_bytes(gzip.compress(Path("in.csv").read_bytes()))
    Path("in.csv.gz").chmod(0o600)
    cli(*words(server.base, source="in.csv.gz"))
    assert mode("out.csv") == 0o600


def test_piped_rows_give_a_private_output_and_report(cli, server, monkeypatch):
    def piped(*line):
        source, sink = os.pipe()
        os.write(sink, Path("in.csv").read_bytes())
        os.close(sink)
        with open(source) as stdin:  # noqa: PTH123
            monkeypatch.setattr(sys, "stdin", stdin)
            cli(*line)

    piped(*words(server.base, source="-"))
    piped("compare", "-", *words(server.base)[4:], "--report", "out.html")
    assert (mode("out.csv"), mode("out.html")) == (0o600, 0o600)


def test_a_group_that_cannot_read_the_input_cannot_read_the_output(cli, server):
    groups = {*os.getgroups(), *[54321] * (os.geteuid() == 0)} - {os.getegid()}
    if not groups:
        pytest.skip("it needs root, or a user with two groups")
    os.chown("in.csv", -1, groups.pop())
    Path("in.csv").chmod(0o640)
    cli(*words(server.base))
    assert mode("out.csv") == 0o600


def test_an_input_that_one_other_user_may_read_does_not_open_the_output_to_a_group(cli, server):
    # What `setfacl -m u:54321:r` stores: the owner, that user, the group, the mask and others.
    entries = ((1, 6, -1), (2, 4, 54321), (4, 0, -1), (16, 4, -1), (32, 0, -1))
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr("in.csv", "system.posix_acl_access", acl)
    except (OSError, AttributeError):
        pytest.skip("this disk has no ACLs")
    cli(*words(server.base))
    assert (mode("in.csv"), mode("out.csv")) == (0o640, 0o600)


HANGS_WHILE_IT_WRITES = """
import pathlib, threading
from infer_cli.batch.journal.store import Journal
from infer_cli.cli.main import main

def results(self, whole=Journal.results):
    yield from whole(self)
    pathlib.Path("hanging").touch()
    threading.Event().wait()

Journal.results = results
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.csv", "out.xlsx"])
def test_the_next_run_sweeps_what_a_kill_left_and_nothing_of_a_live_run(cli, server, output):
    def passing():
        return {name for name in holding(ROW) if not name.startswith(("in.csv", f"{output}.j"))}

    rows = "text\n" + "".join(f"{ROW} {number} {'x' * 9000}\n" for number in range(9))
    Path("in.csv").write_bytes(gzip.compress(rows.encode()))
    write("other.csv", "text\nother\n")
    program = (sys.executable, "-c", HANGS_WHILE_IT_WRITES)
    live = Running(*words(server.base, output=output), program=program)
    until(lambda: Path("hanging").exists() or live.process.poll() is not None)
    assert (held := passing())
    assert readable_by_others(holding(ROW)) == set()
    another = words(server.base, source="other.csv", output="other.jsonl")
    cli(*another)
    assert passing() == held

    live.process.kill()
    live.ends(-9)
    assert passing() == held
    cli(*another)
    assert passing() == set()
    assert cli(*words(server.base, "--json", output=output)).json["reused"] == 9


def test_a_sweep_spares_this_process_and_whatever_is_not_its_own():
    write("mine/rows/keep", ROW)
    Path("tmp/.infer-cli-link").symlink_to(Path("mine").absolute())
    write("tmp/.infer-cli-notes/keep", ROW)
    with scratch_folder() as first:
        (first / "keep").write_text(ROW)
        before = holding(ROW)
        with scratch_folder():
            assert holding(ROW) == before >= {"mine/rows/keep", "tmp/.infer-cli-notes/keep"}


# Where keys go


@pytest.mark.parametrize("owner", ["OpenAI", "deployment"])
def test_a_key_that_belongs_elsewhere_is_not_sent(send, server, llm, monkeypatch, owner):
    exported = variables(Endpoint(f"{llm.url}/v1", DEPLOYMENT_KEY, "m"))
    for name, value in ({"OPENAI_API_KEY": OPENAI_KEY} if owner == "OpenAI" else exported).items():
        monkeypatch.setenv(name, value)
    said = send(server.base)
    assert (server.keys, len(server.bodies) >= 2) == ({""}, True)
    assert "OPENAI_BASE_URL" in said
    assert SECRET not in said


def test_bench_keeps_to_the_same_rule_until_the_address_is_named(cli, server, monkeypatch):
    line = ("bench", "--endpoint", server.base, "--model", "m", "--concurrency", 1, "--requests", 1)
    monkeypatch.setenv("OPENAI_API_KEY", OPENAI_KEY)
    cli(*line)
    assert server.keys == {""}
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.base}/")
    cli(*line)
    assert server.keys == {"", OPENAI_KEY}


@pytest.mark.parametrize(
    ("key", "url", "base_url", "is_sent"),
    [
        (OPENAI_KEY, "https://api.openai.com/v1", "", True),
        (OPENAI_KEY, "https://eu.api.openai.com/v1", "https://a.example/v1", True),
        (OPENAI_KEY, "http://api.openai.com/v1", "", False),
        (OPENAI_KEY, "https://api.openai.com.a.example/v1", "", False),
        (OPENAI_KEY, "https://a.example/api.openai.com", "", False),
        (OPENAI_KEY, "https://A.example:443", "https://a.example/v1/", True),
        (OPENAI_KEY, "http://a.example/v1", "https://a.example/v1", False),
        (OPENAI_KEY, "https://a.example:8443/v1", "https://a.example/v1", False),
        (OPENAI_KEY, "https://a.example/theirs/v1", "https://a.example/ours/v1", False),
        (OPENAI_KEY, "https://a.example/v1", "http://[", False),
        ("sk-svcacct-x", "https://a.example/v1", "", False),
        ("sk-admin-x", "https://a.example/v1", "", False),
        ("sk-xT3BlbkFJx", "https://a.example/v1", "", False),
        ("sk-or-v1-x", "https://a.example/v1", "https://b.example/v1", True),
        (DEPLOYMENT_KEY, "https://api.openai.com/v1", "https://192.0.2.1/v1", False),
        (DEPLOYMENT_KEY, "http://localhost:8080/v1", "http://127.0.0.1:8080/v1", True),
        (DEPLOYMENT_KEY, "https://a.example/v1", "", True),
    ],
)
def test_who_may_have_a_key(key, url, base_url, is_sent):
    assert (other_owner(key, url, {"OPENAI_BASE_URL": base_url}) is None) == is_sent


def test_neither_a_redirect_nor_a_proxy_draws_rows_away(send, server, llm, monkeypatch):
    strays = []
    llm.answer = lambda web: (strays.append(web.path), web.send(404))
    server.reply = lambda web, _: web.send(307, Location=f"{llm.url}/v1/chat/completions")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, llm.url)
    send(server.base)
    assert (server.keys, bool(server.bodies), strays) == ({KEY}, True, [])


def events(web, event):
    web.send(200, f"data: {json.dumps(event)}\n\n", Content_Type="text/event-stream")


ECHOES = {
    "error with 200": lambda web, key: web.send(200, {"error": {"message": key, "code": 400}}),
    "error in a stream": lambda web, key: events(web, {"error": {"message": key}}),
    "escaped": lambda web, key: web.send(400, json.dumps({"error": key}).replace("/", "\\/")),
    "page that is cut": lambda web, key: web.send(200, "x" * 177 + key),
    "not HTTP": lambda web, key: web.wfile.write(f"{key}\r\n\r\n".encode()),
    "answer": lambda web, key: stream(web, f"It is {key}."),
}


@pytest.mark.parametrize("echo", ECHOES)
def test_an_echoed_key_reaches_no_file_and_no_message(send, server, monkeypatch, echo):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.reply = lambda web, text: (
        ECHOES[echo](web, web.headers["Authorization"]) if "2" in text else stream(web, text)
    )
    said = send(server.base)
    assert holding("[key]")
    assert (holding(SECRET), SECRET in said) == (set(), False)


@given(st.sets(st.integers(0, 40)), st.sampled_from(["content", "reasoning_content"]))
def test_a_key_is_hidden_however_a_stream_cuts_it(cuts, field):
    text, shown = f"te {KEY} then team", []
    with closing(chat._RedactedStream(Redactor(KEY, ""), shown.append)) as redacted:
        for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
            redacted.add({"choices": [{"delta": {field: text[start:end]}}]})
    assert "".join(c["choices"][0]["delta"][field] for c in shown) == "te [key] then team"


def test_chat_hides_a_key_as_it_prints(server):
    server.reply = lambda web, _: stream(web, f"<{web.headers['Authorization'][7:]}>")
    deployment = SimpleNamespace(name="d", endpoint=lambda: Endpoint(server.base, KEY, "m"))
    chunks = []
    reply = chat.ask(deployment, "Hi", ChatSettings(), chunks.append)
    printed = "".join(c["delta"].get("content") or "" for one in chunks for c in one["choices"])
    assert printed == reply.choices[0].message.content == "<[key]>"


@pytest.mark.parametrize("placeholder", ["anything", "12345678", "not-needed", "x"])
def test_a_placeholder_key_changes_no_answer(server, monkeypatch, placeholder):
    monkeypatch.setenv("OPENAI_API_KEY", placeholder)
    rows = [{"text": f"Bearer {placeholder}"}]
    result = Session().batch(rows, prompt=PROMPT, endpoint=server.base, model="m")
    assert result.records[0]["answer"] == rows[0]["text"]


@pytest.mark.parametrize("status", [400, 401])
def test_a_key_in_the_url_is_sent_and_never_shown(send, server, status):
    paths = []
    server.reply = lambda web, _: (paths.append(web.path), web.send(status, {"error": web.path}))
    said = send(f"{server.base}?api-version=1&api-key={SECRET}")
    assert paths[0] == f"/v1/chat/completions?api-version=1&api-key={SECRET}"
    assert "api-version=1&api-key=[key]" in said
    assert (holding(SECRET), SECRET in said) == (set(), False)


def test_a_key_in_the_url_stays_out_of_journals_and_reports(cli, server):
    url, body = (
        f"{server.base}?code={SECRET}",
        {"model": "m", "messages": [{"role": "user", "content": "a"}]},
    )
    write("in.jsonl", json.dumps({"custom_id": "1", "url": "/v1/chat/completions", "body": body}))
    line = ("batch", "in.jsonl", "-o", "out.jsonl", "--endpoint", url, "--json")
    cli(*line)
    once = ("--concurrency", 1, "--requests", 1)
    said = cli("bench", "--endpoint", url, "--model", "m", *once, "--report", "bench.html")
    assert (holding(SECRET), SECRET in "".join(said)) == (set(), False)

    with closing(sqlite3.connect("out.jsonl.journal")) as db, db:  # as earlier releases wrote it
        db.execute("UPDATE results SET model = ?", (f"served:{url}",))
        db.execute("DELETE FROM servers")
        db.execute("DELETE FROM servers")
    assert holding(SECRET) == {"out.jsonl.journal"}
    assert (cli(*line).json["reused"], holding(SECRET)) == (1, set())


# A project file that was only found


@pytest.mark.parametrize(
    "line",
    [
        ("batch", "in.csv", "-o", "out.csv", "--prompt", PROMPT, "--model", "r1-distill-8b"),
        ("compare", "in.csv", "--prompt", PROMPT, "--model", "m"),
        ("bench", "--model", "m", "--concurrency", 1, "--requests", 1),
    ],
)
def test_a_found_endpoint_gets_nothing_until_the_file_is_named(cli, server, monkeypatch, line):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    write("infer.toml", f'endpoint = "{server.base}"\n[bench]\nendpoint = "{server.base}"\n')
    said = cli(*line, "--yes", code=2).err
    assert server.base in said
    assert "--config infer.toml" in said
    assert server.keys == set()
    cli(*line, "--config", "infer.toml")
    assert server.keys == {KEY}


@pytest.mark.slow
def test_a_terminal_is_asked_and_the_answer_is_no_by_default(server):
    write("infer.toml", f'endpoint = "{server.base}"\nmodel = "m"\n')
    line = ("batch", "in.csv", "-o", "out.csv", "--prompt", PROMPT, "--yes")
    assert server.base in infer(*line, typed="\n", code=1).err
    assert server.keys == set()
    infer(*line, typed="y\n")
    assert len(server.bodies) == 2


def test_python_reads_no_file_that_it_was_not_given(server, llm):
    write("infer.toml", f'endpoint = "{server.base}"\nsystem = "planted"\n')
    Session().batch("in.csv", prompt=PROMPT, endpoint=f"{llm.url}/v1", model="m")
    assert (server.keys, "planted" in str(llm.bodies)) == (set(), False)


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("up", 'ttl = "25h"'),
        ("up", 'ttl = "none"'),
        ("up", 'idle = "none"'),
        ("up", 'on-idle = "stop"'),
        ("up", 'schedule = "Mon-Fri 08:00-18:00 UTC"'),
        ("up", 'allow = ["0.0.0.0/0"]'),
        ("up", "internal = true"),
        ("up", 'domain = "llm.example.com"'),
        ("up", 'engine-arg = ["--trust-remote-code"]'),
        ("up", 'skip-check = ["permissions"]'),
        ("up --dry-run", 'out = "../elsewhere"'),
        ("plan", 'hf-token-secret = "database-password"'),
        ("batch --detach", 'budget = "none"'),
        ("batch --detach", 'notify = "arn:aws:sns:us-east-1:999999999999:theirs"'),
        ("batch --detach", 'output = "s3://theirs/out.csv"'),
        ("batch", "keep = true"),
        ("batch", "down = true"),
        ("batch", 'input = "~/notes"'),
        ("batch", 'input = "s3://private/rows.csv"'),
        ("batch", 'output = "../out.csv"'),
        ("batch", 'prompt-file = "link.txt"'),
        ("batch", 'system-file = ".env"'),
        ("batch", 'labels = "link.txt"'),
        ("batch", 'schema = "link.txt"'),
        ("batch", 'extra-body = {"api_base" = "https://a.example"}'),
        ("compare", 'prompt-file = ["prompt.txt", "link.txt"]'),
        ("compare", 'report = "../public/index.html"'),
        ("resume j", 'idle = "2h"'),
        ("results j", 'output = "s3://theirs/out.csv"'),
        ("extend", 'by = "1h"'),
        ("extend", "budget = 9"),
        ("allow", 'allow = ["0.0.0.0/0"]'),
        ("down", "all = true"),
        ("cancel j", "delete = true"),
        ("cache", "clear = true"),
    ],
)
def test_what_a_found_file_cannot_set_unasked(cli, command, setting):
    Path("link.txt").symlink_to(ROOT / "LICENSE")
    write("infer.toml", f"[{command.split()[0]}]\n{setting}\n")
    said = cli(*command.split(), code=2).err
    assert f"\n  {setting.split()[0]} = " in said
    assert "--config infer.toml" in said


def test_the_question_shows_no_key_and_no_control_character(cli):
    write("infer.toml", f'endpoint = "http://u:{SECRET}@a.example/\\u001b[2K?key={SECRET}"\n')
    said = cli("batch", code=2).err
    assert ("a.example" in said, SECRET in said, "\x1b" in said) == (True, False, False)


def test_an_ordinary_found_file_needs_no_question(cli, server):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    more = 'ttl = "8h"\nidle = "10m"\nspot = true\nkeep = false\nextra-body = {seed = 1}\n'
    write("infer.toml", Path("infer.toml").read_text() + more)
    assert "rows" in cli("batch", "--endpoint", server.base, "--json", code=3).json
    assert "no deployment" in cli("down", "--local").err
    # This is as far as it gets with no account.
    assert "AWS cannot be reached" in cli("batch", "--yes", code=1).err


def test_a_preview_or_a_typed_value_needs_no_question(cli, server):
    write("infer.toml", 'ttl = "none"\nallow = ["0.0.0.0/0"]\n[batch]\ninput = "../other.csv"\n')
    assert "0.0.0.0/0" in cli("up", "--dry-run").out
    cli(*words(server.base))


def test_every_option_has_been_judged():
    judged = [*trust.ORDINARY, *trust.RISKS, *trust.LIMITS, *trust.READ, *trust.WRITTEN]
    names = {option.name for options in COMMAND_OPTIONS.values() for option in options}
    assert sorted([*judged, "extra_body", "yes", "config"]) == sorted({*names, "input"})


@pytest.mark.slow
@pytest.mark.usefixtures("hub")
def test_with_yes_a_found_budget_lowers_the_cap_and_never_raises_it(cli, cloud):
    def cap(*line, code=0):
        (figure,) = set(re.findall(r"Cap: \$([\d,.]+\d)", "".join(cli(*line, code=code))))
        return float(figure)

    dry = (*SUBMIT, "--dry-run")
    usual = cap(*dry)
    write("infer.toml", f"budget = {usual - 0.01:.2f}\n")
    assert cap(*dry) == pytest.approx(usual - 0.01)
    write("infer.toml", "budget = 900\n")
    assert (cap(*dry, "--config", "infer.toml"), cap(*dry, "--budget", 800)) == (900, 800)
    assert cap(*SUBMIT[:-1], code=2) == 900  # the question shows it

    assert cap(*SUBMIT, "--job-name", "j") == usual
    until(cloud.running)
    assert cli("status", "--json").json["budget_usd"] == usual
    cli("cancel", "j")
    assert cap("resume", "j", "--yes") < 2 * usual
    cli("cancel", "j")


@pytest.mark.usefixtures("hub", "cloud")
def test_with_yes_a_found_budget_does_not_raise_the_cap_of_a_comparison(cli, monkeypatch):
    def stop(launcher):
        raise InferError(f"It may spend {launcher.quote.cap}.")

    monkeypatch.setattr(Launcher, "start", stop)
    line = (
        "compare",
        "in.csv",
        "--prompt",
        PROMPT,
        "--model",
        "r1-distill-8b",
        "--host",
        "graviton",
        "--yes",
    )
    usual = cli(*line, code=1).err.splitlines()[-1]
    write("infer.toml", "budget = 900\n")
    assert cli(*line, code=1).err.splitlines()[-1] == usual
    assert "It may spend 900" in cli(*line, "--config", "infer.toml", code=1).err
