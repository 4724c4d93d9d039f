"""Make one try at a row, in the cheapest form that is safe with this server."""

import re
import time

from infer_cli.batch import labels, wire, wordpiece
from infer_cli.batch.next_tokens import NextTokens
from infer_cli.batch.outcome import tokens_of
from infer_cli.batch.request import Task, labels_of
from infer_cli.batch.silence import Silence
from infer_cli.batch.throttle import Throttle
from infer_cli.http.client import EMBEDDINGS, Client, Json, Reply
from infer_cli.http.transport import SILENCE_SECONDS
from infer_cli.runtime.features import REASONING_BUDGET

_READ_PER_WRITTEN = 10  # an engine reads about so many tokens in the time that it writes one
# What a server may refuse, and the words by which its refusal is known. The first match counts.
_REFUSALS = {
    "stream_options": r"stream_options|include_usage",
    "max_tokens": r"(?s)(?=.*\bmax_tokens).*(unsupported|not supported|unknown|unrecogni)",
    "max_completion_tokens": r"(?s)(?=.*max_completion_tokens).*(unsupported|unknown|permitted)",
    "stream": r"\bstream",
    "logprobs": r"log_?probs",
    REASONING_BUDGET: REASONING_BUDGET,
}
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


def _without(body: Json, refused: set[str]) -> Json:
    body = {_OTHER_NAME.get(key, key) if key in refused else key: body[key] for key in body}
    if REASONING_BUDGET in refused:
        body.pop(REASONING_BUDGET, None)
    if "logprobs" in refused:
        body = {key: value for key, value in body.items() if "logprobs" not in key}
    return body | {"stream_options": None} if "stream_options" in refused else body


class Sender:
    """`silent_seconds` is how long the way to the server lets a connection be idle. `label_field`
    is the field of a request that holds its engine to labels."""

    def __init__(
        self,
        client: Client,
        silent_seconds: float = SILENCE_SECONDS,
        throttle: Throttle | None = None,
        label_field: str | None = None,
    ) -> None:
        self.client, self._silence, self._throttle = client, Silence(silent_seconds), throttle
        self._label_field, self._refused, self._second_form = label_field, set[str](), False
        self._drops_accents: bool | None = None

    def _complete(self, task: Task, stream: bool) -> Reply:
        request, field, second_form = task.request, self._label_field, self._second_form
        body = wire.body_of(request, field, second_form)
        if (request.route, field) == (EMBEDDINGS, labels.LLAMACPP):
            return self._embed(task, body)
        reply = self._post(task, body, stream)
        if not second_form and wire.needs_second_form(request, field, reply):
            reply = self._post(task, wire.body_of(request, field, second_form=True), stream)
            self._second_form |= reply.status == 200
        return reply

    def _embed(self, task: Task, body: Json) -> Reply:
        """llama.cpp is asked once what kind of tokenizer it has, when a text depends on that."""
        if (prepared := wordpiece.prepared(body)) != body and self._drops_accents is None:
            if (reply := self._post(task, body | wordpiece.PROBE, False)).status != 200:
                return reply
            self._drops_accents = wordpiece.drops_accents(reply)
        return self._post(task, prepared if self._drops_accents else body, False)

    def _post(self, task: Task, body: Json, stream: bool) -> Reply:
        """A field that the server refuses is changed, and stays so once that has helped."""
        refused = set(self._refused)
        # These may be left out only if we added them, and not the user.
        optional = {*_OTHER_NAME, *({"logprobs", REASONING_BUDGET} - task.request.body.keys())}
        while True:
            streams, sent = stream and "stream" not in refused, _without(body, refused)
            reply = self.client.complete(task.request.route, sent, stream=streams, lane=task.lane)
            if reply.status == 200:
                self._refused |= refused - {"stream"}
            if reply.status not in (400, 422, 500):
                return reply
            changeable = (optional & sent.keys()) | {*("stream", "stream_options") * streams}
            said = reply.complaint.lower()
            named = (name for name, words in _REFUSALS.items() if re.search(words, said))
            if not (name := next((n for n in named if n in changeable - refused), None)):
                return reply
            refused.add(name)

    def send(self, task: Task, again: bool) -> Reply:
        """A later try is streamed, in case silence is what ended the first."""
        throttle, wanted = self._throttle, labels_of(task.request.body)
        began, began_in = time.monotonic(), throttle.round if throttle else 0
        # llama.cpp's streams leave out probabilities, so its labels come whole. Only a later try
        # at one that reasons is streamed.
        whole = bool(wanted) and self._label_field == labels.LLAMACPP
        whole = whole and not (again and wire.asks_for_reasoning(task.request.body))
        with self._silence.request() as streams:
            reply = self._complete(task, (streams or again) and not whole)
        if throttle and reply.status == 429:
            throttle.refused(began_in)
        elif throttle and reply.status == 200:
            read, written = tokens_of(reply)
            work = 1 + written + read / _READ_PER_WRITTEN
            throttle.answered(began_in, time.monotonic() - began, work)
        if not (wanted and reply.status == 200):
            return reply
        likeliest = None
        if whole:
            body = wire.body_of(task.request, self._label_field, self._second_form)
            likeliest = NextTokens(self.client, body, task.lane)
        return labels.read(reply, wanted, self._label_field, likeliest)
