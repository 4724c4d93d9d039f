"""The record of a batch's answers, joined to the rows of the current run.

An answer is filed under the model and the exact request, so a changed row, prompt or model is
never answered from it.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.batch.journal import database
from infer_cli.batch.journal.ledger import Ledger, name_of
from infer_cli.batch.journal.part_answers import PartAnswers
from infer_cli.batch.journal.segments import Segments
from infer_cli.batch.journal.spool import MARK_BYTES, REQUEST, Key, Spool, mean_shared_bytes
from infer_cli.batch.parts.document import key_of
from infer_cli.batch.parts.stage import first_part
from infer_cli.batch.protocol.cheap import CHEAP, cheap_model_of, filed_under
from infer_cli.batch.protocol.reply import NOT_RUN, UNREADABLE, Outcome, Result, tokens_of
from infer_cli.batch.protocol.request import META_FIELD, Request, Task, failure_of, split_of
from infer_cli.batch.scope import Recipe, Scope
from infer_cli.batch.tokens import BYTES_A_TOKEN, Sample
from infer_cli.http.replies import Reply
from infer_cli.reporting import Reporter

_PAGE_ROWS, _PAGE_CHARACTERS = 256, 4 << 20
_MOST_SAMPLES = 10_000
_JOINED = """rows LEFT JOIN results ON model = :model
    AND results.digest = rows.digest AND results.occurrence = rows.occurrence"""
# The table has a row only in a run with --agree. No other run sees a cheap label.
_AGREEING = "CREATE TEMP TABLE agreeing (prefix_of_id TEXT, target REAL)"
IS_ITS_OWN = """(it.cells IS NULL
    OR (it.file, it.cells) = (SELECT file, cells FROM seen WHERE seen.number = rows.number))"""
"""A promise is about certain rows, so another row with the same request has no part in it."""
_CHEAP_LABEL = f"""SELECT it.body FROM agreeing CROSS JOIN results AS it
    WHERE it.model = prefix_of_id || :model
        AND it.digest = rows.digest AND it.occurrence = rows.occurrence AND {IS_ITS_OWN}
        AND it.code = '{CHEAP}' AND json_extract(it.body, '$.{META_FIELD}.agree') >= target"""
_UNFINISHED = f"""original IS NULL AND NOT unreadable
    AND (model IS NULL AND NOT EXISTS ({_CHEAP_LABEL}) OR :retry AND code IS NOT NULL)"""
_TURNS = "CREATE TEMP TABLE schedule (turn INTEGER PRIMARY KEY, number INTEGER, leader INTEGER)"
# A group is the rows that share a block beyond what all rows share. Its leader is its first row.
_SCHEDULE = """INSERT INTO schedule SELECT NULL, number, leader FROM (
    SELECT number, prefix, min(number) OVER kin AS leader, max(size) OVER kin AS largest
    FROM {rows} WHERE {condition}
    WINDOW kin AS (
        PARTITION BY CASE WHEN length(prefix) >= :marks THEN substr(prefix, 1, :marks)
        ELSE number END
    )
) ORDER BY largest DESC, leader, prefix, number"""
_OUTCOME = "status, body, code, reason"
_RECORD = """INTO results
    SELECT ?, digest, occurrence, ?, ?, ?, ?, ?, file, ordinal, cells
    FROM rows LEFT JOIN seen USING (number) WHERE number = ?"""


def digest_of(request: Request) -> bytes:
    # Keys keep their order: that of a schema's properties changes the answer.
    return hashlib.sha256(json.dumps(request).encode()).digest()


class Server(NamedTuple):
    """What is known of a server at --endpoint."""

    name: str
    """The model's name."""
    address: str
    listing: str
    """A hash of what it says of the model."""
    model: str
    """The id under which some answers are filed."""
    is_same: bool = True
    """Whether those are its own, or were found to be another model's."""


class Mark(NamedTuple):
    """What --agree has recorded of a row. See agree/promise.py."""

    number: int
    code: str
    body: str
    reason: str = "0"


class Journal(Spool):
    """A run's rows and their answers. It touches no file until it is opened.

    Any thread may use it, but only one at a time.
    """

    def __init__(self) -> None:
        super().__init__()
        self.model, self.scope = "", Scope()
        self._path: Path | None = None
        self._db.execute(_TURNS)
        self._db.execute(_AGREEING)
        self.ledger, self.segments = Ledger(self._db), Segments(self._db)
        self.parts = PartAnswers(self._db, lambda: self.model)
        self.spare_samples: dict[str, list[Sample]] = {}
        """Each model's counts of tokens in partitions that this run does not load."""

    @property
    def is_open(self) -> bool:
        return self._path is not None

    def open(self, path: Path, reporter: Reporter, copy_of: Path | None = None) -> None:
        """Lock the file, so that no other batch can use it."""
        self._db.commit()
        database.attach(self._db, path, reporter, copy_of or path)
        self._path = path

    def accept_cheap(self, cheap_model: str, target: float) -> None:
        """Let a row have that model's label, if its promise was of at least this target."""
        with self._db:
            values = filed_under(cheap_model, ""), target
            self._db.execute("INSERT INTO agreeing VALUES (?, ?)", values)

    def absorb(self, path: Path) -> None:
        database.absorb(self._db, path)

    def borrow(self, path: Path) -> None:
        database.borrow(self._db, path)

    def commit(self) -> None:
        self._db.commit()

    def select(self, query: str, **values: object) -> Iterator[Any]:
        """Run a query, in which `{unfinished}` is the rows with no result from this model."""
        unfinished = f"(SELECT rows.* FROM {_JOINED} WHERE {_UNFINISHED})"
        given = {"model": self.model, "retry": False, **values}
        return self._db.execute(query.format(unfinished=unfinished), given)

    def detach(self) -> None:
        self._path = None
        self._db.rollback()
        self._db.execute("DETACH kept")

    def close(self) -> None:
        """Close the journal, and delete its file if that holds nothing."""
        held = "SELECT EXISTS (SELECT 1 FROM results) OR EXISTS (SELECT 1 FROM outputs)"
        held += " OR EXISTS (SELECT 1 FROM blobs)"
        with closing(self._db):
            empty = self._path and not self._one(held)
        if self._path and empty:
            self._path.unlink(missing_ok=True)

    def count_unfinished(self, retry_failed: bool) -> tuple[int, float, int]:
        """Count the unfinished rows, and give their mean and greatest estimate of tokens."""
        query = "SELECT count(*), avg(tokens), max(longest) FROM {unfinished}"
        count, mean, longest = next(self.select(query, retry=retry_failed))
        return count, mean or 0, longest or 0

    def shared_tokens(self, retry_failed: bool) -> float:
        """Estimate how many of an unfinished row's tokens an earlier row will have had read."""
        query = f"SELECT prefix FROM {_JOINED} WHERE {_UNFINISHED} ORDER BY prefix"
        found = self._db.execute(query, {"model": self.model, "retry": retry_failed})
        by_all = len((self._opening or "").encode(errors="replace"))
        return mean_shared_bytes((key for (key,) in found), by_all) / BYTES_A_TOKEN

    def longer_than(self, tokens: float, retry_failed: bool) -> Iterator[str]:
        """Yield the places of the unfinished rows whose estimate is above `tokens`."""
        query = "SELECT place FROM {unfinished} WHERE longest > :n ORDER BY number"
        return (json.loads(place) for (place,) in self.select(query, retry=retry_failed, n=tokens))

    def samples(self) -> list[Sample]:
        """Return the token counts of past answers, preferring these weights and these rows.

        Another quantisation or engine of the same model counts too, and another model never.
        """
        name = re.split("[: ]", self.model.removeprefix("served:"))[0]
        same_model = """(substr(model, 1, length(:start)) = :start
            OR substr(model || ' ', 1, length(:served)) = :served)"""
        values = {"model": self.model, "start": f"{name}:", "served": f"served:{name} "}
        for whose in ("model = :model", same_model):
            for join in ("CROSS JOIN", "LEFT JOIN"):
                found = self._db.execute(
                    f"SELECT tokens, body FROM results {join} rows USING (digest, occurrence) "
                    f"WHERE {whose} AND status = 200 AND json_extract(body, '$.parts') IS NULL "
                    f"LIMIT {_MOST_SAMPLES}",
                    values,
                )
                used = [(guess, tokens_of(Reply(200, json.loads(body)))) for guess, body in found]
                if samples := [Sample(guess, *tokens) for guess, tokens in used if any(tokens)]:
                    return samples
        return self.spare_samples.get(self.model, [])

    def _schedule(self, condition: str, retry_failed: bool) -> None:
        marks = len(self._shared or b"") + MARK_BYTES
        values = {"model": self.model, "retry": retry_failed, "marks": marks}
        with self._db:
            self._db.execute("DELETE FROM schedule")
            self._db.execute(_SCHEDULE.format(rows=_JOINED, condition=condition), values)

    def _page(self, after: int) -> list[tuple[int, int, int, str]]:
        query = (
            f"SELECT turn, leader, number, {REQUEST} FROM schedule CROSS JOIN rows USING (number)"
        )
        page, held = [], 0
        with closing(self._db.execute(f"{query} WHERE turn > ? ORDER BY turn", (after,))) as found:
            for turn, leader, number, *request in islice(found, _PAGE_ROWS):
                page.append((turn, leader, number, text := self._json(*request)))
                if (held := held + len(text)) > _PAGE_CHARACTERS:
                    break
        return page

    def _groups(self) -> Iterator[list[Task]]:
        """Yield the schedule's groups a page at a time, because results are written in between."""
        after = 0
        while page := self._page(after):
            for _, group in groupby(page, lambda entry: entry[1]):
                yield [Task(number, Request(*json.loads(row))) for *_, number, row in group]
            after = page[-1][0]

    def unfinished(
        self, retry_failed: bool, only: list[int] | None = None
    ) -> tuple[Iterator[list[Task]], bool]:
        """Return groups of rows that share a prefix, long ones first, and if any has several.

        `only` has the numbers of the rows, if a stage has chosen them.
        """
        chosen = f"number IN (SELECT value FROM json_each('{only}'))"
        self._schedule(_UNFINISHED if only is None else chosen, retry_failed)
        grouped = self._one("SELECT EXISTS (SELECT 1 FROM schedule WHERE leader != number)")
        return self._groups(), bool(grouped)

    def tokens_as_sent(self, retry_failed: bool) -> Iterator[int]:
        """Yield the estimated tokens of each unfinished row, in the order of sending."""
        self._schedule(_UNFINISHED, retry_failed)
        query = "SELECT tokens FROM schedule CROSS JOIN rows USING (number) ORDER BY turn"
        return (tokens for (tokens,) in self._db.execute(query))

    def has_answer(self) -> bool:
        query = f"SELECT EXISTS (SELECT 1 FROM {_JOINED} WHERE status = 200)"
        return bool(self._one(query, {"model": self.model}))

    def shortest(self, retry_failed: bool) -> Task:
        query = "SELECT number FROM {unfinished} ORDER BY tokens LIMIT 1"
        (number,) = next(self.select(query, retry=retry_failed))
        return first_part(Task(number, self.request(number)))

    def answers(self, most: int) -> list[tuple[Task, Reply]]:
        """Return this model's oldest answers to the run's rows."""
        query = f"""SELECT number, body FROM {_JOINED} WHERE status = 200 AND code IS NULL
            ORDER BY results.rowid LIMIT :most"""
        found = []
        for number, reply in list(self.replies(query, most=most)):
            task = first_part(row := Task(number, self.request(number)))
            if (
                own := self.parts.part(number, key_of(task.request))
                if split_of(row.request.body)
                else reply
            ):
                found.append((task, own))
        return found

    def replies(self, query: str, **values: object) -> Iterator[tuple[int, Reply]]:
        """Run a query that selects rows' numbers and the bodies of their answers."""
        return ((n, Reply(200, json.loads(body))) for n, body in self.select(query, **values))

    def count_answers(self, model: str) -> int:
        """Count a model's answers to the run's rows."""
        query = f"SELECT count(model) FROM {_JOINED} WHERE code IS NULL"
        return self._one(query, {"model": model})

    def paid(self) -> dict[str, float]:
        """Sum what each partition's answers cost, where replies say so, as Bedrock's do."""
        query = f"""SELECT partition, total(json_extract(body, '$.usd'))
            FROM {_JOINED} LEFT JOIN seen ON seen.number = rows.number GROUP BY partition"""
        return {name_of(partition or b""): usd for partition, usd in self.select(query)}

    def count_other_answers(self) -> int:
        """Count the answers to other requests than this run's, or from other models."""
        every = self._one("SELECT count(*) FROM results WHERE code IS NULL AND occurrence > 0")
        return every - self.count_answers(self.model)

    def has_one_answer_a_row(self) -> bool:
        """Say whether results do not outnumber rows, as they would after a second prompt."""
        return bool(self._one("SELECT count(*) <= (SELECT count(*) FROM seen) FROM results"))

    def refile(self, number: int, request: Request) -> None:
        """File this row's answer under another request."""
        with self._db:
            self._db.execute(
                "UPDATE OR IGNORE results SET digest = ? WHERE (model, digest, occurrence) = "
                "(SELECT ?, digest, occurrence FROM rows WHERE number = ?)",
                (digest_of(request), self.model, number),
            )

    def servers(self, name: str | None = None) -> list[Server]:
        """List the servers that have had a model of this name, or all, the latest first."""
        query = "SELECT * FROM servers WHERE name = coalesce(?, name) ORDER BY rowid DESC"
        return list(map(Server._make, self._db.execute(query, [name])))

    def blobs(self) -> dict[str, bytes]:
        return dict(self._db.execute("SELECT name, data FROM blobs"))

    def blob(self, name: str) -> bytes | None:
        return self.blobs().get(name)

    def keep_blob(self, name: str, data: bytes) -> None:
        """Store something small for later runs. It outlasts the rows, so it must not quote one."""
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO blobs VALUES (?, ?)", (name, data))

    def remember_server(self, server: Server) -> None:
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO servers VALUES (?, ?, ?, ?, ?)", server)

    def has_model(self, model: str) -> bool:
        return bool(self._one("SELECT EXISTS (SELECT 1 FROM results WHERE model = ?)", (model,)))

    def _recipe_id(self, recipe: Recipe) -> int:
        """Store a recipe under an id that depends only on it, so that journals can be joined."""
        text = json.dumps(recipe, sort_keys=True)
        key = int.from_bytes(hashlib.sha256(text.encode()).digest()[:6])
        self._db.execute("INSERT OR IGNORE INTO recipes VALUES (?, ?)", (key, text))
        return key

    def _filing(self, outcome: Outcome) -> tuple[str, str | None]:
        """Return an outcome's model and code. A job's cheap label must not become an answer."""
        if not outcome.code and (cheap := cheap_model_of(outcome.reply)):
            return filed_under(cheap, self.model), CHEAP
        return self.model, outcome.code

    def mark(self, model: str, marks: Iterable[Mark]) -> None:
        with self._db:
            recipe = self._recipe_id(self.scope.recipe(self.model))
            values = ((model, None, m.body, m.code, m.reason, recipe, m.number) for m in marks)
            self._db.executemany(f"INSERT OR REPLACE {_RECORD}", values)

    def record(self, finished: Iterable[tuple[int, Outcome]], replace: bool = True) -> None:
        """Store outcomes. They are on disk when this returns."""
        with self._db:
            recipe = None
            for number, outcome in finished:
                (reply, _, reason), (model, code) = outcome, self._filing(outcome)
                recipe = recipe or self._recipe_id(self.scope.recipe(self.model))
                status, body = (reply.status, json.dumps(reply.body)) if reply else (None, None)
                self._db.execute(
                    f"INSERT OR {'REPLACE' if replace else 'IGNORE'} {_RECORD}",
                    (model, status, body, code, json.dumps(reason), recipe, number),
                )

    def restore(self, answers: Iterable[tuple[Key, Outcome]]) -> None:
        """Take answers whose rows are not here. A failure replaces nothing."""
        with self._db:
            for (digest, occurrence), outcome in answers:
                (reply, _, reason), (model, code) = outcome, self._filing(outcome)
                status, body = (reply.status, json.dumps(reply.body)) if reply else (None, None)
                key = model, bytes.fromhex(digest), occurrence
                self._db.execute(
                    f"INSERT OR {'IGNORE' if code else 'REPLACE'} INTO results "
                    "VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL, NULL)",
                    (*key, status, body, code, json.dumps(reason)),
                )

    def adopt(self, answers: Iterable[tuple[str, Request | str, Reply]]) -> int:
        """Give each model's answer to a row with that request that lacks one. Count those taken."""
        query = f"""INSERT OR REPLACE INTO results
            SELECT :model, rows.digest, rows.occurrence, 200, :body, NULL, '""', :recipe,
                seen.file, seen.ordinal, seen.cells
            FROM {_JOINED} LEFT JOIN seen USING (number)
            WHERE rows.digest = :digest AND (model IS NULL OR code IS NOT NULL) LIMIT 1"""
        taken = 0
        with self._db:
            for model, request, reply in answers:
                if isinstance(request, str):
                    taken += self.parts.adopt(model, request, reply)
                    continue
                recipe = self._recipe_id(self.scope.recipe(model))
                values = {"model": model, "digest": digest_of(request), "recipe": recipe}
                taken += self._db.execute(query, values | {"body": json.dumps(reply.body)}).rowcount
        return taken

    def _outcome(self, original: int | None, found: Sequence[Any]) -> Outcome:
        """Return a row's outcome. A duplicate has its original's, unless it has its own answer."""
        status, body, code, why = found
        if original and (code or not why):
            query = f"SELECT {_OUTCOME} FROM {_JOINED} WHERE number = :number"
            first = self._db.execute(query, {"model": self.model, "number": original}).fetchone()
            status, body, code, why = first if first[-1] else found
        reply = Reply(status, json.loads(body)) if body else None
        return Outcome(reply, code, json.loads(why)) if why else NOT_RUN

    def _results(self, source: str, ordering: str) -> Iterator[tuple[Result, bool]]:
        fields = f"rows.number, original, typed, {REQUEST}, cells_and_numbers, {_OUTCOME}"
        fields = f"({_CHEAP_LABEL}), {fields}"
        query = f"SELECT {fields} FROM {source} {ordering}"
        for cheap, number, original, typed, *rest in self._db.execute(query, {"model": self.model}):
            stored, found = self._row(rest[:5], self._values(number, typed)), rest[5:]
            why = failure_of(stored.request.body)
            outcome = Outcome(None, UNREADABLE, why) if why else self._outcome(original, found)
            if cheap and outcome.code:
                outcome = Outcome(Reply(200, json.loads(cheap)))
            yield Result(number, stored, outcome), bool(original)

    def results(self) -> Iterator[Result]:
        """Yield every row's result, in input order."""
        return (result for result, _ in self._results(_JOINED, "ORDER BY rows.number"))

    def results_as_sent(self) -> Iterator[tuple[Result, bool]]:
        """Yield every row's result in the order of sending, with whether it is a duplicate."""
        self._schedule("TRUE", False)
        ordering = "WHERE rows.number = schedule.number ORDER BY turn"
        return self._results(f"schedule CROSS JOIN {_JOINED}", ordering)

    def wrote(self, sha256: str) -> bool:
        return bool(self._one("SELECT count(*) FROM outputs WHERE sha256 = ?", (sha256,)))

    def remember_output(self, *marks: str) -> None:
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO outputs VALUES (?)", zip(marks))
