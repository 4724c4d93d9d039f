import os
import subprocess
import sys

import pytest

from tests.rig.command import ROOT
from tests.rig.engines import files_in
from tests.rig.host import source
from tests.rig.host.hosts import Hosts
from tests.rig.host.sandbox import METADATA_PORT
from tests.rig.hub import Hub
from tests.rig.parts import need, need_programs


@pytest.fixture(scope="session")
def sandboxes_work(parts):
    need(sys.platform == "linux" and os.geteuid() == 0, "hosts need Linux and root, for port 443")
    need_programs(
        "bwrap", "unshare", "mount", "git", "curl", "openssl", "useradd", "sshd", "numactl"
    )
    trial = ["bwrap", "--unshare-net", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc"]
    need(subprocess.run([*trial, "true"]).returncode == 0, "bubblewrap cannot make namespaces here")
    return parts.engine, parts.python39, parts.aws_cli, parts.ollama, parts.nginx


@pytest.fixture
def hub(parts, monkeypatch):
    """The small model, in three parts, stands in for whichever model is asked for."""
    files = {f"Q4_0/{p.name.replace('m-', 'm-Q4_0-')}": p.read_bytes() for p in parts.split_model}
    with Hub({"README.md": b"#", "m-Q4_0_4_8.gguf": b"obsolete", **files}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("INFER_CLI_OLLAMA_REGISTRY", server.url)
        yield server


@pytest.fixture
def safetensors(hub, parts):
    """Adds the small model to the hub as its maker publishes it, for vLLM."""
    for name, data in (files := files_in(parts.safetensors)).items():
        hub.put(name, data)
    return set(files)


@pytest.fixture
def set_source(tmp_path, monkeypatch):
    def choose(program):
        commit = source.commit(tmp_path / "source", program)
        places = f"git /rig/missing {commit};git file:///rig/source {commit}"
        monkeypatch.setenv("INFER_CLI_LLAMA_SOURCES", places)

    return choose


@pytest.fixture
def hosts(sandboxes_work, cloud, hub, parts, set_source, tmp_path, monkeypatch):
    set_source(source.HANDS_OVER)
    monkeypatch.setenv("INFER_CLI_HOST_METADATA_URL", f"http://127.0.0.1:{METADATA_PORT}")
    booted = Hosts(cloud, hub, parts, tmp_path / "source")
    yield booted
    booted.close()


@pytest.fixture
def session_plugin(tmp_path, monkeypatch):
    program = tmp_path / "bin/session-manager-plugin"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{ROOT}/tests/rig/host/session_plugin.py" "$@"'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
