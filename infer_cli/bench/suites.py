"""The published deployments' measurements, and ours beside theirs."""

from collections.abc import Sequence
from typing import NamedTuple

from infer_cli.bench.prompts import RequestShape
from infer_cli.bench.runs import BenchSubject, Run
from infer_cli.catalog.hosts import instance_types
from infer_cli.catalog.published import Published, published

_GPU_CASES = {
    "short_prompt_short_output": RequestShape(37, 3),
    "long_prompt_short_output": RequestShape(3446, 63),
    "short_prompt_medium_output": RequestShape(41, 400),
    "short_prompt_long_output": RequestShape(40, 635),
}
_SINGLE_STREAM = RequestShape(40, 128)  # the source gives no lengths
# Each published figure: its name, our field, and the case that measures it best.
_GPU_FIGURES = {
    "first_token_seconds": ("first token, s", "results_ttft_s_quantiles_p50", 0),
    "input_tokens_per_second": ("input tokens/s", "prompt_tokens_per_s", 1),
    "output_tokens_per_second": ("output tokens/s", "generation_tokens_per_s", 3),
}


class Comparison(NamedTuple):
    deployment: str
    figure: str
    measured: float | None
    published: float
    published_for: str
    differs: list[str]
    source: str


def _published(suite: str) -> list[Published]:
    return [
        p for p in published() if instance_types()[p.instance_type or str(p.like)].host == suite
    ]


def shapes(suite: str) -> list[tuple[str | None, RequestShape]]:
    """List a suite's request shapes, each with the title that its source gives it."""
    if suite == "graviton":
        return [(None, RequestShape(p.input_tokens, p.output_tokens)) for p in _published(suite)]
    return list(_GPU_CASES.items()) if suite == "gpu" else [(None, _SINGLE_STREAM)]


def _differences(served: BenchSubject, theirs: Published) -> list[str]:
    pairs = {
        "model": (served.model, theirs.model),
        "quantisation": (served.quant, theirs.quant),
        "engine": (served.engine, theirs.engine),
        "hardware": (served.instance_type, theirs.instance_type),
    }
    return [
        what if ours else f"perhaps {what}"
        for what, (ours, other) in pairs.items()
        if ours != other or not ours
    ]


def _measured(suite: str, theirs: Published, runs: Sequence[Run]) -> tuple[str, float | None]:
    def of(shape: RequestShape, field: str) -> float | None:
        values = (run.summary[field] for run in runs if run.case.shape == shape)
        return max(filter(None, values), default=None)

    if suite == "graviton":
        shape = RequestShape(theirs.input_tokens, theirs.output_tokens)
        name = f"requests a minute, {shape.input_tokens} in, {shape.output_tokens} out"
        return name, of(shape, "results_num_completed_requests_per_min")
    if suite == "epyc":
        return "output tokens/s, our best", of(_SINGLE_STREAM, "generation_tokens_per_s")
    name, field, case = _GPU_FIGURES[theirs.figure]
    return name, of([*_GPU_CASES.values()][case], field)


def compare(suite: str, runs: Sequence[Run]) -> list[Comparison]:
    """Set our figures beside the published ones. Both are for one request at a time."""
    figures = _published(suite)
    figures += dict.fromkeys(
        p._replace(figure="first_token_seconds", value=p.first_token_seconds)
        for p in list(figures)
        if p.first_token_seconds
    )
    found = []
    for served in dict.fromkeys(run.served for run in runs):
        alone = [run for run in runs if run.served == served and run.case.concurrency == 1]
        for theirs in figures:
            setup = f"{theirs.model} {theirs.quant}, {theirs.engine}"
            setup += f", {theirs.instance_type or theirs.hardware}"
            setup += f", {theirs.setting}" if theirs.setting else ""
            name, ours = _measured(suite, theirs, alone)
            differs = _differences(served, theirs)
            found.append(
                Comparison(served.name, name, ours, theirs.value, setup, differs, theirs.source)
            )
    return found
