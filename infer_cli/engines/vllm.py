"""vLLM, in Docker on GPU hosts."""

import re
from collections.abc import Callable, Sequence
from types import MappingProxyType

from infer_cli.catalog.models import Weights, models
from infer_cli.engines.arguments import value_of
from infer_cli.engines.base import Engine, EngineSettings, HostSetup, ModelFiles, TargetHost
from infer_cli.engines.units import container
from infer_cli.errors import BadInput

VERSION = "0.35.0"
IMAGE = f"vllm/vllm-openai:v{VERSION}"
PORT = 8000
ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
QUANTISATIONS = (
    *("awq", "gptq", "fp8", "fbgemm_fp8", "compressed-tensors", "modelopt", "quark", "torchao"),
    *("mxfp4", "experts_int8", "auto-round"),
)
"""Those of its methods that a repository's config.json may name."""
_OVERHEAD_GIB = 2.5  # on each GPU: activations, CUDA graphs and the context
_SPLIT_EFFICIENCY = 0.7  # assumed, since no published figure tells it
_COMPILE_SECONDS = 120


class Vllm(Engine):
    name, title = "vllm", "vLLM"
    owners = ("vllm",)
    presets = MappingProxyType({"gpu": "GpuVllmStack"})
    form = "safetensors"
    default_parallel = 16
    reserved = (
        r"-tp|--(model|served-model-name|host|port|uds|api-key|ssl-.*|hf-token|max-model-len"
        r"|max-num-seqs|tensor-parallel-size|config|allowed-local-media-path)"
    )
    image = IMAGE
    host_files = "/model/|/vllm-workspace/|examples/"

    def check_host_flag(self, flag: str) -> None:
        if flag == "--lora-modules":
            raise BadInput("A host has no adapter for --engine-arg to load.", "Leave it out.")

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

    def check_reasoning_budget(self, model: str | None, command: Sequence[str]) -> None:
        if model is None or any("--reasoning-" in word for word in command):
            return
        entry = models().get(model)
        if not (entry and any(w.reasoning for w in entry.engines.get(self.name, {}).values())):
            raise BadInput(
                f"{model} does not reason, so vLLM would refuse --reasoning-budget.",
                "Leave it out.",
            )

    def cache_bytes(self, words: Sequence[str]) -> tuple[float, float]:
        return (1, 1) if value_of(words, "--kv-cache-dtype").startswith("fp8") else (2, 2)

    def memory_gib(
        self, weights: Weights, cached_gib: float, parallel: int, gpus: int, words: Sequence[str]
    ) -> float:
        """The least it starts in. What else is free becomes one cache that all requests share."""
        copies = max(1, gpus / weights.shape.kv_heads)  # a head is never split between GPUs
        return weights.size_bytes / 2**30 + cached_gib * copies + _OVERHEAD_GIB * gpus

    def at_once(self, parallel: int, usable_gib: float, needed: Callable[[int], float]) -> int:
        return max(min(int((usable_gib - needed(0)) / (needed(1) - needed(0))), parallel), 1)

    def gpu_speed(self, gpus: int) -> float:
        return gpus * _SPLIT_EFFICIENCY if gpus > 1 else 1

    def seconds_to_load(self, download: float, software: float) -> float:
        return max(download, software) + _COMPILE_SECONDS

    def on_host(self, settings: EngineSettings, host: TargetHost) -> HostSetup:
        reasoning = settings.weights.reasoning
        # The image's entry point is `vllm serve`.
        arguments = [
            "/model",
            "--served-model-name", settings.model,
            "--port", str(PORT),
            "--max-model-len", str(settings.context),
            "--max-num-seqs", str(settings.parallel),
            "--tensor-parallel-size", str(host.gpus),
            *(("--reasoning-parser", reasoning) if reasoning else ()),
        ]  # fmt: skip
        options = ["--gpus", "all", "--ipc=host", "-p", f"127.0.0.1:{host.port}:{PORT}"]
        options += ["-v", f"{host.models_folder}:/model:ro", "--env-file", "/etc/infer/key.env"]
        tail = [IMAGE, *arguments, *settings.arguments]
        return HostSetup(
            units={"engine": container(self.name, options, ENVIRONMENT, tail)},
            gpu_check=("python3", "-c", "import torch; torch.zeros(1).cuda()"),
        )


ENGINE = Vllm()
