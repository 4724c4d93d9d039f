"""--local, with real llama.cpp and the real small model."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import openai
import psutil
import pytest

from infer_cli import Options, make_plan
from infer_cli.engines.llamacpp import binaries
from infer_cli.local import machine, processes
from infer_cli.model_files.fetch import model_file
from infer_cli.reporting import Reporter
from tests.rig.command import Running, infer
from tests.rig.engines import link_into_cache, use_one_thread
from tests.rig.host import source
from tests.rig.hub import Hub
from tests.rig.parts import need_programs
from tests.rig.samples.models import SMALL
from tests.rig.serving import until

slow = pytest.mark.slow
BATCH = ("batch", "in.csv", "-o", "out.csv", "--prompt", "What is the capital of {{ country }}?")


@slow
def test_every_command_on_the_prebuilt_engine(engines, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "stray")
    started = infer("up", *SMALL)
    assert "--build native" in started.err
    reply = Running("-c", started.out.splitlines()[-1], program=["bash"]).ends().json
    assert reply["model"] == "smollm2-135m"

    variables = infer("env", "--json").json
    url, key = variables["OPENAI_BASE_URL"], variables["OPENAI_API_KEY"]
    assert url.startswith("http://127.0.0.1:")
    stray = {"Authorization": "Bearer stray"}
    assert httpx.post(f"{url}/chat/completions", json={}, headers=stray).status_code == 401
    assert openai.OpenAI(base_url=url, api_key=key).models.list().data[0].id == "smollm2-135m"
    assert infer("chat", "--max-tokens", "8", typed="Hello\nAgain\n\x04").out.count("\n") >= 2

    status = infer("status", "--json")
    assert status.json["engine_command"] == engines()[0].cmdline()
    assert Path(status.json["engine_command"][0]).is_absolute()
    assert [found["state"] for found in infer("ls", "--json").json] == ["ready"]
    log = infer("logs").out
    assert "loading model" in log
    assert key not in started.out + started.err + status.out + log

    assert "Attaching to local" in infer("up", *SMALL).err
    switch = infer("up", "--model", "smollm2-360m", "--local", code=2).err
    assert "infer-cli down local --local && infer-cli up --model smollm2-360m" in switch
    assert "Using local" in infer(*BATCH, *SMALL, "--temperature", "0").err
    assert len(engines()) == 1
    infer("down")
    assert engines() == []
    assert infer("ls", "--local", "--json").json == []


@slow
def test_a_native_build_is_used_from_then_on_and_serves_a_file(fast, engines, parts):
    status = infer("up", "--model", parts.split_model[1], "--local", "--json").json
    assert (status["build"], status["model"]) == ("native", "m")
    if "avx2" in Path("/proc/cpuinfo").read_text():
        assert "AVX2" in status["cpu_features"]
    infer(*BATCH, "--name", "local", "--down", "--temperature", "0")
    france, italy = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert "Paris" in france["answer"]
    assert "Rome" in italy["answer"]
    assert engines() == []


@slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_batch_leaves_no_engine_however_it_ends(fast, engines, how):
    body = {"prompt": "1, 2, 3,", "max_tokens": 8000, "ignore_eos": True}
    Path("in.jsonl").write_text(
        json.dumps({"custom_id": "a", "url": "/v1/completions", "body": body})
    )
    words = ("batch", "in.jsonl", "-o", "out.jsonl", *SMALL)
    run = Running(*words).says("Batch...")
    run.process.send_signal(how)
    run.ends(-9 if how == signal.SIGKILL else 130)
    if how == signal.SIGKILL:
        assert "Using batch-" in infer(*words, "--max-tokens", "2", code=3).err
    assert engines() == []


@slow
def test_a_model_that_will_not_load_is_explained_and_cleared_away(fast, engines, parts):
    Path("odd.gguf").write_bytes(parts.model.read_bytes().replace(b"0.attn_q.", b"0.attn_x.", 1))
    told = infer("up", "--model", "odd.gguf", "--local", code=1).err
    assert "error loading model" in told
    assert infer("ls", "--local", "--json").json == []


@slow
def test_an_engine_that_dies_is_reported_and_replaced(fast, engines):
    infer("up", *SMALL)
    engines()[0].kill()
    until(lambda: not engines())
    assert infer("status", "--json").json["state"] == "failed"
    assert infer("up", *SMALL, "--json").json["state"] == "ready"


@slow
def test_a_failed_compile_shows_its_error_and_is_not_cached(engines, tmp_path, monkeypatch):
    need_programs("cmake", "make", "c++", "git")
    commit = source.commit(tmp_path / "source", "int main() { return undeclared_name; }")
    monkeypatch.setenv("INFER_CLI_LLAMA_SOURCES", f"git file://{tmp_path}/source {commit}")
    assert "undeclared_name" in infer("up", *SMALL, "--build", "native", code=1).err
    assert not binaries.native_path().exists()


@slow
def test_ollama_never_cuts_a_prompt_or_a_reply_unflagged(engines, parts, tmp_path):
    link_into_cache(tmp_path, parts.ollama.parents[1])
    infer("up", *SMALL, "--engine", "ollama", "--context", "256")
    use_one_thread(tmp_path / "home", "smollm2-135m")
    variables = infer("env", "--json").json
    url = variables["OPENAI_BASE_URL"]
    client = openai.OpenAI(base_url=url, api_key=variables["OPENAI_API_KEY"])
    assert httpx.get(f"{url}/models").status_code == 401

    def ask(*turns, **more):
        messages = [{"role": "user", "content": turn} for turn in turns]
        return client.chat.completions.create(model="any", messages=messages, temperature=0, **more)

    assert "Paris" in ask("What is the capital of France?").choices[0].message.content
    for turns in (["word " * 300], ["word " * 300, "Hi"], [[{"type": "text", "text": "a " * 300}]]):
        with pytest.raises(openai.BadRequestError, match="exceeds the context"):
            ask(*turns)
    key = {"Authorization": f"Bearer {client.api_key}"}
    assert (
        httpx.post(f"{url}/completions", json={"prompt": "a " * 300}, headers=key).status_code
        == 400
    )
    endless = {"name": "long", "schema": {"const": "and so on " * 100}}
    filled = ask("word " * 210, response_format={"type": "json_schema", "json_schema": endless})
    assert filled.choices[0].finish_reason == "length"
    assert filled.usage.total_tokens <= 256

    family = [engines()[0], *engines()[0].children(recursive=True)]
    assert len(family) == 3
    infer("down")
    until(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in family))


@slow
def test_ollama_pulls_a_catalog_model_once(engines, parts, tmp_path, monkeypatch):
    link_into_cache(tmp_path, parts.ollama.parents[1])
    words = (
        "up",
        "--model",
        "r1-distill-1.5b",
        "--local",
        "--engine",
        "ollama",
        "--context",
        "512",
    )
    with Hub({"ollama.gguf": parts.model.read_bytes()}) as registry:
        monkeypatch.setenv("INFER_CLI_OLLAMA_REGISTRY", registry.url)
        assert "Pulling deepseek-r1:1.5b-qwen-distill-q4_K_M" in infer(*words).err
    infer("down")
    assert infer(*words, "--json").json["state"] == "ready"
    infer("down")


def test_down_never_ends_a_stranger_that_has_the_engines_old_number(cli, tmp_path):
    folder = tmp_path / "home/local/old"
    folder.mkdir(parents=True)
    (folder / "record.json").write_text(json.dumps({"version": 1, "pid": os.getpid()}))
    assert cli("down", "old", "--json").json["removed"] == ["old"]


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', '{"version": 9}'])
def test_a_record_that_cannot_be_read_is_a_warning(cli, tmp_path, text):
    (folder := tmp_path / "home/local/old").mkdir(parents=True)
    (folder / "record.json").write_text(text)
    assert "old" in cli("ls", "--local").err
    cli("down", "--all", "--local")
    assert folder.exists() == ("9" in text)


@slow
@pytest.mark.parametrize("harm", ["link", "record"])
def test_down_ends_the_engine_however_its_folder_is_found(engines, monkeypatch, tmp_path, harm):
    infer("up", *SMALL)
    if harm == "link":
        Path("link").symlink_to("home")
        monkeypatch.setenv("INFER_CLI_HOME", str(tmp_path / "link"))
    else:
        Path("home/local/local/record.json").write_text("")
    infer("down", "--local")
    assert engines() == []


def test_damaged_weights_are_fetched_again(monkeypatch):
    with Hub({"m-Q4_0.gguf": b"GGUF" * 99}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        plan = make_plan(Options(model="r1-distill-1.5b", quant="Q4_0", local=True))
        file, was = model_file(plan, Reporter()), len(hub.served)
        assert (model_file(plan, Reporter()), len(hub.served)) == (file, was)
        time.sleep(0.02)
        file.write_bytes(b"GGUF" * 98 + b"oops")
        assert model_file(plan, Reporter()).read_bytes() == b"GGUF" * 99


def test_an_engine_whose_program_has_gone_is_installed_again(monkeypatch):
    async def install(prefix, spec):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/engine").touch()

    monkeypatch.setattr(machine, "_install", install)
    here = machine.LocalMachine(None, Path("key"), Reporter())
    here.install("e", "e 1", "engine").unlink()
    assert here.install("e", "e 1", "engine").exists()


def test_the_recipe_fails_if_its_change_would_not_apply(tmp_path):
    commit = source.commit(tmp_path / "source", "int main() {}", line="if (keep) {")
    words = ["bash", binaries.RECIPE, tmp_path / "out", f"git file://{tmp_path}/source {commit}"]
    run = subprocess.run(words, capture_output=True, text=True)
    assert (run.returncode, "lacks the line" in run.stderr) == (1, True)


def test_builds_are_kept_apart_by_cpu_and_not_by_clock_or_cores():
    core = "model name : A\ncpu MHz : {}\nflags : {}\n\n"
    one = binaries.cpu_key(core.format(1, "avx2"))
    assert one == binaries.cpu_key(core.format(2, "avx2") + core.format(3, "avx2"))
    assert one != binaries.cpu_key(core.format(1, "avx2 avx512f"))


@pytest.mark.parametrize("agrees", [True, False])
def test_compiling_is_offered_until_it_is_declined(monkeypatch, tmp_path, agrees):
    monkeypatch.setenv("INFER_CLI_CACHE", str(tmp_path))
    monkeypatch.setattr(machine.shutil, "which", lambda tool: tool)
    assert machine.wants_compiling(lambda: agrees) == agrees
    assert machine.wants_compiling(lambda: True) == agrees


@pytest.mark.skipif(sys.platform != "linux", reason="other systems show no threads of a zombie")
def test_an_engine_has_not_ended_while_a_thread_may_hold_its_port():
    program = "import ctypes, threading, time; "
    program += "threading.Thread(target=time.sleep, args=[300]).start(); "
    program += "ctypes.CDLL(None).pthread_exit(None)"
    with processes.spawn([sys.executable, "-c", program], Path("log").absolute(), {}) as child:
        process = psutil.Process(child.pid)
        until(lambda: process.status() == psutil.STATUS_ZOMBIE)
        ended_too_soon = processes.has_ended(process)
        processes.end(child.pid, by_force=True)
        until(lambda: processes.has_ended(process))
    assert not ended_too_soon
