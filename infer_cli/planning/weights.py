"""Find out what `--model` and `--quant` refer to."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from infer_cli.catalog.models import Model, Weights, models
from infer_cli.config.options import Options
from infer_cli.engines import ENGINES
from infer_cli.errors import BadInput
from infer_cli.hashing import fingerprint
from infer_cli.planning.quants import same_quant
from infer_cli.reporting import suggestion

_ON_HUB = re.compile(
    r"(?:hf://|(?:https://)?(?:hf|huggingface)\.co/)?(?P<repo>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
    r"(?:/(?:blob|resolve|tree)/(?P<revision>[\w.-]+))?(?:/(?P<path>[\w./+-]+\.gguf))?"
    r"(?::(?P<quant>[\w-]+))?/?(?:\?download=true)?",
    re.ASCII,
)


class Choice(NamedTuple):
    name: str
    quant: str
    weights_id: str
    weights: Weights


def hub_url() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def registry_url() -> str:
    """Where weights of the form `tag` come from."""
    return (os.environ.get("INFER_CLI_OLLAMA_REGISTRY") or "https://registry.ollama.ai").rstrip("/")


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 - these never raise


def hub_place(model: str) -> re.Match[str] | None:
    """ORG/REPO, also as the hub's own address for it or for one of its files."""
    found = None if _exists(model) else _ON_HUB.fullmatch(model.strip())
    return None if not found or found["repo"].lower().endswith(".gguf") else found


def find_model(options: Options) -> Model:
    """Only a model on the hub needs the network."""
    model = options.model
    if entry := models().get(model.strip().lower()):
        return entry
    if model.startswith("s3://"):
        raise BadInput("--model cannot be in S3.", "Name the model, and add --weights s3://…")
    if place := hub_place(model):
        from infer_cli.planning import on_hub

        for entry in models().values() if options.local else ():
            original = next(iter(next(iter(entry.engines.values())).values())).original
            if original and original.repo.lower() == place["repo"].lower():
                return entry
        revision = options.revision or place["revision"] or "main"
        return on_hub.model_at(
            hub_url(), place["repo"], place["path"] or "", revision, quant_asked(options)
        )
    if model.lower().endswith(".gguf") or _exists(model):
        from infer_cli.planning import on_disk

        return on_disk.model_at(Path(model).expanduser().absolute(), options.quant)
    titles = {entry.title.lower(): name for name, entry in models().items()}
    # Its tag in the registry, such as deepseek-r1:70b.
    tagged = (
        name
        for name, entry in models().items()
        for quants in entry.engines.values()
        for weights in quants.values()
        if weights.tag and f"{weights.tag}-".startswith(f"{model.lower()}-") and ":" in model
    )
    named = titles.get(model.lower()) or next(tagged, None)
    hint = suggestion(named or model.lower(), models())
    raise BadInput(
        f"{model!r} is neither a catalog model, ORG/REPO on the hub, nor a file or folder.{hint}",
        "`infer-cli models` lists the catalog.",
    )


def quant_asked(options: Options) -> str | None:
    place = hub_place(options.model)
    return options.quant or (place["quant"] if place else None)


def answers_id(options: Options, engine: str, choice: Choice) -> str:
    """Differs whenever the answers could."""
    unusual = [engine, options.engine_arg, options.weights, options.revision]
    usual = ENGINES[engine].is_reference and not any(unusual[1:])
    suffix = "" if usual else f":{fingerprint(unusual)}"
    return choice.weights_id + suffix


def choose(model: Model, engine: str, quant: str | None) -> Choice:
    quants = model.engines.get(engine, {})
    chosen = next((name for name in quants if quant is None or same_quant(name, quant)), None)
    if chosen is not None:
        weights = quants[chosen]
        name = ENGINES[engine].alias(model.name)
        return Choice(name, chosen, f"{model.name}:{weights.identity or chosen}", weights)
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
    hint = f" Or use --engine {others[0]}." if others else ""
    raise BadInput(
        f"{model.name} has no {quant!r} quantisation for {engine}."
        f"{'' if others else suggestion(quant.upper(), quants)}",
        f"Choose from {', '.join(quants)}.{hint}",
    )
