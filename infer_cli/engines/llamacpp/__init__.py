"""llama.cpp: compiled on each host, and on this machine either compiled or prebuilt."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType

from infer_cli.catalog.models import Weights
from infer_cli.engines import gguf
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
from infer_cli.engines.llamacpp import binaries
from infer_cli.engines.llamacpp.tuning import LAST_WORD, LlamaCppTuning
from infer_cli.engines.units import KEY_FILE, PLACEMENT, Unit, Variable
from infer_cli.errors import BadInput, flag
from infer_cli.reporting import suggestion

# A mapped file stays resident beside the weights that are repacked from it.
WITHOUT_MAPPING = ("--load-mode", "none")
_FOLDER, _RECIPE = "/opt/infer/llama", "/opt/infer/build-llama.sh"
_PACKAGES = (
    *("gcc14", "gcc14-c++", "cmake", "make", "git", "python3-pip", "numactl"),
    *("tar", "gzip", "gawk", "sed", "grep"),
)
_EMBEDDING_FLAGS = {"--embedding", "--embeddings"}
_PROGRAM_MIB, _SLOT_MIB = 48, 2
_CHECKPOINTS = 4  # copies of a slot's state or windows. The engine's own 32 could fill the memory.


def prompt_cache_mib(weights: Weights) -> int:
    """Size the cache of prompts that have lost their slot. A small model rereads quickly."""
    return min(1024, weights.size_bytes // 2**25)


def _checkpoint_gib(weights: Weights) -> float:
    shape = weights.shape
    return (shape.state_bytes + shape.window * shape.window_keys * 4) / 2**30


def _lora(weights: Weights, folder: str | None = None) -> list[str]:
    """Give the arguments that load the adapter, which a host has in `folder`."""
    files = weights.adapter.files.items() if weights.adapter else ()
    return [
        w for name, path in files for w in ("--lora", f"{folder}/{name}" if folder else str(path))
    ]


def server_command(
    settings: EngineSettings,
    *,
    binary: str,
    model_file: str,
    key_file: str,
    port: int,
    prebuilt: bool = False,
    more: Sequence[str] = (),
) -> list[str]:
    """Make the server's command. Hosts add threads and placement at boot."""
    weights, context, parallel = settings.weights, settings.context, settings.parallel
    sampling = weights.sampling.as_fields() if weights.sampling else {}
    # With a cache for each slot, a step splits wherever their work differs.
    one_cache = ["--kv-unified", "--kv-unified-per-slot", str(context), "--no-cache-idle-slots"]
    flags = {"temperature": "--temp", "top_p": "--top-p", "top_k": "--top-k"}
    return [
        binary,
        "--model", model_file,
        "--alias", settings.model,
        "--host", "127.0.0.1",
        "--port", str(port),
        "--api-key-file", key_file,
        # The engine divides its context among the slots.
        "--ctx-size", str(context * parallel),
        "--parallel", str(parallel),
        *([] if prebuilt else one_cache),
        "--cache-ram", str(prompt_cache_mib(weights)),
        *(["--ctx-checkpoints", str(_CHECKPOINTS)] if _checkpoint_gib(weights) else []),
        "--reasoning-format", "deepseek",
        *(word for name, value in sampling.items() for word in (flags[name], str(value))),
        "--repeat-penalty", "1",
        "--timeout", "3600",
        "--metrics",
        "--no-slots",
        "--no-ui",
        *more,
        LAST_WORD,
    ]  # fmt: skip


class LlamaCpp(Engine):
    name = title = "llama.cpp"
    owners = ("llamacpp",)
    presets = MappingProxyType({"graviton": "GravitonLlamaStack", "epyc": "EpycLlamaStack"})
    form = adapter_form = "gguf"
    default_parallel = 4
    more_parallel = (32, 16, 8)  # a step reads the weights once, however many slots it serves
    # What we set, and what would give callers a shell or files, or show a secret.
    reserved = (
        r"-m|-mu|-a|-c|-np|-hf\w*|-ag|--(model(-url|s-.*)?|alias|host|port|api-.*|ssl-.*|ctx-size"
        r"|parallel|kv-unified-per-slot|context-shift|hf-.*|tools.*|agent|.*mcp.*|path|media-path)"
    )
    runs_locally = embeds = loads_projector = is_reference = True
    gives_every_confidence = True
    label_field = "grammar"
    builds = ("prebuilt", "native")
    tuning = LlamaCppTuning()

    def split_arguments(self, words: tuple[str, ...]) -> tuple[str, ...]:
        """Split each `--flag=value`, which llama.cpp refuses."""
        joined = (re.fullmatch(r"(--?[A-Za-z][\w-]*)=(.*)", word) or word for word in words)
        return tuple(part for w in joined for part in ((w,) if isinstance(w, str) else w.groups()))

    def check_host_flag(self, word: str) -> None:
        if word.startswith("--lora") and word != "--lora-init-without-apply":
            message = f"A host has no adapter for {flag('engine_arg')} to load."
            raise BadInput(message, f"Give it with {flag('lora')}.")
        known = Path(__file__).with_name("flags.txt").read_text(encoding="utf-8").split()
        if word not in known and self.sources() == binaries.SOURCES:
            raise BadInput(
                f"The hosts' llama.cpp has no flag {word}.{suggestion(word, known)}",
                f"They run build {binaries.BUILD_NUMBER}.",
            )

    def cannot_load(self, files: ModelFiles) -> str | None:
        return gguf.unknown_quantisation(self.name, files, type_count=44)

    def calls_tools(self, weights: Weights | None, command: Sequence[str]) -> bool:
        """Ask the template, since llama.cpp silently drops tools that it has no place for."""
        replaced = any(word.startswith("--chat-template") for word in command)
        return weights is None or weights.shows_tools or replaced

    def embedding_arguments(self, settings: EngineSettings) -> tuple[str, ...]:
        given = set(settings.arguments)
        words = [] if given & _EMBEDDING_FLAGS else ["--embeddings"]
        weights = settings.weights
        if "--pooling" not in given and (weights.pooling == "last" or not weights.embeds):
            words += ["--pooling", "last"]
        elif not given & {"-b", "--batch-size", "-ub", "--ubatch-size"}:
            # Any other pooling takes a whole input in one pass.
            size = str(settings.context)
            words += ["--batch-size", size, "--ubatch-size", size]
        return (*settings.arguments, *words)

    def is_embedding(self, command: Sequence[str]) -> bool:
        return bool(_EMBEDDING_FLAGS.intersection(command))

    def cache_bytes(self, words: Sequence[str]) -> tuple[float, float]:
        keys, values = (value_of(words, f"-ct{part}", f"--cache-type-{part}") for part in "kv")
        return gguf.CACHE_BYTES.get(keys, 2), gguf.CACHE_BYTES.get(values, 2)

    def memory_gib(
        self, weights: Weights, cached_gib: float, parallel: int, gpus: int, words: Sequence[str]
    ) -> float:
        """Add up the weights, each slot's KV cache, the prompt cache, buffers and the program."""
        asked = value_of(words, "-cram", "--cache-ram")
        prompts = int(asked) if asked.isdecimal() else prompt_cache_mib(weights)
        # The buffers follow the model's width, which goes about with the root of its size.
        buffers = 50 * math.sqrt(weights.parameters / 1e9)
        slot = cached_gib * 1.01 + _CHECKPOINTS * _checkpoint_gib(weights)
        held = weights.size_bytes * 1.03 / 2**30 + slot * parallel
        return held + (prompts + buffers + _PROGRAM_MIB + _SLOT_MIB * parallel) / 1024

    def sources(self) -> str:
        return binaries.sources()

    def on_host(self, settings: EngineSettings, host: TargetHost) -> HostSetup:
        binary = f"{_FOLDER}/llama-server"
        command = server_command(
            settings,
            binary=binary,
            model_file=Variable("${MODEL_FILE}"),
            key_file=KEY_FILE,
            port=host.port,
            more=[
                *_lora(settings.weights, host.adapter_folder),
                *(["--mmproj", Variable("${PROJECTOR_FILE}")] if settings.weights.sees else []),
            ],
        )
        lines = [PLACEMENT, f"EnvironmentFile={host.models_folder}/model.env"]
        if host.memory_limit_gib:
            lines.append(f"MemoryMax={host.memory_limit_gib}G")
        words = ["/usr/bin/env", Variable("$PIN"), *command, Variable("$TUNING")]
        recipe = [_RECIPE, _FOLDER, settings.sources, *binaries.options(host.kind.cpu_options)]
        return HostSetup(
            units={"engine": Unit(self.name, [*words, *settings.arguments], lines, confined=True)},
            packages=_PACKAGES,
            scripts={
                f"/opt/infer/{file.name}": file.read_text(encoding="utf-8")
                for file in (binaries.RECIPE, *binaries.PATCHES)
            },
            install_stages={
                "build": f"[ -x {binary} ] || CC=gcc14-gcc CXX=gcc14-g++ {shlex.join(recipe)}"
            },
            agent_settings={
                "cpu_flags": host.kind.cpu_flags,
                "cpu_features": host.kind.cpu_features,
            },
        )

    def local_build(self, asked: str | None) -> str:
        return asked or ("native" if binaries.was_compiled() else "prebuilt")

    def advice_on(self, build: str | None) -> str | None:
        if build != "prebuilt":
            return None
        return (
            "This is the prebuilt llama.cpp, which does not use this CPU's newer vector "
            f"instructions. {flag('build', 'native')} compiles a faster one, which is then the "
            "default."
        )

    def faster_build(self, build: str | None) -> tuple[str, str] | None:
        if build != "prebuilt":
            return None
        minutes = math.ceil(binaries.COMPILE_CORE_MINUTES / (os.cpu_count() or 1))
        return "native", (
            f"Compile llama.cpp for this CPU? It takes about {minutes} min, once. It is then over "
            "twice as fast as the prebuilt one, and follows schemas better."
        )

    def launch(self, settings: EngineSettings, build: str | None, machine: ThisMachine) -> Launch:
        from infer_cli.http import probe

        weights, compiled = machine.model_file(), build == "native"
        binary = str(
            binaries.native(machine, settings.sources) if compiled else binaries.prebuilt(machine)
        )
        tower = ["--mmproj", str(machine.projector_file())] if settings.weights.sees else []
        features, (port,) = probe.cpu_features([binary]), machine.free_ports(1)
        command = server_command(
            settings,
            binary=binary,
            model_file=str(weights),
            key_file=str(machine.key_file),
            port=port,
            prebuilt=not compiled,
            more=[*(WITHOUT_MAPPING if compiled else ()), *_lora(settings.weights), *tower],
        )
        command += [*settings.arguments, *settings.tuned]
        return Launch(port=port, command=command, engine_command=command, cpu_features=features)


ENGINE = LlamaCpp()
