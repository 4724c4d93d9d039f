"""Choose a host for each request. Rows that share a prefix go to the engine that cached it."""

import contextlib
import logging
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from infer_cli.batch.protocol.request import Task
from infer_cli.errors import InferError
from infer_cli.http.client import Client, Lane, OnChunk
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import Json, Reply
from infer_cli.http.transport import NoReply

_log = logging.getLogger(__name__)
LOOK_EVERY_SECONDS = 10
Locate = Callable[[], tuple[list[Endpoint], int]]
"""The endpoints now, and how many hosts are behind them."""


class _Member:
    def __init__(self, endpoint: Endpoint) -> None:
        self.client, self.in_flight = Client(endpoint), 0
        self.problem: str | None = "it has not been tried"


class Pool(Client):
    """A client for a fleet. It uses a lane's host or the least busy, and skips failing ones."""

    def __init__(self, first: Endpoint, locate: Locate) -> None:
        super().__init__(first)
        self._locate, self._members = locate, {first.base_url: _Member(first)}
        self._departed: list[_Member] = []
        self._behind_each = 1
        self._choosing, self._looking = threading.Lock(), threading.Lock()
        self._closed = threading.Event()
        self._look()
        self._follower = threading.Thread(target=self._follow, name="infer-cli-pool", daemon=True)
        self._follower.start()

    def _update(self, found: list[Endpoint]) -> None:
        """Replace the hosts. Connections to one that has left close once its requests end."""
        known = self._members
        members = {e.base_url: known.get(e.base_url) or _Member(e) for e in found}
        if members.keys() != known.keys():
            _log.debug("The fleet now has %d endpoints. It had %d.", len(members), len(known))
        with self._choosing:
            departed = self._departed + [known[url] for url in known.keys() - members.keys()]
            self._members, self._departed = members, [m for m in departed if m.in_flight]
            for member in departed:
                if not member.in_flight:
                    member.client.close()

    def _look(self) -> None:
        with self._looking:
            # Without AWS, the hosts last seen are still worth asking.
            with contextlib.suppress(InferError):
                found, hosts = self._locate()
                if self._closed.is_set():
                    return
                self._update(found)
                self._behind_each = hosts // max(len(found), 1)
            resting = [member for member in self._members.values() if member.problem]
            with ThreadPoolExecutor(16) as threads:
                problems = threads.map(lambda member: member.client.problem(), resting)
                for member, problem in zip(resting, problems, strict=True):
                    member.problem = problem

    def _follow(self) -> None:
        while not self._closed.wait(LOOK_EVERY_SECONDS):
            with contextlib.suppress(RuntimeError):  # no thread can start once Python is exiting
                self._look()

    def _usable(self) -> list[_Member]:
        return [member for member in self._members.values() if not member.problem]

    @property
    def hosts(self) -> int:
        return max(len(self._usable()) * self._behind_each, 1)

    @property
    def hosts_in_reach(self) -> list[str]:
        """The base URLs that a `Lane` can choose. There are none behind a load balancer."""
        reachable = self._usable() if self._behind_each == 1 else []
        return [member.client.endpoint.base_url for member in reachable]

    def problem(self) -> str | None:
        if not self._usable():
            self._look()
        if self._usable():
            return None
        return next((m.problem for m in self._members.values()), None) or "no host is ready"

    def complete(
        self,
        route: str,
        body: Json,
        on_chunk: OnChunk = None,
        *,
        stream: bool = True,
        lane: Lane | None = None,
    ) -> Reply:
        with self._choosing:
            member = self._members.get(lane.base_url) if lane else None
            if member is None or member.problem:
                member = min(self._usable(), key=lambda member: member.in_flight, default=None)
            if member is None:
                raise NoReply("no host is ready")
            member.in_flight += 1
        try:
            reply = member.client.complete(route, body, on_chunk, stream=stream, lane=lane)
            if reply.status in (502, 503):
                member.problem = reply.complaint
            return reply
        except NoReply as error:
            member.problem = str(error)
            raise
        finally:
            with self._choosing:
                member.in_flight -= 1

    def close(self) -> None:
        self._closed.set()
        super().close()
        with self._choosing:
            for member in [*self._members.values(), *self._departed]:
                member.client.close()
        self._follower.join(1)  # if it is waiting for AWS, it ends when that call does


class Lanes:
    """The rows to send, each given to the least busy engine. An engine keeps to one group."""

    def __init__(self, groups: Iterator[list[Task]], lanes: Callable[[], Sequence[Lane]]) -> None:
        self._groups, self._lanes = groups, lanes
        self._waiting: defaultdict[Lane | None, deque[Task]] = defaultdict(deque)
        self._busy: Counter[Lane | None] = Counter()
        self._lane_of: dict[int, Lane | None] = {}

    def __iter__(self) -> Iterator[Task]:
        return self

    def _half_of_longest(self) -> list[Task]:
        """Take half of the longest queue. Reading a prefix twice beats leaving an engine idle."""
        longest = max(self._waiting.values(), key=len)
        return [longest.pop() for _ in range((len(longest) + 1) // 2)][::-1]

    def __next__(self) -> Task:
        lane = min(self._lanes(), key=self._busy.__getitem__, default=None)
        if not (waiting := self._waiting[lane]):
            group = next(self._groups, None)
            waiting.extend(group or self._half_of_longest())
        if not waiting:
            raise StopIteration
        task = waiting.popleft()
        self._busy[lane] += 1
        self._lane_of[task.number] = lane
        return task._replace(lane=lane)

    def finished(self, number: int) -> None:
        self._busy[self._lane_of.pop(number)] -= 1
