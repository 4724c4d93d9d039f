"""A long row's request, which says how it is split, and the requests that are made from it.

Journals and jobs hold that request, so it is a stored format.
"""

import hashlib
import json
import re
from collections.abc import Generator, Iterable, Sequence
from typing import TypeVar

from infer_cli.batch.protocol.payload import told
from infer_cli.batch.protocol.request import META_FIELD, Request, meta_of, split_of, with_meta
from infer_cli.http.replies import EMBEDDINGS, Json, Reply

T = TypeVar("T")
Asking = Generator[list[Request], Iterable[Reply], T]
"""It yields a round's requests, and is sent their replies."""
Span = tuple[int, int]
ESTIMATE = (
    "a token for every three small letters of a plain English word, and one for each other byte "
    "but a space between words"
)
_WORD = re.compile(r" ?(?:\b|(?<=\b[A-Z]))[a-z]{1,20}\b| (?=[A-Z])")


def cautious_count(text: str) -> int:
    """Estimate tokens as ESTIMATE says. No common tokenizer has more than one for a byte."""
    saved = sum(len(word) - (len(word.lstrip()) + 2) // 3 for word in _WORD.findall(text))
    return len(text.encode(errors="replace")) - saved


def key_of(request: Request) -> str:
    """Return what a part's answer is filed under."""
    return hashlib.sha256(json.dumps(request).encode()).hexdigest()


def prompt_of(request: Request) -> str:
    """Return the text that the template gave."""
    body = request.body
    return str(body["input"] if request.route == EMBEDDINGS else body["messages"][-1]["content"])


def marked(
    request: Request, around: Sequence[str], spans: Sequence[Span], size: int, room: int
) -> Request:
    """Mark a request as split. Its long text lies between each two of `around`.

    A part has at most `size` tokens. `room` is the same for the answers that are combined.
    """
    how = {"around": [len(words) for words in around], "spans": spans, "size": size, "room": room}
    return request._replace(body=with_meta(request.body, split=how))


def count_parts(request: Request) -> int:
    return len(how["spans"]) if (how := split_of(request.body)) else 1


class Unanswered(Exception):
    """The replies make no answer that the schema allows."""


class Document:
    def __init__(self, request: Request) -> None:
        how, prompt = split_of(request.body) or {}, prompt_of(request)
        self.spans: list[Span] = [(start, end) for start, end in how["spans"]]
        self.size: int = how["size"]
        self.room: int = how["room"]
        self.route, length, at = request.route, self.spans[-1][1], 0
        self.text = prompt[how["around"][0] :][:length]
        self._around = []
        for size in how["around"]:
            self._around.append(prompt[at : at + size])
            at += size + length
        meta = {name: value for name, value in meta_of(request.body).items() if name != "split"}
        self.body: Json = request.body | {META_FIELD: meta}
        if not meta:
            del self.body[META_FIELD]

    def part(self, number: int) -> str:
        return self.text[slice(*self.spans[number])]

    def request(self, text: str, note: str = "", schema: Json | None = None) -> Request:
        """Make the row's request with another text in place of the long one.

        It says nothing of the row or of the part's place, so that it outlasts edits elsewhere.
        """
        body, prompt = dict(self.body), text.join(self._around)
        if self.route == EMBEDDINGS:
            return Request(None, self.route, body | {"input": prompt})
        messages = [*body["messages"][:-1], {"role": "user", "content": prompt}]
        body["messages"] = told(messages, note) if note else messages
        if schema is not None:
            described = body["response_format"].get("json_schema", {"name": "reply"})
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": described | {"schema": schema},
            }
        return Request(None, self.route, body)
