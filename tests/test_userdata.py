import ast
import base64
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from infer_cli import Options, make_plan
from infer_cli.userdata.archive import HostFile, agent_files, pack
from infer_cli.userdata.files import host_files
from infer_cli.userdata.render import References, user_data
from infer_cli.userdata.units import unit_word
from tests.options import ODD, RECIPES
from tests.rig.command import ROOT
from tests.rig.parts import need_programs


@pytest.fixture(params=RECIPES)
def plan(request):
    return make_plan(RECIPES[request.param])


def files_of(plan, ending):
    return {Path(f.path).name: f.text for f in host_files(plan) if f.path.endswith(ending)}


def text_of(recipe, name):
    return files_of(make_plan(RECIPES[recipe]), name)[name]


def test_scripts_pass_shellcheck(plan):
    scripts = files_of(plan, ".sh")
    scripts |= {"readable.sh": user_data(plan), "real.sh": user_data(plan, References())}
    for name, text in scripts.items():
        Path(name).write_text(text)
    subprocess.run(["shellcheck", *scripts], check=True)


def verdict(units):
    need_programs("systemd-analyze")
    for name, text in units.items():
        # It wants each program to exist here, and runs nothing.
        Path(name).write_text(re.sub(r"(Exec\w+=-?)/\S+", r"\1/bin/true", text))
    command = ["systemd-analyze", "verify", "--recursive-errors=no", *(f"./{n}" for n in units)]
    return subprocess.run(command).returncode


def test_units_pass_systemd_analyze(plan):
    assert verdict(files_of(plan, ".service")) == 0


def test_that_check_can_fail():
    text = text_of("graviton", "infer-door.service")
    assert verdict({"a.service": text.replace("Restart=", "Restarts=")}) != 0


def test_the_readable_script_spells_out_every_file_and_fits_ec2s_limit(plan):
    readable = user_data(plan)
    assert all(file.text in readable for file in host_files(plan))
    assert len(readable.encode()) < 16384
    assert user_data(plan, References()).isascii()


def test_each_cpu_gets_its_own_build_and_each_slot_the_whole_context():
    assert "-DGGML_NATIVE=OFF -DGGML_CPU_ARM_ARCH=armv9-a+i8mm+sve" in text_of(
        "graviton", "boot.sh"
    )
    assert "-DGGML_AVX512_VNNI=ON -DGGML_AVX512_BF16=ON" in text_of("epyc", "boot.sh")
    assert "--ctx-size 131072 --parallel 16 --kv-unified --kv-unified-per-slot 8192" in text_of(
        "graviton", "infer-engine.service"
    )


def test_engines_listen_only_on_loopback(plan):
    engine = files_of(plan, ".service")["infer-engine.service"]
    assert re.findall(r"(?:--host|-p) ([\d.]+)", engine) == ["127.0.0.1"]


def test_vllm_is_pinned_with_a_context_that_fits_and_parses_reasoning():
    assert (
        "vllm/vllm-openai:v0.35.0 /model --served-model-name r1-distill-70b --port 8000 "
        "--max-model-len 8192 --max-num-seqs 16 --tensor-parallel-size 1 "
        "--reasoning-parser deepseek_r1"
    ) in text_of("vllm", "infer-engine.service")


def test_reserved_memory_is_kept_from_the_engine():
    assert "MemoryMax=237G" in text_of("epyc", "infer-engine.service")
    assert "--memory=113g" in text_of("cpu-ollama", "infer-engine.service")


def test_the_door_waits_an_hour_and_never_sends_a_request_twice(plan):
    door = files_of(plan, "nginx.conf")["nginx.conf"]
    assert "proxy_read_timeout 3600s;" in door
    assert "proxy_next_upstream off;" in door


def test_an_override_stays_text_in_the_script():
    plan = replace(make_plan(Options()), engine_sources=ODD + "\ntouch y")
    words = re.search(r"build-llama.sh (.*?)\n    ;;", files_of(plan, "boot.sh")["boot.sh"], re.S)[
        1
    ]
    echo = ["bash", "-c", f'set -- {words}; printf %s "$2"']
    assert subprocess.check_output(echo, text=True) == plan.engine_sources


@pytest.mark.parametrize(
    ("word", "written"),
    [
        ("plain", "plain"),
        ("a b", '"a b"'),
        ("50%", "50%%"),
        ('$X"\\', '"$$X\\"\\\\"'),
        ("", '""'),
        (";", "\\;"),
    ],
)
def test_text_stays_text_in_a_unit(word, written):
    assert unit_word(word) == written


@pytest.mark.parametrize("has_lzma", [True, False])
def test_a_host_unpacks_what_a_python_with_or_without_lzma_has_packed(has_lzma, monkeypatch):
    if not has_lzma:
        monkeypatch.setitem(sys.modules, "lzma", None)
    text = f"{ODD}\né {has_lzma}\n"
    packed = pack([HostFile("a", 0o700, text), HostFile("b", 0o600, "")])
    assert base64.a85decode(packed.text).startswith(b"\xfd7zXZ") is has_lzma
    program = re.search(r"python3 -c '(.*?)' &&", user_data(make_plan(Options())), re.S)[1]
    command = [sys.executable, "-c", re.sub("[0-9a-f]{64}", packed.sha256, program)]
    subprocess.run(command, input=json.dumps({"Agent": packed.text}), text=True, check=True)
    assert (Path("a").read_text(), Path("a").stat().st_mode & 0o777) == (text, 0o700)
    assert Path("b").read_text() == ""


def test_packing_changes_nothing_of_the_agent_but_prose_and_types():
    def code(text):
        tree = ast.parse(text, feature_version=(3, 9))
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body = node.body[bool(ast.get_docstring(node)) :]
            node.annotation = (
                None if isinstance(node, ast.arg) else getattr(node, "annotation", None)
            )
            node.returns = None
        return ast.dump(tree)

    sources = {path.stem: path for path in (ROOT / "infer_cli/runtime/agent").glob("*.py")}
    packed = agent_files(f"infer_cli.runtime.agent.{name}" for name in sources)
    packed = [file for file in packed if "/agent/" in file.path]
    assert len(packed) == len(sources)
    for file in packed:
        assert code(file.text) == code(sources[Path(file.path).stem].read_text())
