"""The workload that `bench` and `tune` are told of."""

from typing import Any

import click

from infer_cli.bench.prompts import RequestShape
from infer_cli.cli.flags import Command
from infer_cli.errors import BadInput

MOST_TOKENS = 1_000_000
USUAL = RequestShape(200, 100)
_FLAGS = {
    "--input-tokens": (1, f"In each prompt [{USUAL.input_tokens} beyond those shared]."),
    "--output-tokens": (1, f"In each reply, with reasoning [{USUAL.output_tokens}]."),
    "--shared-tokens": (0, "How much of each prompt is the same instruction [0]."),
}


def lengths(command: Command) -> Command:
    for name, (least, text) in reversed(_FLAGS.items()):
        command = click.option(name, type=click.IntRange(least, MOST_TOKENS), help=text)(command)
    return command


def shape_from(given: dict[str, Any]) -> RequestShape:
    shared = given["shared_tokens"] or 0
    read = given["input_tokens"] or USUAL.input_tokens + shared
    if shared >= read:
        raise click.UsageError("--shared-tokens is a part of --input-tokens, so it must be fewer.")
    return RequestShape(read, given["output_tokens"] or USUAL.output_tokens, shared)


def check_fits(name: str, tokens: float, context: int | None) -> None:
    if context and tokens > context:
        raise BadInput(
            f"A request of {tokens:,.0f} tokens does not fit {name}'s context of {context:,}.",
            "Ask for fewer tokens, or start it with a larger --context.",
        )
