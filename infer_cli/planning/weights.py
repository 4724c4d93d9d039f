"""What the planner is given, and how it chooses among a model's weights."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from infer_cli.catalog.models import Model, Weights
from infer_cli.config.options import OPTIONS, Options
from infer_cli.engines import ENGINES
from infer_cli.errors import BadInput, flag
from infer_cli.hashing import NO_PENALTY, fingerprint
from infer_cli.reporting import suggestion


def same_quant(one: str, other: str) -> bool:
    return one.upper().replace("FP", "F") == other.upper().replace("FP", "F")


def bits_of(quant: str) -> int:
    """Say about how many bits a weight has. AWQ and GPTQ usually have four."""
    return int(found[0]) if (found := re.search(r"\d+", quant)) else 4


class Machine(NamedTuple):
    """What this machine can give a model."""

    memory_gib: float
    disk_gb: float
    cached: Collection[str]
    """The folders of weights that it has, whole or in part."""


@dataclass(frozen=True, kw_only=True)
class PlanInput(Options):
    """Options, with all else that a plan depends on. `model_files.lookup` makes it."""

    found: Model
    """What `model` names, with `weights` and `lora` applied."""
    quant_in_name: str | None = None
    machine: Machine | None = None
    """For a local plan."""
    job_output: str | None = None
    """The place in S3 to which a job's hosts write its output."""
    job_disk_gib: int = 0
    """The room that a host needs in order to write it."""
    ttl_is_default: bool = False
    """Whether nobody chose `ttl`. Only then may a batch that is making progress outlast it."""
    least_context: int = 0
    """What a batch's rows need, if most of them are longer than the default context."""
    row_tokens: tuple[int, int] | None = None
    """A batch's usual and longest request with its reply, for which a shared cache is planned."""
    host_range: tuple[int, int | None] | None = None
    """If a deadline sizes the fleet: its least hosts, and the most if the user chose that."""

    @property
    def is_fleet(self) -> bool:
        return bool(self.host_range) or super().is_fleet

    @property
    def quant_asked(self) -> str | None:
        return self.quant or self.quant_in_name

    def stored(self) -> dict[str, Any]:
        """Return what a job keeps in order to be resumed."""
        return {name: getattr(self, name) for name in (*OPTIONS, *_JOB_DEFAULTS)}


# A job from before `ttl_is_default` was stored outlasts its lifetime, as it did then.
_JOB_DEFAULTS = {
    "least_context": 0,
    "job_output": None,
    "job_disk_gib": 0,
    "ttl_is_default": True,
    "row_tokens": None,
    "host_range": None,
}


def from_stored(stored: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """Read a job's options, and its other fields of `PlanInput`. Unknown options are dropped."""
    options = Options(**{name: stored[name] for name in OPTIONS if name in stored})
    return options, {name: stored.get(name, usual) for name, usual in _JOB_DEFAULTS.items()}


def cache_folder(model: str, quant: str, weights: Weights) -> str:
    """Name the folder in which this machine keeps these weights."""
    name = f"{model.replace('/', '--')}-{quant}"
    return f"{name}-{weights.identity}" if weights.identity else name


class Choice(NamedTuple):
    name: str
    quant: str
    weights_id: str
    weights: Weights


def hub_url() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def registry_url() -> str:
    """Say where weights of the form `tag` come from."""
    return (os.environ.get("INFER_CLI_OLLAMA_REGISTRY") or "https://registry.ollama.ai").rstrip("/")


def answers_id(options: Options, engine: str, choice: Choice) -> str:
    """Make the id that journals file answers under. It differs whenever the answers could."""
    unusual = [engine, options.engine_arg, options.weights, options.revision]
    usual = ENGINES[engine].is_reference and not any(unusual[1:])
    suffix = "" if usual else f":{fingerprint(unusual)}"
    # Journals hold answers that a repeat penalty has changed, under the id without this mark.
    changed = ENGINES[engine].penalises_by_default or choice.weights.asks_for_penalty
    # They also hold vectors from llama.cpp's own WordPiece, which is wrong for many scripts.
    if (choice.weights.form, choice.weights.architecture) == ("gguf", "bert"):
        suffix += ":wordpiece"
    return choice.weights_id + suffix + (NO_PENALTY if changed else "")


def choose(model: Model, engine: str, quant: str | None) -> Choice:
    quants = model.engines.get(engine, {})
    chosen = next((name for name in quants if quant is None or same_quant(name, quant)), None)
    if chosen is not None:
        weights = quants[chosen]
        name = ENGINES[engine].alias(model.name)
        adapted = f"+{weights.adapter.identity}" if weights.adapter else ""
        return Choice(name, chosen, f"{model.name}:{weights.identity or chosen}{adapted}", weights)
    for (refuser, name), reason in model.unusable.items():
        if refuser == engine and (quant is None or same_quant(name, quant)):
            raise BadInput(reason)
    if not quants or quant is None:
        raise BadInput(
            f"{model.name} has no weights for {engine}.",
            f"It runs on {', '.join(model.engines)}. {ENGINES[engine].title} needs "
            f"{ENGINES[engine].form} files.",
        )
    others = [e for e, held in model.engines.items() if any(same_quant(q, quant) for q in held)]
    hint = f" Or use {flag('engine', others[0])}." if others else ""
    known = [name for held in model.engines.values() for name in held]
    raise BadInput(
        f"{model.name} has no {quant!r} quantisation for {engine}."
        f"{'' if others else suggestion(quant.upper(), known)}",
        f"Choose from {', '.join(quants)}.{hint}",
    )
