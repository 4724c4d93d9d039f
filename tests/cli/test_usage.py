"""What a newcomer types, on whichever system."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from infer_cli.cli.main import COMMANDS
from infer_cli.cli.views.deployments import assignment
from tests.rig.command import PROGRAM, ROOT, Running, infer
from tests.rig.serving import until

LOCAL = "--model smollm2-135m --local"
BATCH = f"batch in.csv -o out.csv {LOCAL}"


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("deploy", "Did you mean up?"),
        ("help bacth", "Did you mean batch?"),
        ("--region us-east-1 ls", "after the command: infer-cli ls --region"),
        ("up r1-distill-8b", "--model r1-distill-8b"),
        ("up --dry-run --region us-east-1a", "such as us-east-1"),
        ("chat Hello~there", "-m 'Hello there'"),
        (f"batch in.csv out.csv {LOCAL}", "-o out.csv"),
        (f"{BATCH} --prompt Sum up: it", "Put quotes round"),
        (BATCH, "'id', 'Body'.\nFor example: --prompt 'Sum up: {{ body }}'"),
        (f"{BATCH} --prompt {{body}}", "Double the braces: {{ body }}"),
        (f"{BATCH} --prompt prompt.txt", "--prompt-file prompt.txt"),
        (f"{BATCH} --prompt {{{{id}}}} --schema {{type:object}}", "taken its quotes"),
        (f"batch *.csv -o out.csv {LOCAL} --prompt {{{{id}}}}", "give their folder"),
        (f"batch in.csv -o - {LOCAL}", "cannot write to stdout"),
        ("batch in.csv -o out.csv --local", "--local needs --model"),
    ],
)
def test_a_slip_is_answered_with_what_to_type(cli, line, told):
    Path("in.csv").write_text("id,Body\n1,Hello\n")
    assert told in cli(*(word.replace("~", " ") for word in line.split()), code=2).err


def test_engines_and_hosts_are_named_in_any_case(cli):
    planned = cli("up", "--dry-run", "--json", "--engine", "vLLM", "--host", "GPU").json
    assert planned["engine"] == "vllm"


def test_suggestions_name_the_command_as_it_was_typed(cli, monkeypatch):
    monkeypatch.setenv("INFER_CLI_COMMAND", "./infer")
    assert "`./infer up`" in cli("status", "--local", code=2).err


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("", [f"plain,{name}" for name in COMMANDS]),
        ("up --bud", ["plain,--budget"]),
        ("up --model smollm2-1", ["plain,smollm2-135m"]),
        ("up --engine v", ["plain,vllm"]),
        ("plan --instance-type c8g.16", ["plain,c8g.16xlarge"]),
        ("batch in", ["file,in"]),
        ("batch in.csv --schema s", ["file,s"]),
    ],
)
def test_tab_completes(cli, capsys, monkeypatch, typed, offered):
    monkeypatch.setenv("_INFER_CLI_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"infer-cli {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split()) or 1))
    with pytest.raises(SystemExit):
        cli()
    assert capsys.readouterr().out.split() == offered


def test_bash_takes_the_completion_script(cli):
    press = "COMP_WORDS=(infer-cli doc); COMP_CWORD=1; _infer_cli_completion infer-cli"
    script = f'{cli("completion", "bash").out}\n{press}; echo "${{COMPREPLY[@]}}"'
    assert infer("-c", script, program=["bash"]).out == "doctor\n"


def test_a_reader_that_has_gone_is_no_error_to_speak_of():
    gone, pipe = os.pipe()
    os.close(gone)
    run = subprocess.run([PROGRAM, "models"], stdout=pipe, stderr=subprocess.PIPE)
    os.close(pipe)
    assert run.stderr == b""


def test_powershell_gets_ascii_in_which_nothing_expands():
    written = assignment("powershell", "A", 'C:\\Zoë\\"$x`')
    assert written == '$env:A = "C:\\Zo$([char]::ConvertFromUtf32(235))\\`"`$x``"'


def test_a_batch_needs_nothing_that_only_unix_has(llm):
    """Type checks for the other systems, in .ci/run, find the rest."""
    Path("in.csv").write_text("text\nZoë\nb\n", encoding="utf-8")
    words = ["batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}", "--concurrency", "1"]
    words += ["--endpoint", f"{llm.url}/v1", "--model", "m"]
    program = f"""
import fcntl, os, selectors, sys
def fsync(descriptor):
    assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
os.fsync = fsync
from infer_cli.cli.main import run
del selectors.PollSelector, os.killpg
sys.modules.update(termios=None, tty=None, pty=None)
sys.exit(run({json.dumps(words)}))"""
    strict = ("-X", "warn_default_encoding", "-W", "error::EncodingWarning")
    infer(*strict, "-c", program, program=[sys.executable])
    assert Path("out.csv").read_text(encoding="utf-8").split()[1:] == ["Zoë,Zoë,", "b,b,"]


def test_an_output_that_is_open_elsewhere_costs_no_answer(cli, llm, monkeypatch):
    def locked(self, target):
        raise PermissionError(13, "Access is denied")

    words = ("batch", ROOT / "examples/emails.csv", "-o", "out.csv", "--prompt", "{{ id }}")
    words += ("--endpoint", f"{llm.url}/v1", "--model", "m", "--json")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", locked)
        assert "Close it wherever it is open" in cli(*words, code=1).err
    assert cli(*words).json["reused"] == 8


@pytest.mark.slow
def test_up_serves_a_model_that_only_embeds(parts, engines):
    import gguf
    from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

    settings = {
        "llama.pooling_type": MetadataDetails(gguf.GGUFValueType.UINT32, 1),
        "llama.attention.causal": MetadataDetails(gguf.GGUFValueType.BOOL, False),
    }
    writer = gguf.GGUFWriter("e-Q8_0.gguf", "llama")
    copy_with_new_metadata(gguf.GGUFReader(parts.model), writer, settings, [])
    model = ("--model", "e-Q8_0.gguf", "--local", "--context", "256")
    started = infer("up", *model)
    assert "gives embeddings" in started.err
    reply = infer("-c", started.out.splitlines()[-1], program=["bash"]).json
    assert len(reply["data"][0]["embedding"]) == 576
    asked = infer("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ row }}", *model, code=2)
    assert "cannot answer prompts" in asked.err
    following = Running("logs", "--local", "--follow")
    until(lambda: following.out)
    infer("down", "--local")
    assert following.ends().err.startswith("local ")
    assert engines() == []
