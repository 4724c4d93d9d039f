"""Take the instruction out of a prompt, so that a vector shows what differs between rows."""

import os
from collections.abc import Sequence

import jinja2

from infer_cli.batch.protocol.request import Request

_SHORTEST = 12
"""Shorter words of a template, such as "Subject:", do no harm and may tell fields apart."""
_FEWEST_PROMPTS = 20


def prompt_of(request: Request) -> str:
    """Join a request's texts. It is empty for one with an image, which has no such vector."""
    texts = []
    for message in request.body["messages"]:
        content = message.get("content") or ""
        for part in content if isinstance(content, list) else [{"text": content}]:
            if not (isinstance(part, dict) and isinstance(part.get("text"), str)):
                return ""
            texts.append(part["text"])
    return "\n".join(texts)


def _without(prompt: str, pieces: Sequence[str]) -> str:
    for piece in pieces:
        prompt = prompt.replace(piece, "\n", 1)
    return prompt


class OwnText:
    """Removes the system message, the template's words, and what else a sample of rows all have."""

    def __init__(self, template: str | None, system: str | None, sample: Sequence[str]) -> None:
        words = (
            text for _, kind, text in jinja2.Environment().lex(template or "") if kind == "data"
        )
        known = [system or "", *(text.strip() for text in words)]
        self._pieces = [piece for piece in known if len(piece) >= _SHORTEST]
        rest = [_without(prompt, self._pieces) for prompt in dict.fromkeys(sample) if prompt]
        if len(rest) >= _FEWEST_PROMPTS:
            lines = set(rest[0].splitlines()).intersection(*(text.splitlines() for text in rest))
            shared = sorted((x for x in lines if len(x) >= _SHORTEST), key=lambda x: (-len(x), x))
            rest = [_without(text, shared).strip() for text in rest]
            # Cut at a space, so that no row loses half of a word.
            head = os.path.commonprefix(rest).rpartition(" ")[0]  # noqa: RUF071 - these are no paths
            backwards = os.path.commonprefix([text[::-1] for text in rest])  # noqa: RUF071
            ends = head, backwards.rpartition(" ")[0][::-1]
            self._pieces += [*shared, *(end for end in ends if len(end) >= _SHORTEST)]

    def __call__(self, prompt: str) -> str:
        return " ".join(_without(prompt, self._pieces).split())
