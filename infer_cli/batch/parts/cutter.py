"""Decide whether a row fits the model's window, and if not, which of its texts to split."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from math import inf
from typing import NamedTuple

from infer_cli.batch.parts import chunks, combine
from infer_cli.batch.parts.document import ESTIMATE, cautious_count, marked, prompt_of
from infer_cli.batch.parts.split import Count, split
from infer_cli.batch.protocol import payload
from infer_cli.batch.protocol.request import Printed, Request, Row, token_limit, with_meta
from infer_cli.batch.spec import BatchSpec
from infer_cli.errors import BadInput, flag
from infer_cli.http.replies import EMBEDDINGS
from infer_cli.reporting import Reporter

_SMALLEST_PART = 16
_AROUND_A_TEXT = 2
"""The tokens that an embedding model adds, such as [CLS] and [SEP]."""
_FOR_A_PROMPT, _LONGEST_REPLY = 1024, 8192


class Window(NamedTuple):
    """What is known of the model that is to read the rows."""

    counter: Count | None = None
    tokens: int | None = None
    """Its context."""
    most: int | None = None
    """The context that it could be started with, if that is more."""


def size_of(chunk: str | int | None) -> int | None:
    """Parse --chunk. `auto` is None."""
    if chunk in ("auto", None):
        return None
    if not (re.fullmatch("[0-9]{1,9}", str(chunk)) and int(chunk or 0) >= 2 * _SMALLEST_PART):
        raise BadInput(
            f"{flag('chunk')} cannot be {str(chunk)[:40]!r}.",
            f"Give auto, or a number of tokens from {2 * _SMALLEST_PART}, such as 500.",
        )
    return int(chunk or 0)


def _context(window: Window, size: int | None, spec: BatchSpec) -> int | None:
    """Choose the context that parts must fit, or refuse what cannot be met."""
    if window.tokens is None:
        if size is None:
            raise BadInput(
                f"{flag('chunk', 'auto')} needs the model's window, which is not known here.",
                f"Give the most tokens in a part, as in {flag('chunk', 2000)}.",
            )
        return None
    most = window.most or window.tokens
    if size is None:
        return window.tokens
    if size > most:
        raise BadInput(
            f"{flag('chunk', size)} is more than the model's window of {most:,} tokens.",
            f"Give a smaller number, or {flag('chunk', 'auto')}.",
        )
    needed = size + _FOR_A_PROMPT + (spec.max_tokens or size // 3) if spec.embed is None else size
    return min(max(window.tokens, needed), most)


class Cutter:
    def __init__(self, spec: BatchSpec, window: Window, reporter: Reporter) -> None:
        self.window, self._size = window, size_of(spec.chunk)
        self._embeds, self._has_pages = spec.embed is not None, False
        self.context = _context(window, self._size, spec)
        self._count = window.counter or cautious_count
        self._count_shared = lru_cache(16)(self._count)
        self.longest = self.parts = 0
        """The context that its rows need with their replies, and how many parts they have."""
        self._lengths, self._split = Counter[int](), set[int]()
        if not window.counter:
            reporter.note(
                f"The model's tokenizer is not known, so parts are sized with caution: {ESTIMATE}."
            )

    @property
    def summary(self) -> dict[str, object]:
        """What the manifest says of the splitting."""
        tokens = "counted" if self.window.counter else "estimated"
        return {"parts": self.parts, "window": self.context, "tokens": tokens}

    def chunking(self, header: list[str]) -> chunks.Chunking | None:
        """Lay out an output of chunks, once every row is cut. A batch with a prompt has none."""
        main = [at for at, _ in self._lengths.most_common(1)]
        long = [*main, *sorted(self._split.difference(main))]
        names = [header[at] for at in long]
        return chunks.Chunking(long, names, self._has_pages) if self._embeds else None

    def _beside_prompt(self, request: Request) -> int:
        """Count what a request needs beside the template's text, its reply included."""
        if request.route == EMBEDDINGS:
            return _AROUND_A_TEXT
        context, system = self.context or 0, request.body["messages"][:-1]
        told = "\n\n".join([*(str(m["content"]) for m in system), payload.instruction(request)])
        chat_template = min(max(context // 16, 48), 128)
        reply = token_limit(request.body) or min(context // 4, _LONGEST_REPLY)
        return self._count_shared(told) + chat_template + reply

    def _rooms(self, request: Request, around: list[str]) -> Iterator[int]:
        """Yield the tokens left for the long text: whole, as a part, and as parts' answers."""
        copies, fixed = (
            len(around) - 1,
            self._count_shared("".join(around)) + self._beside_prompt(request),
        )
        # Where a text meets the words around it, they may be cut into other tokens.
        fixed += sum(map(bool, around))
        if request.route == EMBEDDINGS:
            # llama.cpp wants a token to spare.
            most = min(filter(None, [self._size, self.context and self.context - 1]))
            yield from [(most - fixed) // copies] * 3
            return
        # A part's schema has "or null" for each field.
        nulls = 12 * payload.instruction(request).count('"type"')
        notes = (
            0,
            self._count_shared(combine.PART_FIELDS) + nulls,
            self._count_shared(combine.SETTLE),
        )
        for note, size in zip(notes, (self._size, self._size, None), strict=True):
            left = (self.context - fixed - note) // copies if self.context else self._size or 0
            yield left if size is None else min(left, size)

    def cut(self, row: Row) -> Row:
        """Return the row, with its request marked if it must be split."""
        request, text, self.parts = row.request, "", self.parts + 1
        if row.printed and row.printed.texts:
            self._lengths.update(row.printed.lengths)
            self._has_pages |= bool(row.printed.pages)
            request, text = self._cut(request, row.printed)
        row = row._replace(request=request)
        return chunks.with_pages(row, text) if self._embeds else row

    def _cut(self, request: Request, printed: Printed) -> tuple[Request, str]:
        """Return the request, and the text that its spans are in."""
        prompt = prompt_of(request)
        # Nothing need be counted in a row that would fit at two tokens for each byte.
        most, beside = 2 * len(prompt.encode(errors="replace")), self._beside_prompt(request)
        if most + _AROUND_A_TEXT < (self._size or inf) and most + beside < (self.context or inf):
            self.longest = max(self.longest, most + beside)
            return request, ""
        for text in filter(prompt.__contains__, printed.texts):
            around = prompt.split(text)
            whole, part, combined = self._rooms(request, around)
            if len(text) <= 32 * whole and (tokens := self._count(text)) <= whole:
                rest = self._count_shared("".join(around)) + beside
                self.longest = max(self.longest, rest + tokens * (len(around) - 1))
                return request, ""
            # Parts that are far smaller than what goes with each would multiply the cost.
            if part >= max(_SMALLEST_PART, (self._size or self.context or 0) // 8):
                spans = split(text, part, self._count)
                self.longest, self.parts = self.context or 0, self.parts + len(spans) - 1
                self._split.update(sorted(printed.lengths, key=printed.lengths.__getitem__)[-1:])
                return (
                    marked(request, around, spans, part, combined) if spans[1:] else request
                ), text
        if not self._embeds and self._count(prompt) < (self.context or 0):
            self.longest = self.context or 0
            return request, ""  # it may still leave its reply enough
        why = (
            "the rest of its prompt and the reply leave no room for a part of its longest field; "
            "shorten them, or print long fields as one, as in {{ a ~ b }}"
        )
        return request._replace(body=with_meta(request.body, unreadable=why)), ""
