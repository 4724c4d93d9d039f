"""A stand-in for Docker, inside the sandbox.

Ollama's image runs the real Ollama, and vLLM's the real vLLM on the CPU. Open WebUI's runs a few
lines here.
"""

import argparse
import csv
import ctypes
import hashlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import uuid
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl
from urllib.request import Request, urlopen

PULLED = Path("/var/lib/docker")
DRIVER_TOO_OLD = (
    "docker: Error response from daemon: failed to create task for container: "
    "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.2"
)
_VLLM_ON_THE_CPU = {
    "PYTHONPATH": str(Path(__file__).parents[1] / "vllm_cpu"),
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}


def _ollama(options, environment, settings):
    assert options.p == ["127.0.0.1:11434:11434"]
    assert environment["OLLAMA_HOST"] == "0.0.0.0:11434", "the port would lead nowhere"
    assert options.v == ["{0}:{0}".format(environment["OLLAMA_MODELS"])]
    inside = {**environment, "OLLAMA_HOST": "127.0.0.1:11434", "HOME": "/root"}
    os.execve(settings["ollama"], [settings["ollama"], "serve"], inside)


def vllm_on_the_cpu(prefix, options, port):
    """The command and variables of a container of vLLM's image, with its mounts followed."""
    mounts = {volume.split(":")[1]: volume.split(":")[0] for volume in options.v}

    def outside(word):
        name, equals, path = word.rpartition("=")
        return name + equals + mounts.get(path, path)

    words = [outside(word) for word in options.rest]
    assert options.p[0].endswith(f":{words[words.index('--port') + 1]}")
    words += ["--host", "127.0.0.1", "--port", port]
    variables = dict(outside(pair).split("=", 1) for pair in options.e) | _VLLM_ON_THE_CPU
    return [f"{prefix}/bin/python3", "-B", f"{prefix}/bin/vllm", "serve", *words], variables


def _run_container(words, environment):
    """The docker command stays, with its own arguments, for as long as its container runs."""
    dies_with_us = partial(ctypes.CDLL(None).prctl, 1, signal.SIGKILL)
    sys.exit(subprocess.call(words, env=environment, preexec_fn=dies_with_us))


def _vllm(options, environment, settings):
    if settings.get("several_gpus"):
        _vllm_on_one_of_several_gpus(options, environment)
    words, variables = vllm_on_the_cpu(settings["vllm"], options, options.p[0].split(":")[1])
    _run_container(words, {"PATH": "/usr/bin", "HOME": "/root", **environment, **variables})


def _vllm_on_one_of_several_gpus(options, environment):
    """llama.cpp stands in, because vLLM has no devices and compiles nothing on a CPU."""
    folder, *flags = options.rest
    valued = [flag for flag in flags if not flag.startswith("--enable-")]
    given = dict(zip(valued[::2], valued[1::2]))  # noqa: B905 - Python 3.9
    outside, inside, _ = options.v[0].split(":")
    address, port, container_port = options.p[0].split(":")
    assert (inside, container_port) == (folder, given["--port"])
    (devices,) = next(csv.reader([options.gpus]))  # Docker reads it so, and has no other field
    if devices != "all":
        listed = devices.removeprefix("device=").split(",")
        assert len(set(map(int, listed))) == int(given["--tensor-parallel-size"])
    mounts = {volume.split(":")[1]: volume.split(":")[0] for volume in options.v}
    graph = Path(mounts[environment["VLLM_CACHE_ROOT"]], "torch_compile_cache/graph.py")
    print("Directly load the compiled graph" if graph.exists() else "Compiling a graph", flush=True)
    graph.parent.mkdir(parents=True, exist_ok=True)
    graph.write_text("graph")
    words = ["-m", f"{outside}/model.safetensors", "--alias", given["--served-model-name"]]
    words += ["--host", address, "--port", port, "-c", "2048", "--metrics"]
    variables = {"LLAMA_API_KEY": environment["VLLM_API_KEY"], "OMP_THREAD_LIMIT": "1"}
    _run_container(["/rig/llama-server", *words], variables)


_WEBUI_TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS config (key TEXT PRIMARY KEY, value JSON NOT NULL, updated_at BIGINT);
CREATE TABLE IF NOT EXISTS user (id TEXT PRIMARY KEY, email TEXT, role TEXT, created_at BIGINT);
CREATE TABLE IF NOT EXISTS auth (id TEXT PRIMARY KEY, email TEXT, password TEXT, mfa JSON);
CREATE TABLE IF NOT EXISTS chat (id TEXT PRIMARY KEY, user_id TEXT, title TEXT);
"""


def _webui(options, environment, settings):
    """As Open WebUI 0.12.4 does, it keeps all in webui.db, whose newest writes are only in the log.
    The environment gives the admin and the engine's key only to an empty database."""
    assert options.network == "host"
    (data,) = (Path(v.split(":")[0]) for v in options.v if v.endswith(":/app/backend/data"))
    data.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(data / "webui.db", isolation_level=None, timeout=30)
    db.executescript(_WEBUI_TABLES)
    for key, name in (("api_keys", "OPENAI_API_KEY"), ("api_base_urls", "OPENAI_API_BASE_URL")):
        value = json.dumps([environment[name]])
        db.execute("INSERT OR IGNORE INTO config VALUES (?, ?, 0)", [f"openai.{key}", value])
    if not db.execute("SELECT 1 FROM user").fetchone():
        admin = [uuid.uuid4().hex, environment["WEBUI_ADMIN_EMAIL"]]
        db.execute("INSERT INTO user VALUES (?, ?, 'admin', 0)", admin)
        hashed = hashlib.sha256(environment["WEBUI_ADMIN_PASSWORD"].encode()).hexdigest()
        db.execute("INSERT INTO auth VALUES (?, ?, ?, NULL)", [*admin, hashed])

    def setting(key):
        query = "SELECT value FROM config WHERE key = ?"
        return json.loads(db.execute(query, [f"openai.{key}"]).fetchone()[0])[0]

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            """/chats takes a password, and a title for a new chat. It lists that user's chats."""
            body = {"onboarding": True} if settings.get("no_admin") else {"status": True}
            route, _, query = self.path.partition("?")
            if route == "/api/models":
                key = {"Authorization": f"Bearer {setting('api_keys')}"}
                body = json.load(
                    urlopen(Request(f"{setting('api_base_urls')}/models", headers=key))
                )
            if route == "/chats":
                body = self.chats(**dict(parse_qsl(query)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def chats(self, password, title=None):
            hashed = hashlib.sha256(password.encode()).hexdigest()
            (user,) = db.execute("SELECT id FROM auth WHERE password = ?", [hashed]).fetchone()
            if title:
                db.execute("INSERT INTO chat VALUES (?, ?, ?)", [uuid.uuid4().hex, user, title])
            return [t for (t,) in db.execute("SELECT title FROM chat WHERE user_id = ?", [user])]

    HTTPServer((environment["HOST"], int(environment["PORT"])), Page).serve_forever()


IMAGES = {
    "ollama/ollama": _ollama,
    "vllm/vllm-openai": _vllm,
    "ghcr.io/open-webui/open-webui": _webui,
}


def parse_run(words):
    parser = argparse.ArgumentParser("docker run", allow_abbrev=False)
    parser.add_argument("--rm", action="store_true")
    for name in ("name", "gpus", "ipc", "network", "env-file", "entrypoint"):
        parser.add_argument(f"--{name}")
    for name in ("cpuset-cpus", "cpuset-mems", "memory"):
        parser.add_argument(f"--{name}")
    for letter in "pve":
        parser.add_argument(f"-{letter}", action="append", default=[])
    parser.add_argument("image")
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    return parser.parse_args(words)


def _run(words, settings):
    options = parse_run(words)
    if options.gpus and not settings["gpu"]:
        sys.exit('docker: could not select device driver "" with capabilities: [[gpu]]')
    if options.gpus and settings.get("old_driver"):
        sys.exit(DRIVER_TOO_OLD)
    if not options.entrypoint:
        lines = Path(options.env_file).read_text().splitlines() if options.env_file else []
        environment = dict(line.split("=", 1) for line in [*lines, *options.e])
        IMAGES[options.image.partition(":")[0]](options, environment, settings)


def main(words, settings):
    if not Path("/run/docker.sock").exists():
        sys.exit("Cannot connect to the Docker daemon")
    marker = PULLED / words[-1].replace("/", "_")
    if words[0] == "run":
        _run(words[1:], settings)
    elif words[:-1] == ("image", "inspect"):
        sys.exit(not marker.exists())
    elif words[:-1] == ("pull", "-q") and words[-1].partition(":")[0] in IMAGES:
        PULLED.mkdir(exist_ok=True)
        marker.touch()
    elif words[:-1] != ("rm", "-f"):
        sys.exit(f"docker: not understood: {words}")
