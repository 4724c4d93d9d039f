"""Estimate tokens without a tokenizer, and correct the estimate from rows that were answered."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from infer_cli.batch.protocol import payload
from infer_cli.batch.protocol.request import Request, meta_of, texts_in
from infer_cli.http.replies import CHAT, EMBEDDINGS

BYTES_A_TOKEN = 4
TOKENS_A_MESSAGE = 5
PIXELS_A_TOKEN = 32 * 32  # as in Qwen3-VL; a trial corrects it for other models
TOKENS_AN_IMAGE = 1000  # in a ready-made request, whose images are not opened


class Workload(NamedTuple):
    rows: int
    """The rows still to be sent."""
    input_tokens: int
    """The mean for those rows."""
    output_tokens: int | None
    """The mean of the trial's replies, reasoning included."""
    trial_rows: int
    longest_input_tokens: int
    shared_tokens: int = 0
    """The mean of those at a prompt's start that an earlier prompt had too."""


class Sample(NamedTuple):
    estimated: int | None
    """None when the answer is to a request that this input no longer makes."""
    read: int
    written: int


def _tokens(value: object) -> float:
    if isinstance(value, str):
        return len(value.encode(errors="replace")) / BYTES_A_TOKEN
    if isinstance(value, dict):
        return _tokens(value.get("text"))
    return sum(map(_tokens, value)) if isinstance(value, list) else isinstance(value, int)


def count_images(request: Request) -> int:
    contents = (m.get("content") for m in request.body["messages"]) if request.route == CHAT else ()
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return sum(isinstance(part, dict) and "image" in str(part.get("type")) for part in parts)


def estimate(request: Request) -> tuple[int, int]:
    """Estimate a request's tokens: in all, and in the longest piece that must fit the context."""
    if request.route == CHAT:
        size = sum(_tokens(m.get("content")) + TOKENS_A_MESSAGE for m in request.body["messages"])
        size += _tokens(str(request.body.get("tools", "")) + payload.instruction(request))
        pixels = meta_of(request.body).get("pixels", 0)
        size += pixels / PIXELS_A_TOKEN or count_images(request) * TOKENS_AN_IMAGE
        return round(size), round(size)
    given = request.body["input" if request.route == EMBEDDINGS else "prompt"]
    sizes = [_tokens(text) for text in texts_in(given)]
    return round(sum(sizes)), round(max(sizes))


def opening(request: Request) -> str:
    """Return a prompt's text in the order in which an engine reads it, up to its first image."""
    if request.route != CHAT:
        prompt = request.body.get("prompt")
        return prompt if isinstance(prompt, str) else ""
    messages = request.body["messages"]
    if told := payload.instruction(request):
        messages = payload.told(messages, told)
    pieces = [str(request.body.get("tools", ""))]
    for content in (message.get("content") for message in messages):
        for part in content if isinstance(content, list) else [{"text": content or ""}]:
            if not (isinstance(part, dict) and isinstance(part.get("text"), str)):
                return "".join(pieces)
            pieces.append(part["text"])
    return "".join(pieces)


class Correction(NamedTuple):
    """A fit of real tokens to the estimate: `factor` times it, plus the template's `added`."""

    factor: float = 1
    added: float = 0

    def of(self, estimated: float) -> int:
        return max(1, round(estimated * self.factor + self.added))

    def estimate_for(self, tokens: int) -> float:
        return (tokens - self.added) / self.factor


def correction(samples: Sequence[Sample]) -> Correction:
    pairs = [(s.estimated, s.read) for s in samples if s.estimated is not None and s.read]
    if not pairs:
        return Correction()
    guessed, real = zip(*pairs, strict=True)
    factor = 1.0
    # Rows of much the same length say nothing about longer ones.
    if max(guessed) - min(guessed) >= 20:
        factor = min(max(statistics.linear_regression(guessed, real).slope, 0.5), 4)
    return Correction(factor, statistics.fmean(real) - factor * statistics.fmean(guessed))


def workload_of(
    rows: int, mean: float, longest: int, samples: Sequence[Sample], shared: float = 0
) -> Workload:
    fitted = correction(samples)
    written = round(statistics.fmean(s.written for s in samples)) if samples else None
    if not rows:
        return Workload(0, 0, written, len(samples), 0)
    read, share = fitted.of(mean), min(shared / max(mean, 1), 1)
    return Workload(rows, read, written, len(samples), fitted.of(longest), int(read * share))
