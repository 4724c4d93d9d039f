"""Send timed requests, each caller starting its next as its last one ends."""

import contextlib
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from infer_cli.bench import prompts
from infer_cli.bench.prompts import BenchRequest
from infer_cli.bench.statistics import Timing
from infer_cli.errors import InferError
from infer_cli.http.client import Client
from infer_cli.http.replies import CHAT, Json
from infer_cli.http.transport import NoReply

NO_REPLY = -1
PROBE_WORDS = (8, 48)
PROBE_TRIES = 3
_TEXT_FIELDS = ("content", "reasoning_content", "reasoning")
# The first holds llama.cpp and vLLM to a length. Some servers refuse fields that they do not know.
_LIMITS: tuple[Callable[[int], Json], ...] = (
    lambda tokens: {"max_tokens": tokens, "min_tokens": tokens, "ignore_eos": True},
    lambda tokens: {"max_tokens": tokens},
    lambda tokens: {"max_completion_tokens": tokens},
)


class LoadResult(NamedTuple):
    samples: list[Timing]
    seconds: float


class Load:
    """A load on a deployment's hosts, one client each. Creating it warms them up."""

    def __init__(self, clients: Sequence[Client]) -> None:
        self._clients, self._chance = clients, random.Random()
        self._limits, self._ruler = deque(_LIMITS), prompts.UNMEASURED
        short, long = ((words, self._probe(clients[0], words)) for words in PROBE_WORDS)
        self._ruler = prompts.ruler(short, long)
        for client in clients[1:]:
            self._probe(client, PROBE_WORDS[0])

    def _send(self, client: Client, request: BenchRequest) -> Timing:
        guess = self._ruler.fixed + self._ruler.per_word * (request.text.count(" ") - 3)
        arrivals: list[float] = []

        def note(chunk: Json) -> None:
            deltas = (choice.get("delta") or {} for choice in chunk.get("choices") or ())
            if any(delta.get(key) for delta in deltas for key in _TEXT_FIELDS):
                arrivals.append(time.perf_counter())

        limit = self._limits[0](request.output_tokens)
        body = {"messages": [{"role": "user", "content": request.text}], **limit}
        began = time.perf_counter()
        try:
            reply = client.complete(CHAT, body, note)
        except NoReply as error:
            return Timing(error_code=NO_REPLY, error=str(error))
        ended = time.perf_counter()
        if reply.status != 200 or not reply.body.get("choices"):
            return Timing(error_code=reply.status, error=reply.complaint)
        usage = reply.body.get("usage") or {}
        return Timing(
            first_token_seconds=(arrivals[0] if arrivals else ended) - began,
            seconds=ended - began,
            input_tokens=usage.get("prompt_tokens") or round(guess),
            output_tokens=usage.get("completion_tokens") or len(arrivals),
            cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            wanted_tokens=request.output_tokens,
            counted=bool(usage),
        )

    def _probe(self, client: Client, words: int) -> int:
        failures = 0
        while True:
            sample = self._send(client, BenchRequest(prompts.text(words, self._chance), 2))
            if sample.error_code is None:
                return sample.input_tokens
            if sample.error_code in (400, 422) and len(self._limits) > 1:
                self._limits.popleft()
            elif (failures := failures + 1) == PROBE_TRIES:
                raise InferError(
                    f"{client.endpoint.address} fails a small request: {sample.error}",
                    "Check the model's name, and that it chats.",
                )

    def run(
        self,
        shape: prompts.RequestShape,
        count: int,
        concurrency: int,
        *,
        ragged: bool = False,
        until: float = math.inf,
        advance: Callable[[int], None] = lambda done: None,
    ) -> LoadResult:
        """Send and time requests. At `until`, a monotonic time, return the samples so far."""
        waiting = deque(prompts.requests(shape, count, self._ruler, self._chance, ragged))
        samples: list[Timing] = []

        def call(client: Client) -> None:
            with contextlib.suppress(IndexError):
                while True:
                    samples.append(self._send(client, waiting.popleft()))

        # Daemons, since nothing can interrupt a thread that waits for a slow reply.
        callers = [
            threading.Thread(target=call, args=[self._clients[n % len(self._clients)]], daemon=True)
            for n in range(concurrency)
        ]
        began = time.perf_counter()
        try:
            for caller in callers:
                caller.start()
            for caller in callers:
                while caller.is_alive() and time.monotonic() < until:
                    caller.join(0.5)
                    advance(len(samples))
        finally:
            waiting.clear()
        return LoadResult(list(samples), time.perf_counter() - began)
