"""The models that can be asked for by name."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from infer_cli.catalog import data


@dataclass(frozen=True)
class ModelShape:
    layers: int
    kv_heads: int
    head_size: int
    max_context: int
    latent: bool = False
    """With latent attention (MLA) the cache holds one vector for a token, and no values."""

    def cache_gib(self, tokens: int, key_bytes: float = 2, value_bytes: float = 2) -> float:
        each = key_bytes + (0 if self.latent else value_bytes)
        return self.layers * self.kv_heads * self.head_size * each * tokens / 2**30


@dataclass(frozen=True)
class Original:
    """The publisher's unquantised weights."""

    repo: str
    revision: str


@dataclass(frozen=True)
class Weights:
    """One model at one quantisation, and where it comes from."""

    form: Literal["gguf", "safetensors", "tag"]
    size_bytes: int
    shape: ModelShape
    parameters: float
    active_share: float = 1
    """Of the weights that one token uses."""
    repo: str | None = None
    revision: str = "main"
    gated: bool = False
    original: Original | None = None
    tag: str | None = None
    """In Ollama's registry."""
    path: str | None = None
    s3: str | None = None
    reasoning: str | None = None
    """The name of vLLM's parser for it."""
    max_gpus: int = 8
    file: str | None = None
    """Its first part's path in the repository, where the quantisation is not enough to find it."""
    identity: str | None = None
    """Changes with the files. A catalog model's name is enough."""
    embeds: bool = False
    """It makes vectors, and no text."""
    chats: bool = True
    """False if vLLM would find no chat template."""


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    instance_type: str
    engines: Mapping[str, Mapping[str, Weights]]
    """By engine, then by quantisation with the default first."""
    unusable: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """Why an engine cannot have a quantisation that exists."""


def _tag_suffix(quant: str) -> str:
    return quant.lower() if quant == "FP16" else quant.replace("Q", "q")


def _engines(row: dict[str, Any]) -> dict[str, dict[str, Weights]]:
    base = Weights(
        "gguf",
        0,
        ModelShape(**row["shape"]),
        parameters=row["billions"] * 1e9,
        active_share=row.get("active_billions", row["billions"]) / row["billions"],
        reasoning=row.get("reasoning"),
        max_gpus=row.get("max_gpus", 8),
    )

    def sized(gb: float, **source: Any) -> Weights:
        return replace(base, size_bytes=round(gb * 1e9), **source)

    original = Original(**row["original"]) if "original" in row else None
    gguf = {
        quant: sized(gb, repo=row["gguf"]["repo"], original=original)
        for quant, gb in row["gguf"]["gb"].items()
    }
    tags = {
        quant: sized(gb, form="tag", tag=row["ollama"]["tag"] + _tag_suffix(quant))
        for quant, gb in row.get("ollama", {}).get("gb", {}).items()
    }
    whole = {q: sized(form="safetensors", **entry) for q, entry in row.get("vllm", {}).items()}
    found = {"llama.cpp": gguf, "vllm": whole, "ollama": tags or gguf}
    return {engine: quants for engine, quants in found.items() if quants}


@cache
def models() -> Mapping[str, Model]:
    rows = tomllib.loads(data("models.toml"))
    return {
        name: Model(name, row["title"], row["instance_type"], _engines(row))
        for name, row in rows.items()
    }
