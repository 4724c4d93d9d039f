import contextlib
import json
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from infer_cli import BadInput, Options, make_plan
from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.catalog.models import models
from infer_cli.engines import engines_on
from infer_cli.engines.units import unit_word
from infer_cli.userdata.assets import Asset, guard_asset, host_asset, sample_user_data
from infer_cli.userdata.files import HostFile, host_files
from tests.rig.command import ROOT
from tests.rig.parts import need_programs
from tests.rig.samples.options import ODD, RECIPES


@pytest.fixture(params=RECIPES)
def plan(request):
    return make_plan(RECIPES[request.param])


def files_of(plan, ending):
    return {Path(f.path).name: f.text for f in host_files(plan) if f.path.endswith(ending)}


def text_of(recipe, name):
    return files_of(make_plan(RECIPES[recipe]), name)[name]


def test_scripts_pass_shellcheck(plan):
    scripts = files_of(plan, ".sh")
    scripts["user-data.sh"] = sample_user_data(plan, host_asset(plan))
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
    text = text_of("graviton", "infer-proxy.service")
    assert verdict({"a.service": text.replace("Restart=", "Restarts=")}) != 0


def test_every_model_has_an_asset_on_every_host_that_it_fits():
    plans = []
    for host in HOST_KINDS:
        for engine in engines_on(host):
            for model in models():
                with contextlib.suppress(BadInput):
                    plans.append(make_plan(Options(model=model, host=host, engine=engine)))
    assert len({host_asset(plan).sha256 for plan in plans}) == len(plans) > 75


def test_user_data_holds_none_of_the_users_text(plan):
    script = sample_user_data(plan, host_asset(plan))
    assert not any(text in script for text in (plan.model, *plan.engine_args) if len(text) > 8)
    assert script.isascii()
    assert len(script) < 8000  # half of EC2's limit, before the references are filled in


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
    assert re.findall(r" (?:--host|-p) ([\d.]+)", engine) == ["127.0.0.1"]


def test_reserved_memory_is_kept_from_the_engine():
    assert "MemoryMax=237G" in text_of("epyc", "infer-engine.service")
    assert "--memory=113g" in text_of("cpu-ollama", "infer-engine.service")


def test_the_proxy_waits_an_hour_and_never_sends_a_request_twice(plan):
    proxy = files_of(plan, "nginx.conf")["nginx.conf"]
    assert "proxy_read_timeout 3600s;" in proxy
    assert re.findall("proxy_next_upstream .*", proxy) == ["proxy_next_upstream error;"]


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


def unpack(asset, entries=None):
    """Run user-data's own unpacking program, and nothing else of it."""
    Path("asset.zip").write_bytes(asset.zipped())
    if entries:
        with zipfile.ZipFile("asset.zip", "w") as archive:
            for name, text in (asset.contents | entries).items():
                archive.writestr(name, text)
    script = sample_user_data(make_plan(Options()), asset)
    sha256, program = re.search(r"(?s)python3 - \S+ (\w+) <<'END'\n(.*?)\nEND", script).groups()
    command = [sys.executable, "-", "asset.zip", sha256]
    return subprocess.run(command, input=program, text=True, capture_output=True)


TWO_FILES = [HostFile("etc/a", 0o700, f"{ODD}\r\né\n"), HostFile("etc/deep/b", 0o600, "")]


def test_a_host_installs_each_file_with_its_text_and_mode():
    assert unpack(Asset(TWO_FILES), {"etc/unlisted": "x"}).returncode == 0
    installed = sorted(path for path in Path("etc").rglob("*") if path.is_file())
    assert [
        (str(path), path.stat().st_mode & 0o777, path.read_bytes().decode()) for path in installed
    ] == TWO_FILES


@pytest.mark.parametrize("with_manifest", [False, True])
def test_a_host_installs_nothing_from_an_asset_that_was_changed(with_manifest):
    changed = Asset([TWO_FILES[0], TWO_FILES[1]._replace(text="other")]).contents
    run = unpack(Asset(TWO_FILES), changed if with_manifest else {"etc/deep/b": "other"})
    assert (run.returncode, Path("etc").exists()) == (1, False)
    assert "does not match its hash" in run.stderr


def test_the_hash_follows_paths_modes_and_texts_but_not_their_order():
    first, second = TWO_FILES
    assert Asset([second, first]).sha256 == Asset(TWO_FILES).sha256
    others = [second, *(second._replace(**c) for c in ({"path": "c"}, {"mode": 1}, {"text": " "}))]
    assert len({Asset([first, other]).sha256 for other in others}) == 4


def test_the_agent_and_the_guard_are_the_packages_own_files():
    on_host, in_lambda = host_asset(make_plan(Options())).contents, guard_asset().contents
    for path in (ROOT / "infer_cli/runtime").rglob("*.py"):
        name = path.relative_to(ROOT).as_posix()
        assert on_host[f"opt/infer/{name}"] == path.read_bytes()
        assert in_lambda.get(name) == (path.read_bytes() if name.count("/") == 2 else None)


def test_the_agent_imports_on_python_39_with_nothing_but_its_asset(parts):
    asset = host_asset(make_plan(Options()))
    asset.write(Path("root"))
    modules = [
        path.removeprefix("/opt/infer/").removesuffix(".py").replace("/", ".")
        for path in json.loads(asset.contents["manifest.json"])
        if path.startswith("/opt/infer/infer_cli/") and not path.endswith("/guard.py")
    ]
    assert "infer_cli.runtime.ollama.adapter" in modules
    command = [parts.python39 / "bin/python3", "-ES", "-c", f"import {', '.join(modules)}"]
    subprocess.run(command, cwd="root/opt/infer", check=True)
