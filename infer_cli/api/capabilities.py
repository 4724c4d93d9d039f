"""Check that an engine can do what a batch needs, before anything bills."""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from infer_cli.catalog.models import Weights, models
from infer_cli.engines import ENGINES, Engine, engine_named, titles
from infer_cli.errors import BadInput
from infer_cli.hashing import NO_PENALTY
from infer_cli.http import ollama
from infer_cli.http.client import Client, Endpoint, NoReply
from infer_cli.planning.plan import Plan, Serving
from infer_cli.reporting import Reporter
from infer_cli.runtime.features import REASONING_BUDGET, TOOLS


class Needs(NamedTuple):
    embeddings: bool = False
    features: frozenset[str] = frozenset()
    """See runtime/features.py."""
    thinking: str | None = None
    images: bool = False
    labels: bool = False


def embedding_engines() -> list[Engine]:
    return [engine for engine in ENGINES.values() if engine.embeds]


def _check_thinking(wanted: str, serving: Serving, weights: Weights | None) -> None:
    """Engines ignore a switch that the model lacks, and the reasoning would still be paid for."""
    if weights is None or weights.thinking_switch or bool(weights.reasoning) == (wanted == "on"):
        return
    raise BadInput(
        f"{serving.model} has no switch for --thinking {wanted}: "
        f"it {'always' if weights.reasoning else 'never'} reasons.",
        "Use --reasoning-budget to shorten its reasoning."
        if weights.reasoning
        else "Leave it out.",
    )


def check_obeyed(needs: Needs, engine: Engine) -> None:
    if ignored := needs.features & engine.ignores:
        asked = "--reasoning-budget" if REASONING_BUDGET in ignored else f"the field {min(ignored)}"
        others = [other for other in ENGINES.values() if not other.ignores & ignored]
        raise BadInput(
            f"{engine.title} would ignore {asked}.",
            f"Leave it out, or run the model on {titles(others)}.",
        )


def note_confidence(needs: Needs, engine: Engine | None, reporter: Reporter) -> None:
    """`engine` is None for a server that we do not know."""
    if needs.labels and not (engine and engine.gives_every_confidence):
        others = [other for other in ENGINES.values() if other.gives_every_confidence]
        reporter.note(
            f"`confidence` will be empty where {engine.title if engine else 'this server'} lists "
            f"too few tokens' probabilities. For one in every row, run on {titles(others)}."
        )


def check_plan(needs: Needs, plan: Plan) -> None:
    check(needs, plan.serving, plan.engine_args, plan.weights)


def check(
    needs: Needs, serving: Serving, arguments: Sequence[str] | None, weights: Weights | None = None
) -> None:
    """`arguments` are the engine's, or None while a starting host has not reported them."""
    if weights is None and (entry := models().get(serving.model)):
        weights = entry.engines.get(serving.engine, {}).get(serving.quant)
    has_tower = any("mmproj" in word for word in arguments or ())
    if needs.images and weights and not (weights.sees or has_tower):
        raise BadInput(
            f"The requests hold images, and {serving.model} reads only text on {serving.engine}.",
            "Start it with --vision, on llama.cpp."
            if weights.projector
            else "Choose a vision model, such as qwen3-vl-8b.",
        )
    if needs.thinking:
        _check_thinking(needs.thinking, serving, weights)
    engine = engine_named(serving.engine)
    if needs.embeddings and not engine.embeds:
        raise BadInput(
            f"Embeddings need {titles(embedding_engines())}, and this is {serving.engine}.",
            "Choose that with --engine, or give an embedding server as --endpoint.",
        )
    if needs.embeddings and arguments is not None and not engine.is_embedding(arguments):
        raise BadInput(
            "That deployment was not started for embeddings.",
            "Give --model in place of --name, and the batch starts one that is.",
        )
    if engine.penalises_by_default and not serving.weights_id.endswith(NO_PENALTY):
        raise BadInput(
            f"That deployment has {engine.title}'s repeat penalty on, which changes the numbers "
            "and names that a reply copies.",
            "Remove it with `infer-cli down`, and start it again.",
        )
    check_obeyed(needs, engine)
    if weights is None and arguments is None:
        return  # nothing is known of the model yet
    if REASONING_BUDGET in needs.features:
        engine.check_reasoning_budget(weights, arguments or ())
    if TOOLS in needs.features and not engine.calls_tools(weights, arguments or ()):
        raise BadInput(
            f"The requests have tools, and {serving.model} cannot call them on {engine.title}.",
            "Choose a model that can, such as qwen3-8b.",
        )


def _ollama_version(client: Client) -> str | None:
    with suppress(NoReply):
        if (reply := client.look_up("/api/version")).status == 200 and "version" in reply.body:
            return str(reply.body["version"])
    return None


def server_at(endpoint: Endpoint) -> tuple[Engine | None, bool]:
    """The engine that its list of models names, and whether that is Ollama without our adapter."""
    with closing(Client(endpoint)) as client, suppress(NoReply, LookupError, TypeError):
        listing = client.models().body
        owners = [model["owned_by"] for model in listing["data"]]
        is_plain = ollama.LIBRARY in owners
        is_plain = is_plain or bool(ollama.is_listing(listing) and _ollama_version(client))
        owner = ollama.LIBRARY if is_plain else owners[0]
        return next((each for each in ENGINES.values() if owner in each.owners), None), is_plain
    return None, False


def check_plain_ollama(endpoint: Endpoint) -> None:
    """Refuse an Ollama that would cut long prompts and still answer."""
    with closing(Client(endpoint)) as client:
        version = _ollama_version(client)
    if version is None:
        raise BadInput(
            f"{endpoint.address} is Ollama, and its own routes under /api do not answer. "
            "Its OpenAI routes cut long prompts silently, and change values that a reply copies.",
            "Give Ollama's own address, or let its proxy pass /api as well as /v1.",
        )
    # A build from source calls itself 0.0.0.
    if (0, 0, 0) < tuple(map(int, re.findall(r"\d+", version)[:3])) < ollama.OLDEST:
        raise BadInput(
            f"Ollama {version} cuts long prompts silently.",
            f"Upgrade it to {'.'.join(map(str, ollama.OLDEST))} or later.",
        )
