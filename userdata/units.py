"""The services that a host runs."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from infer_cli.engines import llamacpp, ollama, vllm
from infer_cli.naming import TUNNEL_URL, WEBUI_PORT
from infer_cli.planning.plan import Plan

ENGINE_PORT = 8080
OLLAMA_URL = f"http://127.0.0.1:{ollama.PORT}"
ENGINE_FOLDER = "/opt/infer/llama"
BINARY = f"{ENGINE_FOLDER}/llama-server"
NVME = "/opt/dlami/nvme"
WEBUI_IMAGE = "ghcr.io/open-webui/open-webui:v0.12.4"
_PLACEMENT = "EnvironmentFile=/etc/infer/placement.env"
_WEBUI = {
    "HOST": "127.0.0.1",
    "PORT": str(WEBUI_PORT),
    "OPENAI_API_BASE_URL": TUNNEL_URL,
    "ENABLE_OLLAMA_API": "false",
    "ENABLE_SIGNUP": "false",
    "OFFLINE_MODE": "true",
    # Each is another whole reply after every message, which takes minutes on a CPU.
    "ENABLE_FOLLOW_UP_GENERATION": "false",
    "ENABLE_TAGS_GENERATION": "false",
    "ENABLE_TITLE_GENERATION": "false",
}


class Variable(str):
    """A word that systemd fills in at start, with what only the host knows."""


def unit_word(word: str) -> str:
    """One argument of ExecStart, whatever it holds."""
    if isinstance(word, Variable):
        return word
    if word == ";":  # systemd's separator of commands, even in quotes on older releases
        return r"\;"
    quoted = word if shlex.quote(word) == word else json.dumps(word, ensure_ascii=False)
    return quoted.replace("%", "%%").replace("$", "$$")


@dataclass(frozen=True)
class Unit:
    description: str
    words: Sequence[str]
    settings: Sequence[str] = ()
    confined: bool = False
    at_boot: bool = False

    @property
    def command(self) -> str:
        return " ".join(map(unit_word, self.words))


def models_folder(plan: Plan) -> str:
    return f"{NVME}/infer" if plan.aws.gpus else "/var/lib/infer/models"


def _container(
    name: str, options: list[str], environment: Mapping[str, str], tail: list[str], *settings: str
) -> Unit:
    variables = [word for key, value in environment.items() for word in ("-e", f"{key}={value}")]
    words = ["/usr/bin/docker", "run", "--rm", "--name", name, *options, *variables, *tail]
    # Killing the docker command leaves its container running.
    clear = [f"Exec{when}=-/usr/bin/docker rm -f {name}" for when in ("StartPre", "StopPost")]
    return Unit(name, words, [*settings, *clear])


def _llamacpp(plan: Plan) -> Unit:
    command = llamacpp.server_command(
        binary=BINARY,
        model_file=Variable("${MODEL_FILE}"),
        key_file="/etc/infer/key",
        port=ENGINE_PORT,
        alias=plan.model,
        context=plan.serving.context,
        parallel=plan.serving.parallel,
        weights=plan.weights,
    )
    settings = [_PLACEMENT, f"EnvironmentFile={models_folder(plan)}/model.env"]
    if limit := plan.aws.memory_limit_gib:
        settings.append(f"MemoryMax={limit}G")
    words = ["/usr/bin/env", Variable("$PIN"), *command, Variable("$TUNING"), *plan.engine_args]
    return Unit(llamacpp.NAME, words, settings, confined=True)


def _vllm(plan: Plan) -> Unit:
    arguments = vllm.server_arguments(
        folder="/model",
        alias=plan.model,
        context=plan.serving.context,
        parallel=plan.serving.parallel,
        gpus=plan.aws.gpus,
        reasoning=plan.weights.reasoning,
    )
    options = ["--gpus", "all", "--ipc=host", "-p", f"127.0.0.1:{ENGINE_PORT}:{vllm.PORT}"]
    options += ["-v", f"{models_folder(plan)}:/model:ro", "--env-file", "/etc/infer/key.env"]
    tail = [vllm.IMAGE, *arguments, *plan.engine_args]
    return _container(vllm.NAME, options, vllm.ENVIRONMENT, tail)


def _ollama(plan: Plan) -> Unit:
    folder, serving = models_folder(plan), plan.serving
    environment = ollama.environment(
        address=f"0.0.0.0:{ollama.PORT}",
        folder=folder,
        context=serving.context,
        parallel=serving.parallel,
        extra=plan.engine_args,
    )
    options = ["-p", f"127.0.0.1:{ollama.PORT}:{ollama.PORT}", "-v", f"{folder}:{folder}"]
    if plan.aws.gpus:
        return _container(ollama.NAME, [*options, "--gpus", "all"], environment, [ollama.IMAGE])
    options.append(Variable("$CPUSET"))
    if limit := plan.aws.memory_limit_gib:
        options.append(f"--memory={limit}g")
    return _container(ollama.NAME, options, environment, [ollama.IMAGE], _PLACEMENT)


def units(plan: Plan) -> dict[str, Unit]:
    engine = {llamacpp.NAME: _llamacpp, vllm.NAME: _vllm, ollama.NAME: _ollama}[plan.serving.engine]
    nginx = ["/usr/sbin/nginx", "-e", "stderr", "-c", "/etc/infer/nginx.conf"]
    agent = ["/usr/bin/python3", "/opt/infer"]
    found = {
        "boot": Unit("Prepare and start the model", ["/opt/infer/boot.sh"], at_boot=True),
        "engine": engine(plan),
        "door": Unit("TLS, the key and a bounded queue", nginx),
        "watch": Unit("Restart a stalled engine", [*agent, "watchdog.run"]),
        "keeper": Unit("Report use, and stop on time", [*agent, "lifecycle.run"]),
    }
    if plan.serving.engine == ollama.NAME:
        words = [
            "/usr/bin/python3",
            "-m",
            "infer_cli.runtime.ollama.adapter",
            str(ENGINE_PORT),
            OLLAMA_URL,
        ]
        words += ["/etc/infer/key", plan.model, str(plan.serving.context)]
        found["adapter"] = Unit("Ollama's adapter", words, ["WorkingDirectory=/opt/infer"], True)
    if plan.aws.job:
        words = ["/usr/bin/python3.11", "-m", "infer_cli.jobs.on_host"]
        found["worker"] = Unit("The job's worker", words, ["WorkingDirectory=/opt/infer/worker"])
    if plan.aws.webui:
        # The host's network, since the front door's plain port is on loopback.
        options = ["--network", "host", "--env-file", "/etc/infer/webui.env"]
        options += ["-v", "/var/lib/infer/webui:/app/backend/data"]
        found["webui"] = _container("webui", options, _WEBUI, [WEBUI_IMAGE])
    return found
