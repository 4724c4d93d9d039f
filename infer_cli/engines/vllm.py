"""vLLM, in Docker on GPU hosts."""

import json
import re
from collections.abc import Callable, Sequence
from types import MappingProxyType

from infer_cli.catalog.models import Weights
from infer_cli.engines.arguments import value_of
from infer_cli.engines.base import Engine, EngineSettings, HostSetup, ModelFiles, TargetHost
from infer_cli.engines.tuning import SLOTS, Settings, Started, Tuning, steps_from
from infer_cli.engines.units import PLACEMENT, Unit, Variable, container
from infer_cli.errors import BadInput, flag
from infer_cli.hashing import fingerprint
from infer_cli.naming import engine_unit

LAST_WORD = "--enable-prompt-tokens-details"
_STEP = "batched-tokens"
_FLAGS = {SLOTS: "--max-num-seqs", _STEP: "--max-num-batched-tokens"}
_VALUES = {SLOTS: (16, 32, 64, 128, 256, 512, 1024), _STEP: (2048, 4096, 8192, 16384, 32768)}
VERSION = "0.35.0"
IMAGE = f"vllm/vllm-openai:v{VERSION}"
PORT = 8000
ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1", "VLLM_CACHE_ROOT": "/compiled"}
QUANTISATIONS = (
    *("awq", "gptq", "fp8", "compressed-tensors", "modelopt", "quark", "torchao"),
    *("mxfp4", "experts_int8", "auto-round"),
)
"""Those of its methods that a repository's config.json may name."""
_OVERHEAD_GIB = 2.5  # on each GPU: activations, CUDA graphs and the context
_VISION_GIB = 1.5  # it sets room aside for the largest image
_ADAPTER_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_COMPILE_SECONDS = 120
_ROOMY_CACHE_TOKENS = 65_536
# gpt-oss's parser names no tags for its reasoning, and a budget needs them.
_HARMONY_REASONING = {
    "reasoning_start_str": "<|channel|>analysis<|message|>",
    "reasoning_end_str": "<|end|><|start|>assistant<|channel|>final<|message|>",
}


class VllmTuning(Tuning):
    patterns = MappingProxyType(dict.fromkeys(_FLAGS, "[1-9][0-9]{0,4}"))
    last_word = LAST_WORD

    def words(self, settings: Settings, context: int) -> list[str]:
        return [word for name, value in settings.items() for word in (_FLAGS[name], value)]

    def named_in(self, arguments: Sequence[str]) -> set[str]:
        return {name for name, word in _FLAGS.items() if value_of(arguments, word)}

    def in_force(self, command: Sequence[str], cores: int) -> dict[str, str]:
        return {name: value_of(command, word) for name, word in _FLAGS.items()}

    def worth_trying(self, goal: str, started: Started) -> list[str]:
        names = [SLOTS, _STEP] if goal == "throughput" else [_STEP]
        return [name for name in names if name not in self.named_in(started.own)]

    def ways(
        self, name: str, started: Started, slots_fit: Callable[[int], bool]
    ) -> list[list[dict[str, str]]]:
        now = int(self.in_force(started.command, started.cores)[name])
        values = [v for v in _VALUES[name] if name != SLOTS or v < now or slots_fit(v)]
        return [[{name: str(value)} for value in way] for way in steps_from(now, values)]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def serve_arguments(settings: EngineSettings, gpus: int) -> list[str]:
    """Give the arguments of one copy on so many GPUs, without those that the user has set."""
    weights = settings.weights
    # A longer step reads prompts faster, and its working memory comes out of the cache.
    step = 8192 if (settings.cache_tokens or 0) >= _ROOMY_CACHE_TOKENS else 2048
    whole = settings.context if weights.embeds else 0  # an embedding may take one step
    sampling = weights.sampling.as_fields() if weights.sampling else {}
    # A cache of 16 bits must be of the type that it computes in.
    named = {"half": "float16", "float16": "float16", "bfloat16": "bfloat16"}
    dtype = named.get(value_of(settings.arguments, "--dtype"), weights.dtype)
    values = {
        # With an adapter, the model's name must mean the adapter.
        "--served-model-name": f"{settings.model}-base" if weights.adapter else settings.model,
        "--max-model-len": str(settings.context),
        "--max-num-seqs": str(settings.parallel),
        "--max-num-batched-tokens": str(max(step, settings.parallel, whole)),
        "--tensor-parallel-size": str(gpus),
        "--override-generation-config": (
            not weights.embeds and _compact(sampling | {"repetition_penalty": 1})
        ),
        "--kv-cache-dtype": weights.asks_for_fp8_cache and dtype,
        # Gemma 4 does not start unless one step holds its largest item, which would be a video.
        "--limit-mm-per-prompt": weights.sees and _compact({"video": 0}),
        "--reasoning-parser": weights.reasoning,
        "--reasoning-config": weights.reasoning == "openai_gptoss" and _compact(_HARMONY_REASONING),
        "--tool-call-parser": weights.tools,
    }
    theirs = {re.split("[=.]", word)[0].replace("_", "-") for word in settings.arguments}
    pairs = [(name, value) for name, value in values.items() if value and name not in theirs]
    words = [str(word) for pair in pairs for word in pair]
    if weights.adapter:
        rank = next(size for size in _ADAPTER_RANKS if size >= weights.adapter.rank)
        words += ["--lora-modules", f"{settings.model}=/adapter", "--max-lora-rank", str(rank)]
        words += ["--enable-lora"]
    words += ["--enable-auto-tool-choice"] if weights.tools else []
    return [*words, LAST_WORD]


def _copy(settings: EngineSettings, host: TargetHost, number: int, compiled: str) -> Unit:
    each = host.gpus // settings.copies
    devices = ",".join(str(number * each + gpu) for gpu in range(each))
    # Docker reads this value as CSV, so the quotes are part of it.
    options = ["--gpus", "all" if settings.copies == 1 else f'"device={devices}"', "--ipc=host"]
    options += ["-p", f"127.0.0.1:{host.port + number}:{PORT}", "--env-file", "/etc/infer/key.env"]
    options += ["-v", f"{host.models_folder}:/model:ro", "-v", f"{compiled}/{number}:/compiled"]
    options += ["-v", f"{host.adapter_folder}:/adapter:ro"] if settings.weights.adapter else []
    # The image's entry point is `vllm serve`.
    tail = [IMAGE, "/model", "--port", str(PORT), *serve_arguments(settings, each)]
    tail += [Variable("$TUNING"), *settings.arguments]
    name = engine_unit(number).replace("engine", "vllm")
    return container(name, options, ENVIRONMENT, tail, PLACEMENT)


class Vllm(Engine):
    name, title = "vllm", "vLLM"
    owners = ("vllm",)
    presets = MappingProxyType({"gpu": "GpuVllmStack"})
    form, adapter_form = "safetensors", "peft"
    default_parallel, most_parallel = 256, 8192
    pools_cache = embeds = True
    gives_every_confidence = True
    # vLLM chooses its own grammar engine for these. Only xgrammar takes gpt-oss and forced tool
    # calls, and only guidance takes some schemas.
    label_field = "structured_outputs"
    tuning = VllmTuning()
    reserved = (
        r"-tp|--(model|served-model-name|host|port|uds|api-key|ssl-.*|hf-token|max-model-len"
        r"|max-num-seqs|tensor-parallel-size|config|allowed-local-media-path)"
    )
    image = IMAGE
    host_files = "/model/|/vllm-workspace/|examples/"

    def check_host_flag(self, word: str) -> None:
        if word == "--lora-modules":
            message = f"A host has no adapter for {flag('engine_arg')} to load."
            raise BadInput(message, f"Give it with {flag('lora')}.")
        if word in ("-dp", "-pp", "--data-parallel-size", "--pipeline-parallel-size"):
            raise BadInput(
                "infer-cli shares the GPUs out itself, with a copy of the model on each.",
                f"Leave {word} out.",
            )

    def gpu_share(self, words: Sequence[str]) -> float | None:
        if not (text := value_of(words, "--gpu-memory-utilization")):
            return None
        if not re.fullmatch(r"0?\.\d*[1-9]\d*|1(\.0*)?", text, re.ASCII):
            raise BadInput(
                f"vLLM cannot use {text} of a GPU's memory.", "Give a share such as 0.9."
            )
        return float(text)

    def cannot_load(self, files: ModelFiles) -> str | None:
        if files.method in (None, *QUANTISATIONS):
            return None
        return (
            f"vLLM {VERSION} cannot load the quantisation {str(files.method)[:40]}. "
            "Look for an AWQ, GPTQ or GGUF copy."
        )

    def check_reasoning_budget(self, weights: Weights | None, command: Sequence[str]) -> None:
        if not (weights and weights.reasoning) and not any("--reasoning-" in w for w in command):
            raise BadInput(
                f"The model does not reason, so vLLM would refuse {flag('reasoning_budget')}.",
                "Leave it out.",
            )

    def calls_tools(self, weights: Weights | None, command: Sequence[str]) -> bool:
        return bool((weights and weights.tools) or value_of(command, "--tool-call-parser"))

    def embedding_arguments(self, settings: EngineSettings) -> tuple[str, ...]:
        if self.is_embedding(settings.arguments):
            return settings.arguments
        if not settings.weights.pooling:
            raise BadInput(
                f"{settings.model} is not an embedding model.", "Try qwen3-embedding-0.6b."
            )
        pooler = _compact({"pooling_type": settings.weights.pooling.upper()})
        return ("--runner", "pooling", "--pooler-config", pooler, *settings.arguments)

    def is_embedding(self, command: Sequence[str]) -> bool:
        return value_of(command, "--runner") == "pooling"

    def cache_bytes(self, words: Sequence[str]) -> tuple[float, float]:
        return (1, 1) if value_of(words, "--kv-cache-dtype").startswith("fp8") else (2, 2)

    def memory_gib(
        self, weights: Weights, cached_gib: float, parallel: int, gpus: int, words: Sequence[str]
    ) -> float:
        """Estimate the least that it starts in. The rest becomes one shared cache."""
        repeats = max(1, gpus / weights.shape.kv_heads)  # a head is never split between GPUs
        # It refuses to start unless every request's recurrent state has a place.
        states = (parallel - 1) * weights.shape.state_bytes / 2**30
        working = (_OVERHEAD_GIB + (_VISION_GIB if weights.sees else 0)) * gpus
        return weights.size_bytes / 2**30 + cached_gib * repeats + states + working

    def gpu_speed(self, gpus: int) -> float:
        return gpus

    def seconds_to_load(self, download: float, software: float) -> float:
        return max(download, software) + _COMPILE_SECONDS

    def on_host(self, settings: EngineSettings, host: TargetHost) -> HostSetup:
        compiled = f"{host.models_folder}-compiled"
        numbers = range(settings.copies)
        units = {engine_unit(n): _copy(settings, host, n, compiled) for n in numbers}
        key = fingerprint(units[engine_unit(0)].words)
        return HostSetup(
            units=units,
            gpu_check=("python3", "-c", "import torch; torch.zeros(1).cuda()"),
            agent_settings={"compiled": compiled, "compiled_key": key},
        )


ENGINE = Vllm()
