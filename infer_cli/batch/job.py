"""A batch from its input to its output. Making one checks everything, and changes no file."""

import os
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from infer_cli.batch import journal_file, output, schema, source
from infer_cli.batch.destination import Destination, destination
from infer_cli.batch.intake import Intake
from infer_cli.batch.journal.store import Journal
from infer_cli.batch.rows import Problems, Row
from infer_cli.batch.runner import RESUME, Finished, Patience, Runner
from infer_cli.batch.spec import BatchSpec, with_settings
from infer_cli.batch.store import Store
from infer_cli.batch.tally import Price, Tally
from infer_cli.batch.workload import Workload, correction, workload_of
from infer_cli.errors import BadInput, InferError
from infer_cli.http.client import EMBEDDINGS, Client, Json
from infer_cli.reporting import Reporter

_REPORT_EVERY_SECONDS = 0.2


def _scratch() -> TemporaryDirectory[str]:
    """Windows cannot delete a file that a failed reader holds, and that must not hide its error."""
    return TemporaryDirectory(prefix="infer-cli-", ignore_cleanup_errors=True)


def _check_room(place: Destination, rows: int) -> None:
    if place.suffix == ".xlsx" and rows > output.MAX_WORKBOOK_ROWS:
        raise BadInput(
            f"A workbook holds {output.MAX_WORKBOOK_ROWS:,} rows, and there are {rows:,}.",
            "End the output's name in .csv or .jsonl.",
        )


class Batch:
    def __init__(
        self,
        job: BatchSpec,
        place: Destination,
        journal: Journal,
        reporter: Reporter,
        wanted: schema.Schema | None,
    ) -> None:
        self.job, self.destination, self.journal, self.reporter = job, place, journal, reporter
        self.rows, self.tally, self.embeddings, self.schema = 0, Tally(), False, wanted
        self.shape = output.OutputLayout(place.suffix, [], wanted.fields if wanted else [], False)
        self.models_named: set[str | None] = set()
        self._unfinished = 0

    def read(self, parts: Iterable[source.Part]) -> None:
        job, problems = self.job, Problems("stdin" if self.job.input == "-" else self.job.input)
        intake = Intake(job, problems, self.reporter)
        wanted = self.schema.document if self.schema else None
        for line, row in intake.rows(parts):
            place = problems.place(line)
            if not self.rows:
                self.embeddings = row.route == EMBEDDINGS
            if row.custom_id and (first := self.journal.earlier_place_of(row.custom_id, place)):
                name = intake.header[0]
                problems.add(line, f"the {name} {row.custom_id!r} is also on {first}")
            elif self.embeddings != (row.route == EMBEDDINGS):
                problems.add(line, "embeddings and completions need a batch each")
            elif job.limit is None or self.rows < job.limit:
                self.journal.add(with_settings(row, job, wanted), place)
                self.rows += 1
                if len(self.models_named) < 10:
                    self.models_named.add(str(row.body["model"]) if "model" in row.body else None)
        problems.check()
        if not self.rows:
            raise BadInput(f"{problems.source} has no rows.")
        _check_room(self.destination, self.rows)
        self.shape = self.shape._replace(header=intake.header, for_excel=intake.reader.from_excel)

    @contextmanager
    def peeking(self, model_id: str) -> Iterator[None]:
        """Count this model's answers meanwhile: before `claim`, in a copy of the journal."""
        before, self.journal.model = self.journal.model, model_id
        with ExitStack() as held:
            held.callback(setattr, self.journal, "model", before)
            if not self.journal.is_open:
                scratch = held.enter_context(_scratch())
                journal_file.copy(self.destination.journal, copy := Path(scratch, "journal"))
                try:
                    self.journal.open(copy, Reporter())
                except BadInput as error:
                    message = error.message.replace(str(copy), str(self.destination.journal))
                    raise BadInput(message, error.fix) from None
                held.callback(self.journal.detach)
            yield

    def workload(self, model_id: str) -> Workload:
        """What is left to do for this model."""
        with self.peeking(model_id):
            left = self.journal.count_unfinished(self.job.retry_failed)
            return workload_of(*left, self.journal.samples())

    def claim(self) -> None:
        """Take the journal and the output, which no other batch may then use."""
        if not self.journal.is_open:
            self.destination.claim(self.journal, self.reporter)

    def unfinished_for(self, model_id: str) -> int:
        """Choose whose answers count, and say how many rows still need one."""
        self.claim()
        self.journal.model = model_id
        self._unfinished = self.journal.count_unfinished(self.job.retry_failed)[0]
        return self._unfinished

    def too_long_for(self, context: int) -> tuple[int, list[str]]:
        """How many unfinished rows look too long, and where the first few are."""
        bound = correction(self.journal.samples()).estimate_for(context)
        places = self.journal.longer_than(bound, self.job.retry_failed)
        first = list(islice(places, 3))
        return len(first) + sum(1 for _ in places), first

    def run(
        self,
        client: Client,
        concurrency: Callable[[], int],
        patience: Patience,
        price: Price | None,
        check: Callable[[int], None],
        prepare: Callable[[Row], None] = lambda first: None,
    ) -> None:
        """`check` is told how many rows are done, every second at least, and may raise."""
        tally, total, began, due = self.tally, self._unfinished, time.monotonic(), 0.0
        tally.price = price
        with self.reporter.progress("Batch") as advance:

            def keep(finished: Finished) -> None:
                nonlocal due
                self.journal.record(finished)
                tally.add(finished)
                tally.seconds = time.monotonic() - began
                if tally.seconds >= due or tally.sent == total:
                    advance(tally.sent, total, tally.describe(total))
                    due = tally.seconds + _REPORT_EVERY_SECONDS
                if tally.sent < total:
                    check(tally.sent)

            if total > 1:
                prepare(next(self.journal.unfinished(self.job.retry_failed))[1])
            rows = self.journal.unfinished(self.job.retry_failed)
            Runner(client, self.schema, patience, self.reporter).run(rows, concurrency, keep)

    def write(self) -> Counter[str]:
        """Counts the failures by kind."""
        place = self.destination
        try:
            with place.replacing(self.journal, self.reporter) as draft:
                return output.write(draft, self.journal.outcomes(), self.shape, self.reporter)
        except PermissionError as error:
            cause, fix = f"{error.strerror}.", "Close it wherever it is open, and check its rights."
        except OSError as error:
            cause, fix = f"{error.strerror or error}.", "Check the disk."
        except InferError as error:
            cause, fix = error.message, error.fix
        raise InferError(f"{place.name} was not written: {cause}", f"{fix} {RESUME}".strip())


@contextmanager
def _journal_for(place: Destination) -> Iterator[Journal]:
    try:
        with closing(Journal()) as journal:
            yield journal
    except sqlite3.Error as error:
        raise InferError(
            f"{place.journal} cannot be used: {error}.",
            f"Check that its disk and the temporary folder have room. {RESUME}",
        ) from None


@contextmanager
def prepared(job: BatchSpec, reporter: Reporter, store: Store | None = None) -> Iterator[Batch]:
    """`store` is needed for s3:// addresses."""
    place = destination(job.output, job.input, store)

    def choose(names: list[str]) -> list[str]:
        names = [name for name in names if not place.is_ours(job.input, name)]
        return source.members(job.input, names, job.prompt is None, reporter)

    with _journal_for(place) as journal:
        wanted = schema.load(job.schema, reporter) if job.schema is not None else None
        batch = Batch(job, place, journal, reporter, wanted)
        with _scratch() as scratch:
            batch.read(source.parts(job.input, store, choose, Path(scratch)))
        yield batch


@contextmanager
def collecting(
    name: str,
    shape: output.OutputLayout,
    wanted: Json | None,
    rows: int,
    reporter: Reporter,
    store: Store | None,
) -> Iterator[Batch]:
    """An empty batch, for rows that were checked and answered elsewhere."""
    job = BatchSpec(input=os.devnull, output=name)
    _check_room(place := destination(name, job.input, store), rows)
    with _journal_for(place) as journal:
        batch = Batch(job, place, journal, reporter, schema.Schema(wanted) if wanted else None)
        batch.shape = batch.shape._replace(header=shape.header, for_excel=shape.for_excel)
        yield batch
