"""The models that can be asked for by name."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from infer_cli.catalog import data

NUMBER_FORMATS = {"FP8": "FP8", "NVFP4": "FP4"}
"""By quantisation. The others are unpacked to 16 bits, which every GPU has."""
GPU_BILLIONS, EPYC_BILLIONS = 2, 200  # of parameters, from which each is the default host
_PROJECTOR_BYTES = 1_200_000_000  # the catalog's towers have up to 0.6B parameters, at 16 bits


@dataclass(frozen=True)
class ModelShape:
    """What decides the size of a request's cache. The heads are those of full attention."""

    layers: int
    kv_heads: int
    head_size: int
    max_context: int
    latent: bool = False
    """With latent attention (MLA) the cache holds one vector for a token, and no values."""
    full_layers: int | None = None
    """Those that keep every token, if not all do."""
    window: int = 0
    window_keys: int = 0
    """The numbers that a token adds to the keys of all the layers with a sliding window."""
    state_bytes: int = 0
    """What the recurrent layers hold for a request, whatever its length."""
    width: int = 0

    def token_bytes(self, key_bytes: float = 2, value_bytes: float = 2) -> float:
        """Give the bytes that each token adds to the cache, once any window is full."""
        layers = self.layers if self.full_layers is None else self.full_layers
        each = key_bytes if self.latent else key_bytes + value_bytes
        return layers * self.kv_heads * self.head_size * each

    def cache_gib(self, tokens: int, key_bytes: float = 2, value_bytes: float = 2) -> float:
        """Give the size of one request's cache."""
        windows = min(tokens, self.window) * self.window_keys * (key_bytes + value_bytes)
        full = tokens * self.token_bytes(key_bytes, value_bytes)
        return (full + windows + self.state_bytes) / 2**30


class Sampling(NamedTuple):
    """What a model's maker recommends."""

    temperature: float
    top_p: float
    top_k: int | None = None

    def as_fields(self) -> dict[str, float]:
        return {name: value for name, value in self._asdict().items() if value is not None}


@dataclass(frozen=True)
class Original:
    """The publisher's unquantised weights."""

    repo: str
    revision: str


class Projector(NamedTuple):
    """The vision tower of a GGUF model, which is a file of its own."""

    size_bytes: int
    path: str | None = None
    """In its repository, or on this machine if the model is. The catalog does not know it."""


class LoraAdapter(NamedTuple):
    """A LoRA adapter on this machine, in the form that the engine loads."""

    files: Mapping[str, Path]
    """By the names that the engine expects."""
    rank: int
    identity: str

    @property
    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.files.values())


@dataclass(frozen=True)
class Weights:
    """One model at one quantisation, and where it comes from."""

    form: Literal["gguf", "safetensors", "tag"]
    size_bytes: int
    shape: ModelShape
    parameters: float
    active_share: float = 1
    """The share of the weights that one token uses."""
    repo: str | None = None
    revision: str = "main"
    gated: bool = False
    original: Original | None = None
    tag: str | None = None
    """Its name in Ollama's registry."""
    path: str | None = None
    s3: str | None = None
    reasoning: str | None = None
    """The name of vLLM's parser for its reasoning, if it reasons."""
    thinking_switch: bool = False
    """Whether its chat template takes `enable_thinking`."""
    tools: str | None = None
    """The name of vLLM's parser for its tool calls."""
    shows_tools: bool = False
    """Whether its chat template tells the model of a request's tools."""
    chat_format: str | None = None
    """The family of its chat template: chatml, llama3 or deepseek."""
    sampling: Sampling | None = None
    """Without it, engines use what the model's own files say."""
    number_format: str | None = None
    """FP8 or FP4, if a GPU must compute in it to run these weights at full speed."""
    asks_for_fp8_cache: bool = False
    dtype: str = "bfloat16"
    """What a GPU computes it in."""
    asks_for_penalty: bool = False
    """Whether its own files set a penalty on repeated tokens. Engines are told to apply none."""
    architecture: str = ""
    """As its GGUF header or its config.json names it."""
    sees: bool = False
    """Whether these weights include a vision tower."""
    projector: Projector | None = None
    """One that can be loaded with them. Only then do they see."""
    adapter: LoraAdapter | None = None
    max_gpus: int = 8
    file: str | None = None
    """Its first part's path in the repository, where the quantisation is not enough to find it."""
    identity: str | None = None
    """Changes with the files. A catalog model's name is enough."""
    embeds: bool = False
    """It makes vectors, and no text."""
    pooling: str | None = None
    """How it makes one vector of a text's tokens, if its GGUF header does not say."""
    chats: bool = True
    """False if vLLM would find no chat template."""

    @property
    def is_converted(self) -> bool:
        """Say whether this machine makes its GGUF file, since there is none to download."""
        return bool(self.original and self.identity)

    @property
    def with_projector(self) -> bool:
        return self.sees and self.form == "gguf"


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    engines: Mapping[str, Mapping[str, Weights]]
    """By engine, then by quantisation with the default first."""
    unusable: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """Why an engine cannot have a quantisation that exists."""
    also_called: tuple[str, ...] = ()
    """Its maker's repository, and its names in Ollama's registry."""
    pinned_host: str | None = None
    """A kind of host that overrides the rule in `host`."""

    @property
    def host(self) -> str:
        """Choose the default kind of host.

        A GPU costs far less for each token. It needs a raise of a new account's quota, but so
        does any CPU host that suits a model of this size. A smaller model is fast enough on a CPU.
        """
        billions = self.any_weights.parameters / 1e9
        if self.pinned_host:
            return self.pinned_host
        if "vllm" in self.engines and (billions >= GPU_BILLIONS or len(self.engines) == 1):
            return "gpu"
        return "epyc" if billions >= EPYC_BILLIONS else "graviton"

    @property
    def any_weights(self) -> Weights:
        """Give the first weights, for what all of them share, such as the shape."""
        return next(iter(next(iter(self.engines.values())).values()))


def _tag(start: str, quant: str) -> str:
    suffix = quant.lower() if quant == "FP16" else quant.replace("Q", "q")
    return start + suffix if start.endswith("-") else start


def _engines(row: dict[str, Any]) -> dict[str, dict[str, Weights]]:
    base = Weights(
        "gguf",
        0,
        ModelShape(**row["shape"]),
        parameters=row["billions"] * 1e9,
        active_share=row.get("active_billions", row["billions"]) / row["billions"],
        reasoning=row.get("reasoning"),
        thinking_switch=row.get("thinking_switch", False),
        architecture=row["architecture"],
        embeds=row.get("embeds", False),
        pooling="last" if row.get("embeds") else None,
        tools=row.get("tools"),
        shows_tools="tools" in row,
        chat_format=row.get("chat_format"),
        sampling=Sampling(**row["sampling"]) if "sampling" in row else None,
        max_gpus=row.get("max_gpus", 8),
    )

    def sized(gb: float, **source: Any) -> Weights:
        return replace(base, size_bytes=round(gb * 1e9), **source)

    original = Original(**row["original"]) if "original" in row else None
    projector = Projector(_PROJECTOR_BYTES) if row.get("sees") else None
    gguf = {
        quant: sized(gb, repo=row["gguf"]["repo"], original=original, projector=projector)
        for quant, gb in row["gguf"]["gb"].items()
    }
    tags = {
        quant: sized(gb, form="tag", tag=_tag(row["ollama"]["tag"], quant))
        for quant, gb in row.get("ollama", {}).get("gb", {}).items()
    }
    whole = {
        quant: sized(
            form="safetensors",
            number_format=NUMBER_FORMATS.get(quant),
            sees=row.get("sees", False),
            **entry,
        )
        for quant, entry in row.get("vllm", {}).items()
    }
    found = {
        "llama.cpp": gguf,
        "vllm": whole,
        "ollama": tags or (gguf if row.get("ollama_loads_gguf", True) else {}),
    }
    return {engine: quants for engine, quants in found.items() if quants}


@cache
def models() -> Mapping[str, Model]:
    rows = tomllib.loads(data("models.toml"))
    return {
        name: Model(
            name,
            row["title"],
            _engines(row),
            also_called=tuple(row["also_called"]),
            pinned_host=row.get("host"),
        )
        for name, row in rows.items()
    }


def _plain(name: str) -> str:
    return re.sub(r":latest$|[^a-z0-9./]", "", name.strip().lower())


@cache
def _by_spelling() -> dict[str, tuple[Model, str | None]]:
    found: dict[str, tuple[Model, str | None]] = {}
    for model in models().values():
        for quant, weights in (pair for some in model.engines.values() for pair in some.items()):
            if weights.tag:
                found[_plain(weights.tag)] = model, quant
                found.setdefault(_plain(re.sub(r"-[^:-]*$", "", weights.tag)), (model, None))
        for name in (model.name, model.title, *model.also_called):
            found[_plain(name)] = found[_plain(name.rpartition("/")[2])] = model, None
    return found


def spelt(name: str) -> tuple[Model, str | None] | None:
    """Find the entry that its maker or Ollama calls so, and any quantisation in the name."""
    return _by_spelling().get(_plain(name))
