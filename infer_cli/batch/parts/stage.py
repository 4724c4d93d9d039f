"""Stand between the rows and the request loop: a long row goes in as parts, and comes out whole."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import count, groupby
from typing import NamedTuple, Protocol

from infer_cli.batch.parts import combine
from infer_cli.batch.parts.document import Document, Unanswered, count_parts, key_of
from infer_cli.batch.protocol.reply import Check, Outcome, judge, tokens_of
from infer_cli.batch.protocol.request import Request, Task, split_of
from infer_cli.http.replies import Json, Reply

Finished = list[tuple[int, Outcome]]


class Part(NamedTuple):
    """A good reply to one request about a long row. A failed one is not kept."""

    row: int
    key: str
    reply: Reply


class Kept(Protocol):
    """Where those replies are: a journal, or a job's shard."""

    def has_part(self, row: int, key: str) -> bool: ...

    def part(self, row: int, key: str) -> Reply | None: ...

    def keep_parts(self, parts: Iterable[Part]) -> None: ...


class Replay:
    """A long row, taken as far as the kept replies go."""

    def __init__(self, task: Task, kept: Kept, check: Check | None = None) -> None:
        self.task, self.kept, self._check = task, kept, check
        self._asking = combine.answer(Document(task.request))
        self._round, self.used, self.reused = list[str](), dict[str, None](), list[str]()
        """The keys of this round's requests, of all rounds', and of those that were not missing."""
        self.outcome: Outcome | None = None
        self.missing = self._begin(next(self._asking))
        """The requests that it waits for, by their keys."""
        self._failures: dict[str, Outcome] = {}
        self._is_first_round = True
        self.advance()

    def _begin(self, requests: list[Request]) -> dict[str, Request]:
        self._round = list(map(key_of, requests))
        asked = dict(zip(self._round, requests, strict=True))
        self.used |= dict.fromkeys(asked)
        missing = {
            k: one for k, one in asked.items() if not self.kept.has_part(self.task.number, k)
        }
        self.reused += [key for key in asked if key not in missing]
        return missing

    def _replies(self, keys: Iterable[str]) -> Iterator[Reply]:
        return (part.reply for part in self.parts(keys))

    def _whole(self, body: Json) -> Outcome:
        """Make the row's outcome, with what all its requests took and the keys of their replies."""
        total, named = Counter[str](), {}
        for reply in self._replies(self.used):
            read, written = tokens_of(reply)
            total.update(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
            total.update({"usd": reply.body["usd"]} if "usd" in reply.body else {})
            named = {
                key: reply.body[key] for key in ("id", "created", "model") if key in reply.body
            }
        cost = {"usd": total.pop("usd")} if "usd" in total else {}
        reply = Reply(200, named | body | cost | {"usage": dict(total), "parts": list(self.used)})
        return judge(reply, self.task.request.body, self._check)

    def parts(self, keys: Iterable[str]) -> Iterator[Part]:
        found = ((key, self.kept.part(self.task.number, key)) for key in keys)
        return (Part(self.task.number, key, reply) for key, reply in found if reply)

    def _failure(self) -> Outcome:
        at, key = next(pair for pair in enumerate(self._round) if pair[1] in self._failures)
        where = f"in part {at + 1} of {count_parts(self.task.request)}"
        where = where if self._is_first_round else "while its parts' answers were combined"
        return Outcome(None, self._failures[key].code, f"{where}, {self._failures[key].reason}")

    def arrived(self, key: str, outcome: Outcome) -> None:
        del self.missing[key]
        if outcome.code:
            self._failures[key] = outcome

    def advance(self) -> None:
        """Go on until a reply is missing, or the row has its outcome."""
        try:
            while not (self.missing or self._failures):
                requests = self._asking.send(self._replies(self._round))
                self.missing, self._is_first_round = self._begin(requests), False
            self.outcome = self._failure() if self._failures else None
        except StopIteration as ended:
            self.outcome = self._whole(ended.value)
        except Unanswered as error:
            self.outcome = Outcome(None, "schema", str(error))


def first_part(task: Task) -> Task:
    """Return what is sent first for a row. For most, that is the row."""
    if not split_of(task.request.body):
        return task
    return task._replace(request=next(combine.answer(Document(task.request)))[0])


def known_parts(task: Task, kept: Kept) -> dict[str, Json]:
    """Return the bodies of the kept replies that a row would use, by their keys."""
    if not split_of(task.request.body):
        return {}
    row = Replay(task, kept)
    return {key: reply.body for _, key, reply in row.parts(row.reused)}


class Stage:
    """The tasks for a `Runner`. A row that is not split passes through untouched.

    A part has a negative number. The next row is taken only when no part is waiting. `kept` says
    where the replies for a row go.
    """

    def __init__(
        self, rows: Iterator[Task], kept: Callable[[int], Kept], check: Check | None
    ) -> None:
        self._rows, self._kept, self._check = rows, kept, check
        self._numbers, self._waiting = count(-1, -1), deque[Task]()
        self._sent_for: dict[int, tuple[Replay, str]] = {}
        self._whole: Finished = []

    def __iter__(self) -> Iterator[Task]:
        return self

    def _go_on(self, row: Replay) -> None:
        if row.reused:  # they may be filed under another row, or under this one before an edit
            row.kept.keep_parts(row.parts(row.reused))
            row.reused = []
        if row.outcome:
            self._whole.append((row.task.number, row.outcome))
        for key, request in row.missing.items():
            self._sent_for[number := next(self._numbers)] = row, key
            self._waiting.append(Task(number, request))

    def __next__(self) -> Task:
        while not self._waiting:
            if not split_of((task := next(self._rows)).request.body):
                return task
            self._go_on(Replay(task, self._kept(task.number), self._check))
        return self._waiting.popleft()

    @property
    def has_rows(self) -> bool:
        """Whether `rows_in` has any to give. A row whose replies were all kept sends nothing."""
        return bool(self._whole)

    def rows_in(self, finished: Finished) -> Finished:
        """Keep the replies to parts, and return the rows that now have an outcome."""
        parts = [(*self._sent_for.pop(n), outcome) for n, outcome in finished if n < 0]
        for kept, some in groupby(parts, lambda part: part[0].kept):
            replies = ((row, key, got.reply) for row, key, got in some if not got.code)
            kept.keep_parts(Part(row.task.number, key, got) for row, key, got in replies if got)
        for row, key, outcome in parts:
            row.arrived(key, outcome)
            if not row.missing:
                row.advance()
                self._go_on(row)
        whole, self._whole = self._whole, []
        return [*whole, *(pair for pair in finished if pair[0] >= 0)]
