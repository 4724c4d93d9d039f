"""A stand-in for Docker, inside the sandbox.

Ollama's image runs the real Ollama, and vLLM's the real vLLM on the CPU. Open WebUI's runs a few
lines here.
"""

import argparse
import csv
import ctypes
import json
import os
import signal
import subprocess
import sys
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

PULLED = Path("/var/lib/docker")
DRIVER_TOO_OLD = (
    "docker: Error response from daemon: failed to create task for container: "
    "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.2"
)
_VLLM_ON_THE_CPU = {
    "PYTHONPATH": str(Path(__file__).with_name("vllm_cpu")),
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


def _webui(options, environment, settings):
    assert options.network == "host"
    has_admin = environment.get("WEBUI_ADMIN_PASSWORD") and not settings.get("no_admin")

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps({"status": True} if has_admin else {"onboarding": True}).encode()
            if self.path == "/api/models":
                key = {"Authorization": f"Bearer {environment['OPENAI_API_KEY']}"}
                url = f"{environment['OPENAI_API_BASE_URL']}/models"
                body = urlopen(Request(url, headers=key)).read()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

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
