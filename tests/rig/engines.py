"""Each real engine on this machine, started as the product starts it, behind the hosts' nginx."""

import contextlib
import json
import os
import signal
import subprocess
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from infer_cli import Options, make_plan
from infer_cli.batch.storage import files_under
from infer_cli.engines.units import Variable
from infer_cli.http import probe
from infer_cli.runtime.ollama import api
from infer_cli.userdata.files import ADAPTER, models_folder, units
from tests.rig.command import infer
from tests.rig.host import docker
from tests.rig.hub import Hub
from tests.rig.proxy import Proxy, proxy_for
from tests.rig.serving import until

CONTEXT, SLOTS = 1024, 4


class Model(NamedTuple):
    """A small model in the place of one in the catalog or on the hub."""

    name: str
    safetensors: Path
    gguf: Path | None
    """Without one, the product converts the safetensors."""
    adapter: Path | None = None
    vllm_arguments: tuple[str, ...] = ()
    local_flags: tuple[str, ...] = ()
    context: int = CONTEXT


class Served(NamedTuple):
    engine: str
    model: str
    port: int
    engine_key: str
    proxy: Proxy


def link_into_cache(tmp_path, folder):
    inside = tmp_path / "cache" / folder.parent.name / folder.name
    inside.parent.mkdir(parents=True, exist_ok=True)
    inside.symlink_to(folder)


def files_in(folder):
    """As a mock hub takes them."""
    return {name: data for name, file in files_under(folder).items() if (data := file.read_bytes())}


def _listening_port(process):
    listening = [c for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
    return listening and listening[0].laddr.port


@contextlib.contextmanager
def _vllm(parts, model, folder):
    options = Options(
        model=model.name,
        engine="vllm",
        context=model.context,
        parallel=SLOTS,
        lora=model.adapter and str(model.adapter),
        engine_arg=model.vllm_arguments,
    )
    plan = make_plan(options)
    mounted = {models_folder(plan): model.safetensors, ADAPTER: model.adapter}
    unit = [word for word in units(plan)["engine"].words if not isinstance(word, Variable)]
    run = docker.parse_run(unit[2:])
    volumes = (volume.split(":") for volume in run.v)
    run.v = [f"{mounted.get(outside, folder)}:{inside}" for outside, inside, *_ in volumes]
    command, variables = docker.vllm_on_the_cpu(parts.vllm, run, "0")
    variables |= {"VLLM_API_KEY": "engine-key", "HOME": str(folder), "PATH": os.defpath}
    with (log := folder / "vllm.log").open("w") as sink:
        process = subprocess.Popen(
            command, env=variables, stdout=sink, stderr=sink, start_new_session=True
        )
    try:
        port = until(lambda: process.poll() is not None or _listening_port(process), 600)
        assert process.poll() is None, log.read_text()
        url = f"http://127.0.0.1:{port}"
        assert probe.answers(f"{url}/v1", "engine-key", plan.model, None, plan.weights.embeds)
        probe.check_tokenizer(url, "engine-key")
        yield plan.model, port, "engine-key"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def use_one_thread(home, model):
    """Ollama's threads spin while they wait for each other, which takes ages on a busy machine."""
    record = json.loads((home / "local/local/record.json").read_text())
    url = next(word for word in psutil.Process(record["pid"]).cmdline() if "http://" in word)
    api.create(url, model, {"from": model, "parameters": {}}, threads=1)
    api.load(url, model)


@contextlib.contextmanager
def _local(engine, parts, model, folder):
    def command(*words):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("INFER_CLI_HOME", str(folder / "home"))
            patch.setenv("INFER_CLI_CACHE", str(folder / "cache"))
            return infer(*words, "--local")

    if engine == "llama.cpp":
        link_into_cache(folder, parts.engine.parent)
    else:
        link_into_cache(folder, getattr(parts, engine).parents[1])
    flags = ("--build" if engine == "prebuilt" else "--engine", engine, *model.local_flags)
    flags += ("--context", model.context, "--parallel", SLOTS)
    flags += ("--lora", model.adapter) if model.adapter else ()
    try:
        name = command("up", "--model", model.gguf or model.name, *flags, "--json").json["model"]
        variables = command("env", "--json").json
        port = int(variables["OPENAI_BASE_URL"].split(":")[2].removesuffix("/v1"))
        if engine == "ollama":
            use_one_thread(folder / "home", name)
        yield name, port, variables["OPENAI_API_KEY"]
    finally:
        command("down", "local")


@contextlib.contextmanager
def serving(parts, engine, model, folder):
    """`engine` may also be "prebuilt", for conda-forge's llama.cpp."""
    how = _vllm if engine == "vllm" else partial(_local, engine)
    plan = make_plan(Options(model="r1-distill-8b", host="graviton", parallel=SLOTS))
    with contextlib.ExitStack() as held:
        with pytest.MonkeyPatch.context() as patch, Hub(files_in(model.safetensors)) as hub:
            patch.setenv("HF_ENDPOINT", hub.url)
            name, port, key = held.enter_context(how(parts, model, folder))
        proxy = held.enter_context(proxy_for(parts.nginx, plan, port, key))
        yield Served(engine, name, port, key, proxy)
