"""Check that an engine can do what a batch needs, before anything bills."""

from collections.abc import Sequence
from typing import NamedTuple

from infer_cli.catalog.models import Weights, models
from infer_cli.engines import ENGINES, Engine, engine_named, titles
from infer_cli.errors import BadInput, flag
from infer_cli.hashing import NO_PENALTY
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


def _check_thinking(wanted: str, serving: Serving, weights: Weights | None) -> None:
    """Refuse a switch that the model lacks. Engines ignore it, and reasoning is still paid for."""
    if weights is None or weights.thinking_switch or bool(weights.reasoning) == (wanted == "on"):
        return
    raise BadInput(
        f"{serving.model} has no switch for {flag('thinking', wanted)}: "
        f"it {'always' if weights.reasoning else 'never'} reasons.",
        f"Use {flag('reasoning_budget')} to shorten its reasoning."
        if weights.reasoning
        else "Leave it out.",
    )


def check_obeyed(needs: Needs, engine: Engine) -> None:
    if ignored := needs.features & engine.ignores:
        asked = (
            flag("reasoning_budget") if REASONING_BUDGET in ignored else f"the field {min(ignored)}"
        )
        others = [other for other in ENGINES.values() if not other.ignores & ignored]
        raise BadInput(
            f"{engine.title} would ignore {asked}.",
            f"Leave it out, or run the model on {titles(others)}.",
        )


def note_confidence(needs: Needs, engine: Engine | None, reporter: Reporter) -> None:
    """Say if some labels will have no confidence. `engine` is None for an unknown server."""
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
    """Refuse an engine that cannot do it. `arguments` are None until a host has reported them."""
    if weights is None and (entry := models().get(serving.model)):
        weights = entry.engines.get(serving.engine, {}).get(serving.quant)
    has_tower = any("mmproj" in word for word in arguments or ())
    if needs.images and weights and not (weights.sees or has_tower):
        raise BadInput(
            f"The requests hold images, and {serving.model} reads only text on {serving.engine}.",
            f"Start it with {flag('vision')}, on llama.cpp."
            if weights.projector
            else "Choose a vision model, such as qwen3-vl-8b.",
        )
    if needs.thinking:
        _check_thinking(needs.thinking, serving, weights)
    engine = engine_named(serving.engine)
    if needs.embeddings and not engine.embeds:
        able = [other for other in ENGINES.values() if other.embeds]
        raise BadInput(
            f"Embeddings need {titles(able)}, and this is {serving.engine}.",
            f"Choose that with {flag('engine')}, or give an embedding server as "
            f"{flag('endpoint')}.",
        )
    if needs.embeddings and arguments is not None and not engine.is_embedding(arguments):
        raise BadInput(
            "That deployment was not started for embeddings.",
            f"Give {flag('model')} in place of {flag('name')}, and the batch starts one that is.",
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
