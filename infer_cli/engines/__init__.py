"""The programs that serve a model. Each is one module, and no other code names one."""

from collections.abc import Mapping

from infer_cli.engines import llamacpp, ollama, vllm
from infer_cli.engines.base import Engine
from infer_cli.errors import InferError

__all__ = ["ENGINES", "Engine", "engine_named", "engines_on", "local_engines", "titles"]

ENGINES: Mapping[str, Engine] = {
    engine.name: engine for engine in (llamacpp.ENGINE, vllm.ENGINE, ollama.ENGINE)
}
"""A host's default is the first that runs on it."""


def engine_named(name: str) -> Engine:
    """Find the engine that a deployment's record names, which a newer release may have written."""
    if name not in ENGINES:
        raise InferError(f"This infer-cli does not know the engine {name}.", "Upgrade to use it.")
    return ENGINES[name]


def engines_on(host: str) -> dict[str, Engine]:
    """List the engines that run on a kind of host, with the default first."""
    return {name: engine for name, engine in ENGINES.items() if host in engine.presets}


def local_engines() -> dict[str, Engine]:
    return {name: engine for name, engine in ENGINES.items() if engine.runs_locally}


def titles(engines: "Mapping[str, Engine] | list[Engine]") -> str:
    """Name engines for a message, as in "llama.cpp or Ollama"."""
    listed = engines.values() if isinstance(engines, Mapping) else engines
    return " or ".join(engine.title for engine in listed)
