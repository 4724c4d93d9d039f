"""Find out what `--model` and `--quant` refer to."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from infer_cli.catalog.models import Model, Weights, models, spelt
from infer_cli.config.options import Options
from infer_cli.engines import ENGINES
from infer_cli.errors import BadInput
from infer_cli.hashing import NO_PENALTY, fingerprint
from infer_cli.planning.quants import same_quant
from infer_cli.reporting import suggestion

_ON_HUB = re.compile(
    r"(?:hf://|(?:https://)?(?:hf|huggingface)\.co/)?(?P<repo>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
    r"(?:(?:@|/(?:blob|resolve|tree)/)(?P<revision>refs/(?:pr|convert)/[\w.-]+|\w[\w.%+-]*))?"
    r"(?:/(?P<path>[\w./+-]+\.gguf))?"
    r"(?::(?P<quant>[\w-]+))?/?(?:\?download=true)?",
    re.ASCII,
)
_stored: dict[str, Model] = {}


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


def _on_hub(options: Options, place: re.Match[str]) -> Model:
    from infer_cli.planning import on_hub

    named = spelt(place["repo"])
    if (
        named
        and options.local
        and named[0].any_weights.original
        and place["revision"] in (None, "main")
    ):
        return named[0]
    revision = options.revision or unquote(place["revision"] or "main")
    try:
        return on_hub.model_at(
            hub_url(), place["repo"], place["path"] or "", revision, quant_asked(options)
        )
    except BadInput as error:
        if named is None:
            raise
        cure = f"The catalog has this model as --model {named[0].name}."
        raise BadInput(error.message, f"{cure} {error.fix}".strip()) from None


def _named_model(options: Options) -> Model:
    model = options.model
    if entry := models().get(model.strip().lower()):
        return entry
    if model.startswith("s3://"):
        raise BadInput("--model cannot be in S3.", "Name the model, and add --weights s3://…")
    if place := hub_place(model):
        return _on_hub(options, place)
    if model.lower().endswith(".gguf") or _exists(model):
        from infer_cli.planning import on_disk

        return on_disk.model_at(Path(model).expanduser().absolute(), options.quant)
    if named := spelt(model):
        return named[0]
    hint = suggestion(model.lower(), models())
    raise BadInput(
        f"{model!r} is neither a catalog model, ORG/REPO on the hub, nor a file or folder.{hint}",
        "`infer-cli models` lists the catalog.",
    )


def describe_stored(url: str, model: Model) -> None:
    """Say what --weights really holds. Without an account, it is taken to be like its model."""
    _stored[url] = model


def _fine_tuned(model: Model, stored: Model) -> Model:
    """The model's name and sampling, with the stored files. Its own default stays first."""
    engines, usual = {}, model.any_weights
    for engine, quants in stored.engines.items():
        order = [*(quant for quant in model.engines.get(engine, ()) if quant in quants), *quants]
        engines[engine] = {
            quant: replace(quants[quant], sampling=usual.sampling, identity=usual.identity)
            for quant in order
        }
    on_cpus = any(weights.form == "gguf" for some in engines.values() for weights in some.values())
    host = model.pinned_host if on_cpus else None
    return replace(model, pinned_host=host, engines=engines, unusable=stored.unusable)


def find_model(options: Options) -> Model:
    """With --weights and --lora applied. Only what is on the hub needs the network."""
    model, stored = _named_model(options), _stored.get(options.weights or "")
    held = [quant for some in stored.engines.values() for quant in some] if stored else []
    if stored and any(same_quant(quant, options.quant or quant) for quant in held):
        model = _fine_tuned(model, stored)
    if options.lora is None:
        return model
    from infer_cli.planning import adapter_files, adapters

    files = adapter_files.load(options.lora, hub_url(), hub_place(options.lora))
    return adapters.with_adapter(model, files)


def quant_asked(options: Options) -> str | None:
    if place := hub_place(options.model):
        return options.quant or place["quant"]
    named = spelt(options.model) if ":" in options.model else None
    return options.quant or (named and named[1])


def answers_id(options: Options, engine: str, choice: Choice) -> str:
    """Differs whenever the answers could."""
    unusual = [engine, options.engine_arg, options.weights, options.revision]
    usual = ENGINES[engine].is_reference and not any(unusual[1:])
    suffix = "" if usual else f":{fingerprint(unusual)}"
    # Journals hold answers that a repeat penalty has changed, under the id without this mark.
    changed = ENGINES[engine].penalises_by_default or choice.weights.asks_for_penalty
    # They also hold vectors from llama.cpp's own WordPiece, which is wrong for many scripts.
    if (choice.weights.form, choice.weights.architecture) == ("gguf", "bert"):
        suffix += ":wordpiece"
    return choice.weights_id + suffix + NO_PENALTY * changed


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
    hint = f" Or use --engine {others[0]}." if others else ""
    raise BadInput(
        f"{model.name} has no {quant!r} quantisation for {engine}."
        f"{'' if others else suggestion(quant.upper(), quants)}",
        f"Choose from {', '.join(quants)}.{hint}",
    )
