"""Make one try at a row, and adapt to the server: streaming, its fields and its concurrency."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from infer_cli.batch.protocol import labels, payload, wordpiece
from infer_cli.batch.protocol.reply import tokens_of
from infer_cli.batch.protocol.request import Task, labels_of
from infer_cli.http.client import Client, Lane
from infer_cli.http.replies import COMPLETIONS, EMBEDDINGS, Json, Reply
from infer_cli.http.transport import SILENCE_SECONDS, NoReply
from infer_cli.runtime.features import REASONING_BUDGET, has_images

# A stream costs both ends work for every token. It is needed only if the reply could be silent for
# so long that something on the way drops the connection.
USUAL_SECONDS = 29
"""The silence that API Gateway allows by default. A load balancer allows 60 seconds."""
_SLOW_MARGIN, _FIRST_STREAMED = 3, 64
FIRST, MOST = 8, 256
WORTHWHILE_GAIN = 1.25
_FEWEST_TIMED = 16
# A build without our label-probs.inc needs this where a reply's own probabilities say too little.
# The token that it writes is not used, but one that ends inside a character would go unreported.
_ONE_TOKEN = {"grammar": 'root ::= "a"', "max_tokens": 1, "temperature": 0}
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


class Silence:
    """The choice of whether to stream. The first replies are, and all once any has been slow."""

    def __init__(self, allowed: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._slow_after, self._clock = allowed / _SLOW_MARGIN, clock
        self._began: dict[object, float] = {}  # oldest first
        self._any_finished = self._any_slow = False
        self._lock = threading.Lock()

    def _look(self) -> float:
        now = self._clock()
        self._any_slow |= now - next(iter(self._began.values()), now) > self._slow_after
        return now

    @contextmanager
    def request(self) -> Iterator[bool]:
        """Time one request, and yield whether to stream it."""
        with self._lock:
            self._began[ticket := object()] = self._look()
            streams = self._any_slow or not (
                self._any_finished or len(self._began) > _FIRST_STREAMED
            )
        try:
            yield streams
            self._any_finished = True
        finally:
            with self._lock:
                self._look()
                del self._began[ticket]


class Throttle:
    """A limit on requests in flight. It doubles while that raises the rate, and halves on a 429.

    The rate is the limit over the time that a request takes, so only requests that began under the
    present limit are timed. After a 429, the limit climbs back one at a time.
    """

    def __init__(self) -> None:
        self.limit, self.round = FIRST, 0
        self._ceiling, self._doubling, self._best_rate = MOST, True, 0.0
        self._timed, self._seconds, self._work = 0, 0.0, 0.0
        self._lock = threading.Lock()

    def _set(self, limit: int) -> None:
        self.limit, self.round = limit, self.round + 1
        self._timed, self._seconds, self._work = 0, 0.0, 0.0

    def refused(self, began_in: int) -> None:
        """Halve the limit, only once for a burst of refusals."""
        with self._lock:
            if began_in == self.round:
                self._doubling = False
                self._set(max(self.limit // 2, 1))

    def answered(self, began_in: int, seconds: float, work: float) -> None:
        """Time a request. `work` is in any unit that grows with the time that it should take."""
        with self._lock:
            if began_in != self.round:
                return
            self._timed += 1
            self._seconds += seconds
            self._work += work
            if self._timed >= max(2 * self.limit, _FEWEST_TIMED):
                self._set(self._next_limit())

    def _next_limit(self) -> int:
        if not self._doubling:
            return min(self.limit + 1, self._ceiling)
        rate = self.limit * self._work / max(self._seconds, 1e-9)
        if rate < self._best_rate * WORTHWHILE_GAIN:
            self._doubling, self._ceiling = False, self.limit // 2
        self._best_rate = rate
        self._doubling &= self.limit < MOST
        return min(2 * self.limit, self._ceiling)


class NextTokens:
    """A `Likeliest` that asks llama.cpp which tokens may come next in the reply to `body`."""

    def __init__(self, client: Client, body: Json, lane: Lane | None) -> None:
        self._client, self._body, self._lane = client, body, lane

    @cached_property
    def _prompt(self) -> str | None:
        model = {"model": name} if (name := self._client.endpoint.model) else {}
        reply = self._client.look_up("/apply-template", self._body | model)
        return reply.body.get("prompt") if reply.status == 200 else None

    def __call__(self, ids: list[int], count: int) -> list[Json]:
        if has_images(self._body) or self._prompt is None:
            return []
        body: Json = {name: self._body[name] for name in ("model", "lora") if name in self._body}
        body |= _ONE_TOKEN | {"prompt": [self._prompt, *ids] if ids else self._prompt}
        reply = self._client.complete(
            COMPLETIONS, body | {"n_probs": count}, stream=False, lane=self._lane
        )
        if reply.status == 429 or reply.status >= 500:
            raise NoReply(reply.complaint)
        if reply.status != 200:
            return []
        return list(reply.body["choices"][0]["logprobs"]["content"][0]["top_logprobs"])


def _without(body: Json, refused: set[str]) -> Json:
    body = {_OTHER_NAME.get(key, key) if key in refused else key: body[key] for key in body}
    if REASONING_BUDGET in refused:
        body.pop(REASONING_BUDGET, None)
    if "logprobs" in refused:
        body = {key: value for key, value in body.items() if "logprobs" not in key}
    return body | {"stream_options": None} if "stream_options" in refused else body


class Sender:
    """A client that sends rows in the cheapest form that is safe with its server.

    `silent_seconds` is how long a connection may be idle on the way to the server. `label_field` is
    the field of a request that constrains its engine to labels.
    """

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

    def _complete(self, task: Task, stream: bool) -> tuple[Json, Reply]:
        """Send a row, and return the last body that was sent with its reply."""
        request, field, second_form = task.request, self._label_field, self._second_form
        body = payload.body_of(request, field, second_form)
        if (request.route, field) == (EMBEDDINGS, labels.LLAMACPP):
            return body, self._embed(task, body)
        reply = self._post(task, body, stream)
        if not second_form and payload.needs_second_form(request, field, reply):
            body = payload.body_of(request, field, second_form=True)
            reply = self._post(task, body, stream)
            self._second_form |= reply.status == 200
        return body, reply

    def _embed(self, task: Task, body: Json) -> Reply:
        """Ask llama.cpp for vectors. Its tokenizer is probed once, when a text depends on it."""
        if (prepared := wordpiece.prepared(body)) != body and self._drops_accents is None:
            if (reply := self._post(task, body | wordpiece.PROBE, False)).status != 200:
                return reply
            self._drops_accents = wordpiece.drops_accents(reply)
        return self._post(task, prepared if self._drops_accents else body, False)

    def _post(self, task: Task, body: Json, stream: bool) -> Reply:
        """Send a body, changing any field that the server refuses. A change that helps is kept."""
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
            changeable = optional & sent.keys()
            if streams:
                changeable |= {"stream", "stream_options"}
            said = reply.complaint.lower()
            named = (name for name, words in _REFUSALS.items() if re.search(words, said))
            if not (name := next((n for n in named if n in changeable - refused), None)):
                return reply
            refused.add(name)

    def send(self, task: Task, again: bool) -> Reply:
        """Make one try. A later one is streamed, in case an idle timeout ended the first."""
        throttle, wanted = self._throttle, labels_of(task.request.body)
        began, began_in = time.monotonic(), throttle.round if throttle else 0
        # llama.cpp's streams leave out probabilities, so its labels come whole. Only a later try
        # at one that reasons is streamed.
        whole = bool(wanted) and self._label_field == labels.LLAMACPP
        whole = whole and not (again and payload.asks_for_reasoning(task.request.body))
        with self._silence.request() as streams:
            body, reply = self._complete(task, (streams or again) and not whole)
        if throttle and reply.status == 429:
            throttle.refused(began_in)
        elif throttle and reply.status == 200:
            read, written = tokens_of(reply)
            work = 1 + written + read / _READ_PER_WRITTEN
            throttle.answered(began_in, time.monotonic() - began, work)
        if not (wanted and reply.status == 200):
            return reply
        likeliest = NextTokens(self.client, body, task.lane) if whole else None
        return labels.read(reply, wanted, self._label_field, likeliest)
