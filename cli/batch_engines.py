"""What each engine can do of what a batch needs. Asked before anything bills."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from infer_cli.catalog.models import models
from infer_cli.engines import llamacpp, ollama, vllm
from infer_cli.errors import BadInput
from infer_cli.http.client import Client, Endpoint, NoReply
from infer_cli.planning.plan import Plan, Serving

EMBEDDING_FLAGS = {"--embedding", "--embeddings"}
_OWNERS = {
    "llamacpp": llamacpp.NAME,
    "vllm": vllm.NAME,
    "ollama": ollama.NAME,
    "library": ollama.NAME,
}


class Needs(NamedTuple):
    embeddings: bool = False
    reasoning_budget: bool = False


def embedding_arguments(plan: Plan) -> tuple[str, ...]:
    """The plan's engine arguments, and whichever llama.cpp lacks in order to embed."""
    given = set(plan.engine_args)
    words = [] if given & EMBEDDING_FLAGS else ["--embeddings"]
    if "--pooling" not in given and not plan.weights.embeds:
        words += ["--pooling", "last"]
    elif not given & {"-b", "--batch-size", "-ub", "--ubatch-size"}:
        # Any other pooling takes a whole input in one pass.
        size = str(plan.serving.context)
        words += ["--batch-size", size, "--ubatch-size", size]
    return (*plan.engine_args, *words)


def check_budget(engine: str | None) -> None:
    if engine == ollama.NAME:
        raise BadInput(
            "Ollama takes no reasoning budget, and would ignore --reasoning-budget.",
            "Leave it out, or run the model on llama.cpp or vLLM.",
        )


def check(needs: Needs, serving: Serving, arguments: Sequence[str] | None) -> None:
    """`arguments` are the engine's, or None while a starting host has not reported them."""
    if needs.embeddings and serving.engine != llamacpp.NAME:
        raise BadInput(
            f"Embeddings need llama.cpp, and this is {serving.engine}.",
            "Use --model with --engine llama.cpp, or an embedding server's --endpoint.",
        )
    if needs.embeddings and arguments is not None and not EMBEDDING_FLAGS & set(arguments):
        raise BadInput(
            "That deployment was not started for embeddings.",
            "Give --model in place of --name, and the batch starts one that is.",
        )
    if not needs.reasoning_budget:
        return
    check_budget(serving.engine)
    if serving.engine == vllm.NAME and not any("--reasoning-" in word for word in arguments or ()):
        entry = models().get(serving.model)
        if not (entry and any(w.reasoning for w in entry.engines.get(vllm.NAME, {}).values())):
            raise BadInput(
                f"{serving.model} does not reason, so vLLM would refuse --reasoning-budget.",
                "Leave it out.",
            )


def engine_at(endpoint: Endpoint) -> str | None:
    """Each engine signs its list of models."""
    with closing(Client(endpoint)) as client, suppress(NoReply, LookupError, TypeError):
        return _OWNERS[client.models().body["data"][0]["owned_by"]]
    return None
