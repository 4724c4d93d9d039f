"""Ollama: in Docker on hosts, and from conda-forge on this machine.

It runs behind the adapter in `runtime/ollama`, which adds a key and stops silent truncation.
"""

import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import MappingProxyType

from infer_cli import paths
from infer_cli.catalog import data
from infer_cli.catalog.dialects import dialect_of
from infer_cli.catalog.models import Weights
from infer_cli.engines import gguf, ollama_templates
from infer_cli.engines.arguments import value_of
from infer_cli.engines.base import (
    Engine,
    EngineSettings,
    HostSetup,
    Launch,
    ModelFiles,
    TargetHost,
    ThisMachine,
)
from infer_cli.engines.units import KEY_FILE, PLACEMENT, Unit, Variable, container
from infer_cli.errors import BadInput, InferError, StepError, flag
from infer_cli.hashing import fingerprint
from infer_cli.reporting import Reporter, size
from infer_cli.runtime.features import IGNORED_BY_OLLAMA

VERSION = "0.24.0"  # conda-forge's, so that hosts run the version that the tests do
IMAGE = f"ollama/ollama:{VERSION}"
PORT = 11434


def environment(settings: EngineSettings, address: str, folder: str) -> dict[str, str]:
    return {
        "OLLAMA_HOST": address,
        "OLLAMA_MODELS": folder,
        "OLLAMA_CONTEXT_LENGTH": str(settings.context),
        "OLLAMA_NUM_PARALLEL": str(settings.parallel),
        "OLLAMA_KEEP_ALIVE": "-1",
        "OLLAMA_LOAD_TIMEOUT": "3h",
        "OLLAMA_NOPRUNE": "1",  # or a restart would throw a half-done download away
        "OLLAMA_NO_CLOUD": "1",
        **dict(setting.split("=", 1) for setting in settings.arguments),
    }


def prebuilt(machine: ThisMachine) -> Path:
    return machine.install("ollama", f"ollama =={VERSION} cpu*", "ollama")


def _adapter_words(settings: EngineSettings) -> list[str]:
    sampling = settings.weights.sampling
    defaults = json.dumps(sampling.as_fields() if sampling else {}, separators=(",", ":"))
    return [settings.model, str(settings.context), defaults]


def _model_settings(weights: Weights) -> dict[str, object]:
    """Give the settings to create the model with, since Ollama's OpenAI routes take none."""
    parameters = {"repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
    if weights.sampling and weights.sampling.top_k:
        parameters["top_k"] = weights.sampling.top_k
    template = None if weights.tag else ollama_templates.template_for(weights)
    return {"parameters": parameters} | ({"template": template} if template else {})


def _load_model(
    url: str, settings: EngineSettings, file: Path | None, store: Path, reporter: Reporter
) -> None:
    """Give a running Ollama a file, or have it pull the tag, and then load the model."""
    from infer_cli.runtime.ollama import api

    tag = str(settings.weights.tag)
    try:
        if file:
            source = api.link(store, file)
        elif api.has(url, settings.model):
            source = {"from": settings.model}
        else:
            with reporter.progress(f"Pulling {tag}") as advance:
                source = api.pull(
                    url, settings.registry_url, tag, lambda n, of: advance(n, of, size(of))
                )
        api.create(url, settings.model, source | _model_settings(settings.weights), None)
        api.load(url, settings.model)
    except StepError as error:
        raise InferError(f"{error}", "The same command resumes a download.") from None
    try:
        api.check_words(url, settings.model)
    except StepError as error:
        raise InferError(f"{error}") from None


class Ollama(Engine):
    name, title = "ollama", "Ollama"
    owners = ("ollama", "library")
    presets = MappingProxyType(
        {"graviton": "GravitonLlamaStack", "epyc": "EpycLlamaStack", "gpu": "GpuOllamaStack"}
    )
    form = "gguf"
    default_parallel = 4
    reserved = r"OLLAMA_(HOST|MODELS|ORIGINS|CONTEXT_LENGTH|NUM_PARALLEL|KEEP_ALIVE|NO_CLOUD)"
    image = IMAGE
    runs_locally = penalises_by_default = True
    ignores = IGNORED_BY_OLLAMA
    has_tokenize_routes = False
    # It shows no progress inside a reply that is not streamed, which may take an hour.
    stall_seconds = 65 * 60
    cpu_speed = 0.85  # assumed, since no published figure tells it

    def alias(self, model: str) -> str:
        """Replace a slash, which Ollama would read as a namespace."""
        return model.replace("/", "-")

    def split_arguments(self, words: tuple[str, ...]) -> tuple[str, ...]:
        for word in words:
            if not re.match(r"(OLLAMA|GGML|CUDA)_[A-Z0-9_]+=", word):
                raise BadInput(
                    f"Ollama takes settings, not arguments such as {word!r}.",
                    f"For example: {flag('engine_arg', 'OLLAMA_FLASH_ATTENTION=1')}",
                )
        return words

    def cannot_load(self, files: ModelFiles) -> str | None:
        split = "Ollama cannot load a split GGUF: use llama.cpp, or merge the parts."
        if files.architecture in json.loads(data("ollama_lacks.json")):
            return f"Ollama {VERSION} cannot load a {files.architecture} model: use llama.cpp."
        if (
            len(files.chat_template) > ollama_templates.LONGEST_LISTED
            and files.architecture not in ollama_templates.BUILT_IN
            and not dialect_of(files.architecture, files.chat_template).chat_format
        ):
            return "Ollama cannot read this model's chat template: use llama.cpp."
        unknown = gguf.unknown_quantisation(self.name, files, type_count=40)
        return unknown or (split if files.parts > 1 else None)

    def calls_tools(self, weights: Weights | None, command: Sequence[str]) -> bool:
        if weights and not weights.tag and weights.architecture not in ollama_templates.BUILT_IN:
            return ollama_templates.has_tools(weights)
        return weights is None or weights.shows_tools

    def cache_bytes(self, words: Sequence[str]) -> tuple[float, float]:
        """Use the cache type only with flash attention, as Ollama does."""
        heeded = value_of(words, "OLLAMA_FLASH_ATTENTION").lower() in ("1", "true")
        each = gguf.CACHE_BYTES.get(value_of(words, "OLLAMA_KV_CACHE_TYPE"), 2) if heeded else 2
        return each, each

    def memory_gib(
        self, weights: Weights, cached_gib: float, parallel: int, gpus: int, words: Sequence[str]
    ) -> float:
        """Add up the weights, a KV cache for each slot, and working buffers."""
        held = weights.size_bytes / 2**30 + cached_gib * parallel
        return held + (1.5 * gpus if gpus else weights.size_bytes * 0.05 / 2**30 + 1)

    def runs_one_at_a_time(self, weights: Weights) -> bool:
        return bool(weights.shape.state_bytes) or weights.architecture.startswith("qwen3vl")

    def seconds_to_load(self, download: float, software: float) -> float:
        """Add the two, since Ollama itself pulls the model."""
        return download + software

    def on_host(self, settings: EngineSettings, host: TargetHost) -> HostSetup:
        folder, url = host.models_folder, f"http://127.0.0.1:{PORT}"
        variables = environment(settings, f"0.0.0.0:{PORT}", folder)
        options = ["-p", f"127.0.0.1:{PORT}:{PORT}", "-v", f"{folder}:{folder}"]
        options += ["--gpus", "all"] if host.gpus else [Variable("$CPUSET")]
        options += [f"--memory={host.memory_limit_gib}g"] if host.memory_limit_gib else []
        placed = () if host.gpus else (PLACEMENT,)
        adapter = ["/usr/bin/python3", "-m", "infer_cli.runtime.ollama.adapter", str(host.port)]
        adapter += [url, KEY_FILE, *_adapter_words(settings)]
        return HostSetup(
            units={
                "engine": container(self.name, options, variables, [IMAGE], *placed),
                "adapter": Unit("Ollama's adapter", adapter, ["WorkingDirectory=/opt/infer"], True),
            },
            gpu_check=("nvidia-smi", "-L"),
            load_stages=("pull steps.pull",),
            agent_settings={
                "ollama_url": url,
                "registry_url": settings.registry_url,
                "tag": settings.weights.tag,
                "ollama_model": _model_settings(settings.weights),
            },
        )

    def launch(self, settings: EngineSettings, build: str | None, machine: ThisMachine) -> Launch:
        from infer_cli.runtime.ollama import api

        tag = settings.weights.tag
        file = None if tag else machine.model_file()
        binary, (port, inner) = str(prebuilt(machine)), machine.free_ports(2)
        identity = fingerprint(tag or settings.weights_id)
        store = paths.cache() / "ollama" / f"{settings.model}-{identity}"
        url = f"http://127.0.0.1:{inner}"

        def finish(alive: Callable[[], bool]) -> None:
            while not api.get(f"{url}/api/version"):
                if not alive():
                    return  # waiting for it to answer shows why
                time.sleep(0.1)
            _load_model(url, settings, file, store, machine.reporter)

        variables = environment(settings, f"127.0.0.1:{inner}", str(store))
        adapter = [str(port), url, str(machine.key_file), *_adapter_words(settings)]
        return Launch(
            port=port,
            command=[sys.executable, "-m", "infer_cli.local.ollama_process", binary, *adapter],
            engine_command=[binary, "serve"],
            # It keeps its identity in HOME.
            environment={**variables, "HOME": str(machine.key_file.parent)},
            finish=finish,
        )


ENGINE = Ollama()
