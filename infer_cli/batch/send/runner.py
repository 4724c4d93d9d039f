"""Keep requests in flight, retry them through outages, and hand on each result as it arrives."""

import logging
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from infer_cli.batch.protocol.reply import Check, Outcome, gives_reason, judge, next_step
from infer_cli.batch.protocol.request import Request, Task
from infer_cli.batch.send import bundles
from infer_cli.batch.send.sender import Sender
from infer_cli.errors import InferError
from infer_cli.http.replies import CHAT, COMPLETIONS, EMBEDDINGS, Json, Reply
from infer_cli.http.transport import NoReply
from infer_cli.process_settings import allow_connections, fit_switch_interval
from infer_cli.reporting import Reporter, duration

_log = logging.getLogger(__name__)
PAUSES = (0.25, 0.5, 1, 2)
"""Seconds between the tries of one row."""
QUEUE_PAUSES = (0.5, 1, 2, 4, 8, 15)
"""Seconds to wait after a 429 that names no time. The last one repeats."""
LONGEST_PAUSE = 3600
OUTAGE_CHECK_SECONDS = 2
SUSPECT_AFTER = 10
"""After this many rows in turn use up their tries, the server is sent a test request."""
_TEST_BODIES: dict[str, Json] = {
    CHAT: {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1},
    COMPLETIONS: {"prompt": "Hi", "max_tokens": 1},
    EMBEDDINGS: {"input": "Hi"},
}
ALONE_AFTER = 2
REFUSALS_BEFORE_CHECKING, MOST_OWN_REFUSALS = 6, 3
"""After six 429s, a test request follows each. A row fails if three of those in turn succeed."""
LONGEST_QUEUE_SECONDS = 2 * 3600
_REFUSALS_TO_STOP, _FEWEST_ROWS_TO_STOP = 20, 5
THREAD_NAME = "infer-cli-request"
RESUME = "Finished rows are kept: the same command resumes."

Finished = list[tuple[int, Outcome]]
Patience = Callable[[float], bool]
"""Whether an endpoint that has been down for so many seconds is worth waiting for."""


class Halt(InferError):
    """No more may be sent. The requests in flight are paid for, so their answers are awaited."""


def in_flight_for(slots: int) -> int:
    """Return how many requests to keep in flight: the slots, and some to queue behind them."""
    return slots + max(slots // 8, min(slots, 32), 2)


class _IsolationLock:
    """A reader-writer lock. No request starts while one is waiting to go alone."""

    def __init__(self) -> None:
        self._changed, self._first = threading.Condition(), threading.Lock()
        self._together = 0

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._first:
            with self._changed:
                self._changed.wait_for(lambda: not self._together)
            yield

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._first, self._changed:
            self._together += 1
        try:
            yield
        finally:
            with self._changed:
                self._together -= 1
                self._changed.notify_all()


class Runner:
    """The request loop, with a thread for each request in flight.

    With `isolate`, a row that has failed twice is sent alone. If it is what kills the engine, the
    rows beside it then do not use up their tries.
    """

    def __init__(
        self,
        sender: Sender,
        check: Check | None,
        patience: Patience,
        reporter: Reporter,
        isolate: bool = False,
    ) -> None:
        self._sender, self._client, self._check = sender, sender.client, check
        self._patience, self._reporter = patience, reporter
        self._work: queue.SimpleQueue[list[Task] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Finished | Exception] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._checking = threading.Lock()
        self._given_up, self._wanted, self._allowed = 0, 0, 0
        self._told_of_queue = False
        self._gives_reasons: bool | None = None
        self._isolation = _IsolationLock() if isolate else None

    def _pause(self, seconds: float) -> None:
        if self._stop.wait(min(seconds, LONGEST_PAUSE) * random.uniform(1, 1.25)):
            raise InferError("The batch has stopped.")

    def _problem(self, route: str) -> str | None:
        """Say why the server is down, if it is. It may list models and yet fail all requests."""
        if (problem := self._client.problem()) or self._given_up < SUSPECT_AFTER:
            return problem
        try:
            reply = self._client.complete(route, _TEST_BODIES[route])
        except NoReply as error:
            return str(error)
        if next_step(reply) == "retry":
            return reply.complaint
        self._given_up = 0
        return None

    def _wait_out_outage(self, route: str) -> None:
        """Wait until the server answers, so that an outage costs each row only one try."""
        with self._checking:
            began, told = time.monotonic(), False
            while not self._stop.is_set() and (problem := self._problem(route)):
                down_for = time.monotonic() - began
                if not self._patience(down_for):
                    url = self._client.endpoint.address
                    raise InferError(
                        f"{url} stopped answering {duration(down_for)} ago: {problem}", RESUME
                    )
                if not told:
                    self._reporter.note(f"The server does not answer ({problem}). Waiting for it.")
                    told = True
                self._pause(OUTAGE_CHECK_SECONDS)

    def _ask(self, task: Task, failures: int) -> Reply:
        if self._isolation is None:
            return self._sender.send(task, again=failures > 0)
        with (self._isolation.alone if failures >= ALONE_AFTER else self._isolation.together)():
            if failures:  # whichever went before it may have killed the engine
                self._wait_out_outage(task.request.route)
            return self._sender.send(task, again=failures > 0)

    def _send_test_request(self, route: str, **fields: object) -> Reply:
        request = Request(None, route, _TEST_BODIES[route] | fields)
        return self._sender.send(Task(0, request), again=True)

    def _accepts_test_request(self, route: str) -> bool:
        try:
            return self._send_test_request(route).status == 200
        except NoReply:
            return False

    def _refusal(self, reply: Reply) -> InferError:
        return InferError(
            f"{self._client.endpoint.address} refuses requests. {reply.complaint}",
            f"Check the URL, the key, the model's name and the account. {RESUME}",
        )

    def _check_complete(self, reply: Reply, request: Request) -> Reply:
        """Raise NoReply for a reply with no finish_reason, unless this server never gives one.

        A gateway may close a broken stream in good form, and Ollama so ends a reply that loops.
        """
        if reply.status != 200 or not reply.body.get("choices") or request.route == EMBEDDINGS:
            return reply
        if gives_reason(reply):
            self._gives_reasons = True
            return reply
        with self._checking:
            if self._gives_reasons is None:
                named = {"model": request.body["model"]} if "model" in request.body else {}
                easy = self._send_test_request(request.route, **named)
                if easy.status == 200:
                    self._gives_reasons = self._gives_reasons or gives_reason(easy)
        if self._gives_reasons is not False:
            raise NoReply("the reply broke off, with no finish_reason")
        return reply

    def _try(self, task: Task, failures: int, attempt: int) -> Outcome:
        began = time.monotonic()
        try:
            reply = self._check_complete(self._ask(task, failures), task.request)
            outcome = judge(reply, task.request.body, self._check)
        except NoReply as error:
            outcome = Outcome(None, "no_reply", str(error))
        # The outcome's reason is left out, because it can quote the row or the reply.
        status, took = outcome.reply.status if outcome.reply else "none", time.monotonic() - began
        facts = task.number, attempt, task.request.route, status, outcome.code or "answered", took
        _log.debug("Row %d, try %d: %s, status %s, %s, in %.3f s.", *facts)
        return outcome

    def _try_through_429s(self, task: Task, failures: int, attempts: Iterator[int]) -> Outcome:
        """Make one try, waiting out 429s unless the server refuses only this row."""
        began, own, pauses = time.monotonic(), 0, iter(QUEUE_PAUSES)
        for refusals in count(1):
            outcome = self._try(task, failures, next(attempts))
            reply = outcome.reply
            if not reply or next_step(reply) != "queue" or own == MOST_OWN_REFUSALS:
                break
            if time.monotonic() - began > LONGEST_QUEUE_SECONDS:
                raise self._refusal(reply)
            if refusals == REFUSALS_BEFORE_CHECKING and not self._told_of_queue:
                self._told_of_queue = True
                self._reporter.note(f"The server asks us to wait ({reply.complaint}). Waiting.")
            self._pause(reply.retry_after or next(pauses, QUEUE_PAUSES[-1]))
            if refusals >= REFUSALS_BEFORE_CHECKING:
                own = own + 1 if self._accepts_test_request(task.request.route) else 0
        return outcome

    def _answer(self, task: Task) -> Outcome:
        route, attempts = task.request.route, count(1)
        for failures, pause in enumerate((*PAUSES, None)):
            reply = (outcome := self._try_through_429s(task, failures, attempts)).reply
            if reply and (step := next_step(reply)) != "retry":
                if step == "stop" or (step == "doubt" and not self._accepts_test_request(route)):
                    raise self._refusal(reply)
                self._given_up = 0
                return outcome
            self._wait_out_outage(route)
            if pause is not None:
                self._pause(max(pause, (reply and reply.retry_after) or 0))
        self._given_up += 1
        return outcome

    def _answer_together(self, tasks: list[Task]) -> Finished:
        """Send rows in one request. If it fails, halve it until only the faulty row fails."""
        if len(tasks) == 1:
            return [(tasks[0].number, self._answer(tasks[0]))]
        outcome, half = self._try_through_429s(bundles.joined(tasks), 0, count(1)), len(tasks) // 2
        if found := bundles.split(tasks, outcome):
            return found
        self._pause(0)
        return self._answer_together(tasks[:half]) + self._answer_together(tasks[half:])

    def _serve(self) -> None:
        try:
            while (tasks := self._work.get()) and not self._stop.is_set():
                self._results.put(self._answer_together(tasks))
        except Exception as error:
            self._results.put(error)
            self._stop.set()

    def _arrived(self, wait: float) -> tuple[list[Finished], list[Exception]]:
        """Collect the results of the requests that have ended."""
        items = []
        try:
            items.append(self._results.get(timeout=wait))
            while True:
                items.append(self._results.get_nowait())
        except queue.Empty:
            errors = [item for item in items if isinstance(item, Exception)]
            return [item for item in items if isinstance(item, list)], errors

    def _within_limits(self, wanted: int) -> int:
        if wanted > self._wanted:
            was_short = self._allowed < self._wanted
            self._wanted, self._allowed = wanted, allow_connections(wanted)
            if self._allowed < wanted and not was_short:
                self._reporter.note(
                    f"The limit on open files allows {self._allowed:,} requests in flight, not "
                    f"{wanted:,}. Raise it with `ulimit -n` for a faster batch."
                )
        return min(wanted, self._allowed)

    def run(
        self,
        rows: Iterator[Task],
        concurrency: int | Callable[[], int],
        keep: Callable[[Finished], None],
    ) -> None:
        """Send every row. Each waits until a result is kept, so a crash loses only those in flight.

        `rows` is asked again after it has run out, for as long as any are in flight. When this
        returns, its threads have ended. When it raises, they end once the client is closed.
        """
        in_flight = 0
        threads: list[threading.Thread] = []
        try:
            while True:
                most = self._within_limits(concurrency() if callable(concurrency) else concurrency)
                fit_switch_interval(most)
                while in_flight < most and (tasks := bundles.take(rows)):
                    self._work.put(tasks)
                    if (in_flight := in_flight + 1) > len(threads):
                        # A daemon, so that a slow reply cannot keep Python from exiting.
                        thread = threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True)
                        thread.start()
                        threads.append(thread)
                if not in_flight:
                    return
                finished, errors = self._arrived(wait=1)
                keep([row for request in finished for row in request])
                if errors:
                    raise errors[0]
                in_flight -= len(finished)
        except Halt:
            in_flight = 0
            raise
        finally:
            self._stop.set()
            for _ in threads:
                self._work.put(None)
            try:
                for thread in [] if in_flight else threads:
                    thread.join()
            finally:
                fit_switch_interval(0)
                if last := self._arrived(wait=0)[0]:
                    keep([row for request in last for row in request])


class EarlyStop:
    """A check that ends a batch whose first rows are all refused alike.

    Long rows go first and may all be too long, so `shortest_is_refused` is asked before stopping.
    """

    def __init__(self, rows: int, shortest_is_refused: Callable[[str], bool]) -> None:
        self._enough, self._shortest_is_refused = min(rows, _REFUSALS_TO_STOP), shortest_is_refused
        self._held: Finished = []
        self._watching = rows >= _FEWEST_ROWS_TO_STOP

    def admit(self, finished: Finished) -> Finished:
        """Return the results that may be recorded now. Raise if every row is being refused."""
        if not (self._watching and finished):
            return finished
        self._held += finished
        first = self._held[0][1]
        code = first.code or ""
        if code.startswith("http_4") and all(outcome.code == code for _, outcome in self._held):
            if len(self._held) < self._enough:
                return []
            if self._shortest_is_refused(code):
                raise InferError(
                    f"The server refused the first {len(self._held)} rows alike. {first.reason}",
                    "Nothing was overwritten. Correct that, and run the same command again.",
                )
        self._watching = False
        return self._held
