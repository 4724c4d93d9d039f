"""Make one try at a row, in the cheapest form that is safe with this server."""

import time

from infer_cli.batch.outcome import tokens_of
from infer_cli.batch.request import Task
from infer_cli.batch.silence import Silence
from infer_cli.batch.throttle import Throttle
from infer_cli.http.client import Client, Reply
from infer_cli.http.transport import SILENCE_SECONDS

_READ_PER_WRITTEN = 10  # an engine reads about so many tokens in the time that it writes one


class Sender:
    """`silent_seconds` is how long the way to the server lets a connection be idle."""

    def __init__(
        self,
        client: Client,
        silent_seconds: float = SILENCE_SECONDS,
        throttle: Throttle | None = None,
    ) -> None:
        self.client, self._silence, self._throttle = client, Silence(silent_seconds), throttle

    def send(self, task: Task, again: bool) -> Reply:
        """A later try is always streamed, in case silence is what ended the first."""
        (_, route, body), throttle = task.request, self._throttle
        began, began_in = time.monotonic(), throttle.round if throttle else 0
        with self._silence.request() as streams:
            reply = self.client.complete(route, body, stream=streams or again, lane=task.lane)
        if throttle and reply.status == 429:
            throttle.refused(began_in)
        elif throttle and reply.status == 200:
            read, written = tokens_of(reply)
            work = 1 + written + read / _READ_PER_WRITTEN
            throttle.answered(began_in, time.monotonic() - began, work)
        return reply
