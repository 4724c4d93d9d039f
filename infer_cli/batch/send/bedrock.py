"""Send rows to Bedrock: within a cap, through throttling, and across renewals of the login."""

import random
import re
import threading
import time
from itertools import chain, repeat

from infer_cli.batch.protocol import bedrock, labels
from infer_cli.batch.protocol.request import Request, Task, labels_of, schema_of
from infer_cli.batch.send.meter import Meter
from infer_cli.batch.send.runner import LONGEST_QUEUE_SECONDS, QUEUE_PAUSES, RESUME, Halt
from infer_cli.batch.send.sender import FIRST, MOST, Sender
from infer_cli.catalog.bedrock import Offer
from infer_cli.errors import InferError, flag
from infer_cli.http.client import Client, Lane, OnChunk
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import Json, Reply
from infer_cli.http.transport import NoReply, NotSent
from infer_cli.reporting import Reporter, dollars

THROTTLED, REFUSED = (429, 503, 529), (401, 403, 404)
MOST_CUTS, MOST_RENEWALS, _TELL_AFTER = 6, 4, 6
_LONGEST_PAUSE = 300


def complaint_of(reply: Reply) -> str:
    """Give a refusal's cause. That of a bad signature goes on to quote the session's token."""
    return re.split(r"(?i)\\n|\n|the canonical|x-amz-security", reply.complaint)[0].strip()[:400]


class Pace:
    """A limit on requests in flight, which settles where about one in ten is throttled.

    Bedrock refuses a few at any load, so a limit that halved each time would stay far too low.
    """

    def __init__(self) -> None:
        self._limit, self._step = float(FIRST), 0.5

    @property
    def limit(self) -> int:
        return int(self._limit)

    def answered(self) -> None:
        self._limit = min(self._limit + self._step, MOST)

    def throttled(self) -> None:
        self._limit, self._step = max(self._limit - 1, 1), 0.1


class MeteredClient(Client):
    """A client whose every completion is counted, and is sent only if the cap has room for it."""

    def __init__(self, endpoint: Endpoint, offer: Offer, meter: Meter) -> None:
        super().__init__(endpoint)
        self._offer, self._meter = offer, meter
        self._ended, self._why = threading.Event(), ("The batch has stopped.", "")
        self._budget = flag("budget")  # the caller's spelling is known only in its own thread

    def close(self) -> None:
        self._ended.set()
        super().close()

    def halt(self, message: str, fix: str) -> Halt:
        """Return the error to raise. Every request that has yet to be sent raises the same."""
        if not self._ended.is_set():
            self._why = message, f"{fix} {RESUME}".strip()
            self._ended.set()
        return Halt(*self._why)

    def pause(self, seconds: float) -> None:
        if self._ended.wait(seconds):
            raise Halt(*self._why)

    def problem(self) -> str | None:
        """Say why Bedrock is out of reach. Any reply will do, since listing needs its own right."""
        try:
            self.models()
        except NoReply as error:
            return str(error)
        return None

    def complete(
        self,
        route: str,
        body: Json,
        on_chunk: OnChunk = None,
        *,
        stream: bool = True,
        lane: Lane | None = None,
    ) -> Reply:
        meter, most = self._meter, bedrock.most_usd(body, self._offer)
        if not meter.hold(most):
            raise self.halt(
                f"It stopped at its cap of {dollars(meter.cap or 0)}: {dollars(meter.spent)} is "
                f"spent, and the next request could cost {dollars(most)}.",
                f"A larger {self._budget} gets further.",
            )
        usd: float | None = 0.0
        tier, chunks = None, list[Json]()
        try:
            self.pause(0)
            usd = None
            reply = super().complete(route, body, on_chunk or chunks.append, stream=stream)
            if reply.status == 200 or not chunks:  # a stream that fails may have been billed
                usd = bedrock.usd_of(reply, self._offer)
            tier = bedrock.tier_of(reply) if reply.status == 200 else None
        except NotSent:
            usd = 0.0
            raise
        except InferError as error:  # there is no login to sign it with
            usd = 0.0
            raise self.halt(error.message, error.fix) from None
        finally:
            meter.settle(most, usd, tier)
        return reply


class BedrockSender(Sender):
    """A sender for which throttling, a quota's cut and an expired login use up no row's tries."""

    def __init__(self, endpoint: Endpoint, offer: Offer, meter: Meter, reporter: Reporter) -> None:
        self._metered = MeteredClient(endpoint, offer, meter)
        super().__init__(self._metered)
        assert endpoint.signer
        self._login, self._offer, self._reporter = endpoint.signer, offer, reporter
        self.pace, self._told = Pace(), False
        self._cut_too_often: dict[int, tuple[Request, Reply]] = {}
        self._doctor = f"infer-cli doctor --endpoint bedrock --model {offer.model}"

    def _signed(self, task: Task, body: Json, stream: bool) -> Reply:
        """Send a body, and read the login again if it is refused."""
        for pause in (0, *QUEUE_PAUSES)[:MOST_RENEWALS]:
            self._metered.pause(pause)
            seen = self._login.renewals
            if (reply := self._post(task, body, stream)).status not in REFUSED:
                return reply
            try:
                self._login.renew(seen)
            except InferError as error:
                raise self._metered.halt(error.message, error.fix) from None
            if pause and "expired" not in reply.complaint:
                break
        has_expired = "expired" in reply.complaint
        raise self._metered.halt(
            f"Bedrock refuses requests in {self._offer.region}. {complaint_of(reply)}",
            "Sign in again." if has_expired else f"`{self._doctor}` checks your access.",
        )

    def _wait(self, reply: Reply, seconds: float, waits: int, began: float) -> None:
        self.pace.throttled()
        why = complaint_of(reply) if reply.status != 200 else "a quota cuts its replies short"
        if time.monotonic() - began > LONGEST_QUEUE_SECONDS:
            raise self._metered.halt(
                f"Bedrock has refused one row for hours ({why}).", "Check the account's quotas."
            )
        if waits == _TELL_AFTER and not self._told:
            self._told = True
            self._reporter.note(f"Bedrock is throttling ({why}). Slowing down.")
        asked = min(reply.retry_after or seconds, _LONGEST_PAUSE)
        self._metered.pause(asked * random.uniform(1, 1.5))

    def send(self, task: Task, again: bool) -> Reply:
        """Make one try. The reply gains `usd`: its price, with that of any that were cut short."""
        if (last := self._cut_too_often.get(task.number)) and last[0] is task.request:
            return last[1]  # each further try would be paid for
        offer, began, cuts, usd = self._offer, time.monotonic(), 0, 0.0
        body = bedrock.body_of(task.request, offer)
        for waits, seconds in enumerate(chain(QUEUE_PAUSES, repeat(QUEUE_PAUSES[-1])), 1):
            reply = self._signed(task, body, stream=again)
            usd += bedrock.usd_of(reply, offer) or 0
            if bedrock.was_cut_by_quota(reply, body, offer):
                if (cuts := cuts + 1) == MOST_CUTS:
                    reply = bedrock.as_cut_by_quota(Reply(200, reply.body | {"usd": usd}))
                    self._cut_too_often[task.number] = task.request, reply
                    return reply
            elif reply.status not in THROTTLED:
                break
            self._wait(reply, seconds, waits, began)
        if reply.status != 200:
            return reply
        self.pace.answered()
        reply = Reply(200, reply.body | {"usd": round(usd, 12)})
        if wanted := labels_of(task.request.body):
            return labels.read(bedrock.unfenced(reply), wanted, None, None)
        return bedrock.unfenced(reply) if schema_of(task.request.body) else reply
