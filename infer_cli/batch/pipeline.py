"""A batch from its input to its output: Source -> Record -> Request -> Result -> Sink.

Preparing a batch reads and checks the whole input, and changes no file.
"""

import heapq
import logging
import os
import random
import sqlite3
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, TypeVar

from infer_cli import extras
from infer_cli.batch import manifest, unchanged
from infer_cli.batch.arrow import frames
from infer_cli.batch.arrow.parts import Table, TableParts
from infer_cli.batch.journal import repeats
from infer_cli.batch.journal.spool import twin_key
from infer_cli.batch.journal.store import Journal
from infer_cli.batch.manifest import Making
from infer_cli.batch.parts import chunks, workload
from infer_cli.batch.parts.cutter import Cutter, Window
from infer_cli.batch.parts.document import key_of
from infer_cli.batch.parts.stage import Stage
from infer_cli.batch.protocol import schema
from infer_cli.batch.protocol.reply import Result, odd_vectors
from infer_cli.batch.protocol.request import Request, Row
from infer_cli.batch.readers.base import ReadContext, Source
from infer_cli.batch.readers.file_source import FileSource
from infer_cli.batch.readers.image_column import ImageColumn
from infer_cli.batch.readers.python_source import FrameSource, PythonSource
from infer_cli.batch.rows.intake import Intake
from infer_cli.batch.rows.record import NoRows, Problems
from infer_cli.batch.scope import Scope, hashed, root_and_part
from infer_cli.batch.scoring import Score, Truth
from infer_cli.batch.send.routing import Lanes
from infer_cli.batch.send.runner import RESUME, EarlyStop, Finished, Patience, Runner
from infer_cli.batch.send.sender import Sender
from infer_cli.batch.spec import BatchSpec, Labels, load_labels, with_settings
from infer_cli.batch.storage import Store, is_remote, scratch_folder
from infer_cli.batch.tally import Price, Tally
from infer_cli.batch.tokens import Workload, correction, workload_of
from infer_cli.batch.unchanged import ReadMore, Versions
from infer_cli.batch.writers import columns, finish
from infer_cli.batch.writers.base import OutputLayout
from infer_cli.batch.writers.destination import (
    Destination,
    FileOutput,
    NoOutput,
    Output,
    is_same_file,
)
from infer_cli.batch.writers.folder_output import FolderOutput, S3FolderOutput
from infer_cli.batch.writers.registry import FORMATS, check_room, rename_advice
from infer_cli.batch.writers.s3_output import S3Output
from infer_cli.batch.writers.update import LeftAlone, Update, mostly_gone
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.http.client import Lane
from infer_cli.http.replies import EMBEDDINGS, Json
from infer_cli.http.transport import NoReply
from infer_cli.reporting import Advance, Reporter
from infer_cli.runtime.features import features_of

T = TypeVar("T")
_log = logging.getLogger(__name__)
_REPORT_EVERY_SECONDS = 0.2


def sample(rows: Iterable[T], count: int, wanted: Callable[[T], bool] = lambda _: True) -> list[T]:
    """Draw random rows, in input order. A larger sample of an input holds every smaller one.

    It takes only rows that are `wanted`, unless none is.
    """
    chance = random.Random(0)
    ranked = ((not wanted(row), chance.random(), at, row) for at, row in enumerate(rows))
    drawn = heapq.nsmallest(count, ranked)
    in_order = sorted(drawn, key=lambda entry: entry[2])
    return [row for unwanted, _, _, row in in_order if unwanted == drawn[0][0]]


class Batch:
    def __init__(
        self,
        spec: BatchSpec,
        place: Destination,
        journal: Journal,
        reporter: Reporter,
        wanted: schema.Schema | None,
        labels: Labels | None = None,
    ) -> None:
        self.spec, self.destination, self.journal, self.reporter = spec, place, journal, reporter
        self.rows, self.tally, self.embeddings, self.schema = 0, Tally(), False, wanted
        self.layout = OutputLayout(
            header=[],
            fields=wanted.fields if wanted else {},
            labelled=bool(labels),
            embedded=spec.embed is not None,
            flatten=spec.flatten,
        )
        if isinstance(place, Output):
            place.fields = self.layout.fields
        self.models_named: set[str | None] = set()
        self.labels, self.routes = labels or {}, set[str]()
        self.features: set[str] = set()
        """What its requests ask for that not every engine can do."""
        self.chosen: Sequence[int] = ()
        """The places of its rows in the whole input, from 0."""
        self.rows_in_input, self.has_images = 0, False
        self.is_candidate = False
        """Whether it is one of those that `compare` runs on the same rows."""
        self.cutter: Cutter | None = None
        self._twins: set[bytes] = set()
        self.duplicates_in_input = 0
        """For a candidate, the rows of the whole input that would share another's answer."""
        self.truth: Truth | None = None
        self.score, self._unfinished = Score(None), 0
        self._advance: Advance | None = None
        if spec.agree is not None:
            journal.accept_cheap(spec.cheap_name, spec.agree)
        self.making, self.skipped = Making(), unchanged.Skipped()

    def leave_out_unchanged(self, inputs: Versions) -> set[str]:
        """Take the versions of the input's files, and name those that need not be read."""
        spec, place, scope = self.spec, self.destination, self.journal.scope
        # An image may have changed although the row that names it has not.
        if spec.must_read is None or spec.trial or spec.truth or spec.image:
            return set()
        if not isinstance(place, S3Output):
            return set()
        found = place.unchanged(self.making, scope, inputs, spec.retry_failed)
        self.skipped = unchanged.Skipped.of(place.made, set(found) - spec.must_read)
        self.journal.scope = scope._replace(skipped=self.skipped.rows)
        self.embeddings = self.skipped.embeddings
        return self.skipped.files

    @property
    def is_partitioned(self) -> bool:
        is_folder = isinstance(self.destination, Output) and self.destination.is_folder
        return is_folder and bool(self.layout.originals or (self.skipped.rows and not self.rows))

    def confine(self) -> None:
        """Tell an output in S3 which of its partitions this run is about."""
        if isinstance(self.destination, S3Output):
            self.destination.confine(self.journal, self.is_partitioned)

    def _check_skipped_are_by(self, model_id: str) -> None:
        if self.skipped.models - {model_id}:
            raise ReadMore(self.skipped.rows)

    def _checked(
        self, intake: Intake, source: Source, problems: Problems
    ) -> Iterator[tuple[str, Row]]:
        """Yield every good row of the input, with its place."""
        for line, row in intake.rows(source):
            (custom_id, route, _), place = row.request, problems.place(line)
            if isinstance(self.destination, NoOutput):
                self.destination.see(row, from_template=self.spec.template is not None)
            if not self.rows_in_input:
                self.embeddings = route == EMBEDDINGS
            if custom_id and (first := self.journal.earlier_place_of(custom_id, place)):
                problems.add(line, f"the {intake.header[0]} {custom_id!r} is also on {first}")
            elif self.embeddings != (route == EMBEDDINGS):
                problems.add(line, "embeddings and completions need a batch each")
            else:
                self.rows_in_input += 1
                self.journal.ledger.see(self.rows_in_input, problems.file or "", row.cells)
                if self.is_candidate:
                    self._count_duplicate(row.request)
                if self.spec.limit is None or self.rows_in_input <= self.spec.limit:
                    yield place, row

    def _count_duplicate(self, request: Request) -> None:
        if key := twin_key(with_settings(request, self.spec, None, self.labels)):
            self.duplicates_in_input += key in self._twins
            self._twins.add(key)

    def read(
        self, source: Source, images: ImageColumn, originals: TableParts, scratch: Path
    ) -> None:
        spec, problems = self.spec, Problems(source.name)
        context = ReadContext(spec, problems, self.reporter, originals, scratch=scratch)
        intake = Intake(context, images)
        wanted = self.schema.document if self.schema else None
        rows = enumerate(self._checked(intake, source, problems))
        drawn = None
        if spec.sample:
            drawn = sample(rows, spec.sample, lambda entry: intake.has_truth(entry[1][1]))
        with closing(context.worker):
            for at, (place, row) in drawn or rows:
                row = intake.take(row, place)
                body = row.request.body
                request = with_settings(row.request, spec, wanted, self.labels)
                row = row._replace(request=request)
                self.journal.add(self.cutter.cut(row) if self.cutter else row, place, at + 1)
                self.rows += 1
                self.features |= features_of(request.body)
                self.routes.add(request.route)
                if len(self.models_named) < 10:
                    self.models_named.add(str(body["model"]) if "model" in body else None)
        intake.report()
        problems.check()
        if not (self.rows or self.skipped.rows):
            raise NoRows(f"{problems.source} has no rows.")
        check_room(self.destination.suffix, self.rows)
        self.layout = self.layout._replace(header=intake.header, for_excel=context.from_excel)
        if self.cutter:
            self.lay_out_parts(self.cutter.chunking(intake.header))
            self.making.sections["chunk"] = self.cutter.summary
            check_room(self.destination.suffix, self.cutter.parts if self.layout.chunks else 0)
        self.has_images = intake.has_images or self.skipped.images
        self.chosen = [at for at, _ in drawn] if drawn else range(self.rows)
        if (
            self.rows and originals.rows == self.rows_in_input
        ):  # not so for a folder of mixed formats
            kept = originals if originals.rows == self.rows else originals.only(self.chosen)
            self.layout = self.layout._replace(originals=kept)
        if spec.flatten and (not self.layout.fields or self.destination.suffix == ".jsonl"):
            self.reporter.note(f"{flag('flatten')} changes only the columns of a schema's fields.")
        if spec.truth is not None:
            self.truth = intake.truth(spec.truth, list(self.layout.fields), self.labels)
            self.truth.check((row.cells for row in self.journal.rows()), self.reporter)
        _log.debug("Read %d rows. Their journal is %s.", self.rows, self.destination.journal_name)

    def lay_out_parts(self, chunking: chunks.Chunking | None) -> None:
        """Give the output a row for each chunk, or with None the column `parts`."""
        header = chunking.own(self.layout.header) if chunking else self.layout.header
        self.layout = self.layout._replace(header=header, chunks=chunking, in_parts=not chunking)

    def _lines(self, results: Iterable[Result]) -> Iterable[Result]:
        """Turn the rows' results into those that the output has a line for."""
        return chunks.expanded(results, self.layout.chunks, self.journal.parts)

    def _requests_left(self) -> tuple[int, float, int]:
        count = workload.count_unfinished if self.cutter else Journal.count_unfinished
        return count(self.journal, self.spec.retry_failed)

    @contextmanager
    def peeking(self, model_id: str) -> Iterator[None]:
        """Look at this model's answers. Before `claim`, that uses a copy of the journal."""
        before, self.journal.model = self.journal.model, model_id
        with ExitStack() as held:
            held.callback(setattr, self.journal, "model", before)
            if not self.journal.is_open:
                scratch = held.enter_context(scratch_folder())
                held.callback(lambda: self.journal.detach() if self.journal.is_open else None)
                self.destination.peek(self.journal, scratch / "journal")
            if model_id:
                repeats.refile_unshown(self.journal)
            yield

    def update(self) -> Update | None:
        """Plan the change to the output. Raise if it would lose or mix answers."""
        if not isinstance(self.destination, Output):
            return None
        return Update(self.destination, self.journal, self.layout)

    def keeps_rows(self, model_id: str) -> bool:
        """Say whether the output holds rows that this run leaves. Raise as `update` does."""
        with self.peeking(model_id):
            return bool((update := self.update()) and update.keeps_rows)

    def check_repeats(self, model_id: str, usd: float | None = None) -> None:
        """Refuse to harm the output, and say what will be paid for again. Nothing bills yet.

        `usd` is the estimate for all the rows that are to be sent, if their price is known.
        """
        self._check_skipped_are_by(model_id)
        with self.peeking(model_id):
            self.update()
            for notice in repeats.cheap_notices(self.journal):
                self.reporter.note(notice)
            for notice in (notices := repeats.notices(self.journal, self.is_candidate)):
                self.reporter.note(notice)
            if notices:
                self.reporter.note(repeats.price(self.workload(model_id), usd))

    def workload(self, model_id: str) -> Workload:
        """Estimate what is left to do for this model."""
        with self.peeking(model_id):
            left = self._requests_left()
            shared = self.journal.shared_tokens(self.spec.retry_failed)
            return workload_of(*left, self.journal.samples(), shared)

    def claim(self, beside_others: bool = False) -> None:
        """Take the journal and the output, which no other batch may then use.

        With `beside_others`, a batch with no output runs even while another has the same rows.
        """
        if self.journal.is_open:
            return
        if beside_others and isinstance(self.destination, NoOutput):
            self.destination.claim_beside_others(self.journal, self.reporter)
        else:
            self.destination.claim(self.journal, self.reporter)

    def unfinished_for(self, model_id: str) -> int:
        """Choose whose answers count, and say how many rows still need one."""
        self._check_skipped_are_by(model_id)
        self.claim()
        self.journal.model = model_id
        repeats.refile_unshown(self.journal)
        if self.layout.chunks:
            self.journal.parts.reopen_incomplete()
        self._unfinished = self.journal.count_unfinished(self.spec.retry_failed)[0]
        return self._unfinished

    def too_long_for(self, context: int) -> tuple[int, list[str]]:
        """Count the unfinished rows that look too long, and give the places of the first few."""
        if self.cutter:  # each was counted, and fits
            return 0, []
        bound = correction(self.journal.samples()).estimate_for(context)
        places = self.journal.longer_than(bound, self.spec.retry_failed)
        first = list(islice(places, 3))
        return len(first) + sum(1 for _ in places), first

    @contextmanager
    def progress(self) -> Iterator[Advance]:
        """Show the progress of sending. A stage holds this open, so that its rounds are one."""
        with ExitStack() as held:
            if not (advance := self._advance):
                advance = self._advance = held.enter_context(self.reporter.progress("Batch"))
                held.callback(setattr, self, "_advance", None)
            yield advance

    def run(
        self,
        sender: Sender,
        concurrency: Callable[[], int],
        patience: Patience,
        price: Price | None,
        check: Callable[[int], None],
        lanes: Callable[[], Sequence[Lane]] = tuple,
        only: list[int] | None = None,
    ) -> None:
        """Send the unfinished rows, or `only` those with these numbers.

        `check` gets the count done, every second, and may raise.
        """
        tally, now, due = self.tally, time.monotonic(), 0.0
        count = self._unfinished if only is None else len(only)
        total, began = tally.rows + count, tally.began or now
        tally.price, tally.began = tally.price or price, began
        requests, unit = tally.sent + count, "requests" if self.cutter else "rows"
        if self.cutter and only is None:
            requests = self._requests_left()[0]
        groups, grouped = self.journal.unfinished(self.spec.retry_failed, only)
        rows = Lanes(groups, lanes if grouped else tuple)

        stage = Stage(rows, lambda _: self.journal.parts, schema.violation)

        def shortest_is_refused(code: str) -> bool:
            with suppress(NoReply):
                reply = sender.send(self.journal.shortest(self.spec.retry_failed), again=False)
                return code == f"http_{reply.status}"
            return False

        # Once any row has an answer, the rest may each have a fault of their own.
        gate = EarlyStop(0 if self.journal.has_answer() else count, shortest_is_refused)
        with self.progress() as advance:

            def keep(replies: Finished) -> None:
                nonlocal due
                for number, _ in (finished := stage.rows_in(replies)):
                    rows.finished(number)
                self.journal.record(finished := gate.admit(finished))
                tally.add(replies if self.cutter else finished)
                tally.for_parts += len(replies) - len(finished) if self.cutter else 0
                tally.seconds = time.monotonic() - began
                if tally.seconds >= due or tally.rows == total:
                    # How many requests will combine the parts' answers is only estimated.
                    most = tally.sent if tally.rows == total else max(requests, tally.sent + 1)
                    advance(tally.sent, max(most, 1), tally.describe(most, unit))
                    due = tally.seconds + _REPORT_EVERY_SECONDS
                if tally.rows < total:
                    self._save(only_if_due=True)
                    check(tally.sent)

            Runner(sender, schema.violation, patience, self.reporter).run(stage, concurrency, keep)
            if stage.has_rows:
                keep([])
        tally.largest_round = max(tally.largest_round, (count, time.monotonic() - now))
        self._save()

    def _save(self, only_if_due: bool = False) -> None:
        if isinstance(self.destination, S3Output):
            self.destination.save(only_if_due)

    def records(self) -> Iterator[dict[str, Any]]:
        """Yield every row in input order: its own values, then the columns that an output adds.

        Values keep their types, and one that is missing is None. Read them before the batch closes.
        """
        self.claim()
        return columns.dicts(self._lines(self.journal.results()), self.layout)

    def table(self) -> Table:
        """Return the rows of `records` as an Arrow table."""
        extras.need("parquet", "A data frame")
        from infer_cli.batch.writers.arrow_tables import whole_table

        self.claim()
        return whole_table(self._lines(self.journal.results()), self.layout, self.reporter)

    def write(self, only_count: bool = False) -> Counter[str]:
        """Write the output, if there is one, and count the failures by kind."""
        odd = odd_vectors(lambda: self._lines(self.journal.results()))
        self.journal.record((result.number, outcome) for result, outcome in odd)
        self.journal.parts.forget(key_of(result.row.request) for result, _ in odd)
        failures, self.score = defaultdict[str, Counter[str]](Counter), Score(self.truth)

        def counted() -> Iterator[Result]:
            for result in self.journal.results():
                if code := result.outcome.code:
                    failures[self.journal.ledger.partition_at(result.number)][code] += 1
                if not self.embeddings:
                    self.score.add(result)
                yield result

        results = counted()
        if isinstance(self.destination, Output) and not only_count:
            self._write_to(self.destination, results, failures)
        deque(results, maxlen=0)
        return sum(failures.values(), self.skipped.failures)

    def _write_to(
        self, place: Output, results: Iterable[Result], failures: finish.Failures
    ) -> None:
        making = self.making
        making.embeddings, making.images = self.embeddings, self.has_images
        if self.tally.sent or not making.effort:  # a job's is known already
            making.effort = self.tally.effort()
        if (
            isinstance(place, S3Output)
            and self.skipped.rows
            and not making.inputs
            and place.is_up_to_date()
        ):
            return
        try:
            if isinstance(place, S3Output):
                place.lease.renew()
            update = Update(place, self.journal, self.layout)
            written = update.write(results, making.columns, self.reporter)
            finish.after_writing(
                place, self.journal, making, written, failures, self.is_partitioned
            )
            return
        except LeftAlone:
            raise
        except PermissionError as error:
            cause, fix = f"{error.strerror}.", "Close it wherever it is open, and check its rights."
        except OSError as error:
            cause, fix = f"{error.strerror or error}.", "Check the disk."
        except InferError as error:
            cause, fix = error.message, error.fix
        raise InferError(f"{place.name} was not written: {cause}", f"{fix} {RESUME}".strip())


def _destination(output: str | None, source: str | None, store: Store | None) -> Destination:
    """Choose and check the output. `source` is the input's path, or None for Python data."""
    if output is None:
        return NoOutput(source)
    if output == "-":
        raise BadInput("A batch cannot write to stdout, or it could not resume.", "Name a file.")
    suffix, is_folder = PurePath(output).suffix.lower(), output.endswith(("/", "\\"))
    if suffix in FORMATS.keys() - {".parquet"} if is_folder else suffix not in FORMATS:
        raise BadInput(f"{output} has no known format.", rename_advice())
    found: Output
    if is_remote(output) and store:
        found = (S3FolderOutput if is_folder else S3Output)(output, store)
    else:
        found = (FolderOutput if is_folder else FileOutput)(output)
    found.check(source)
    if extra := FORMATS[found.suffix].extra:
        extras.need(extra, f"Writing {found.suffix}")
    return found


@contextmanager
def _journal_for(place: Destination, reporter: Reporter) -> Iterator[Journal]:
    try:
        with ExitStack() as held:
            if isinstance(place, S3Output):
                held.callback(place.remove_copies)
            journal = held.enter_context(closing(Journal()))
            if isinstance(place, S3Output):
                held.callback(place.close, reporter)
            yield journal
    except sqlite3.Error as error:
        raise InferError(
            f"{place.journal_name} cannot be used: {error}.",
            f"Check that its disk and the temporary folder have room. {RESUME}",
        ) from None


def _folder_of(place: str) -> str:
    if is_remote(place):
        return place.rpartition("/")[0]
    return place if Path(place).is_dir() else str(Path(place).parent)


def _scope_of(spec: BatchSpec, place: Destination, store: Store | None) -> Scope:
    path = spec.input
    if not (isinstance(path, str) and isinstance(place, Output)) or path == "-":
        return Scope(trial=spec.trial)
    if is_remote(path):
        is_folder = path.endswith("/") or not (store and store.look(path))
    else:
        is_folder = Path(path).is_dir()
    return Scope(*root_and_part(path, is_folder, place.name, place.last_roots()), spec.trial)


def _check_is_no_input(spec: BatchSpec) -> None:
    for given in (spec.schema, spec.labels):
        if spec.output and isinstance(given, str) and is_same_file(Path(spec.output), given):
            raise BadInput(f"{spec.output} is also an input.", "Choose another output.")


def _refuse_to_empty(place: Output, scope: Scope) -> None:
    made = place.read_manifest()
    if any(manifest.last_run(made, name)["input"] == scope.root for name in made["partitions"]):
        raise mostly_gone(place, 0, sum(entry["rows"] for entry in made["partitions"].values()))


def _read(batch: Batch, store: Store | None, originals: TableParts) -> None:
    given, place, scope = batch.spec.input, batch.destination, batch.journal.scope
    path = given if isinstance(given, str) else None
    with scratch_folder() as scratch:
        source: Source
        if path is None:
            source = (FrameSource if frames.is_frame(given) else PythonSource)(given)
        else:
            leave_out = batch.leave_out_unchanged
            source = FileSource(path, store, place.is_ours, scratch, scope.part, leave_out)
        images = ImageColumn(scope.root if scope.part else _folder_of(path or "-"), store, scratch)
        batch.read(source, images, originals, scratch)
    if isinstance(source, FileSource):
        place.permissions, batch.making.inputs = source.permissions, source.versions
    if batch.is_partitioned:
        batch.making.columns = originals.columns()
    if batch.skipped.rows and isinstance(place, S3Output):
        if batch.rows and not batch.is_partitioned:
            raise ReadMore(batch.skipped.rows)
        unchanged.check_columns(place.made, batch.journal.scope, batch.making.columns)


@contextmanager
def prepared(
    spec: BatchSpec,
    reporter: Reporter,
    store: Store | None = None,
    window: Callable[[], Window] = Window,
    is_candidate: bool = False,
) -> Iterator[Batch]:
    """Read and check the input, and yield the batch.

    `store` is needed for s3:// addresses. `window` is called only for --chunk.
    """
    path = spec.input if isinstance(spec.input, str) else None
    place = _destination(spec.output, path, store)
    _check_is_no_input(spec)
    with _journal_for(place, reporter) as journal, scratch_folder() as kept:
        wanted = schema.load(spec.schema, reporter) if spec.schema is not None else None
        labels = load_labels(spec.labels, reporter) if spec.labels is not None else None
        batch = Batch(spec, place, journal, reporter, wanted, labels)
        batch.cutter = None if spec.chunk is None else Cutter(spec, window(), reporter)
        batch.is_candidate = is_candidate
        options = spec.recipe_options(wanted.document if wanted else None, batch.labels)
        batch.making.task = manifest.task_of(options, spec.encoding, hashed(options))
        journal.scope = _scope_of(spec, place, store)._replace(options=hashed(options))
        if isinstance(place, S3Output) and spec.must_read is not None:
            place.before_reading(journal.scope)
        try:
            _read(batch, store, TableParts(kept / "originals", notes_columns=True))
        except BadInput as error:
            if batch.skipped.rows:  # the fault may be none in the whole, such as a missing column
                raise ReadMore(batch.skipped.rows) from None
            if isinstance(error, NoRows) and isinstance(place, Output) and not journal.scope.part:
                _refuse_to_empty(place, journal.scope)
            raise
        batch.confine()
        yield batch


@contextmanager
def collecting(
    output: str, wanted: Json | None, rows: int, reporter: Reporter, store: Store | None
) -> Iterator[Batch]:
    """Yield an empty batch, for rows that were checked and answered elsewhere."""
    place = _destination(output, os.devnull, store)
    check_room(place.suffix, rows)
    if isinstance(place, S3Output):
        place.is_collecting = True
    with _journal_for(place, reporter) as journal:
        spec = BatchSpec(input=os.devnull, output=place.name)
        yield Batch(spec, place, journal, reporter, schema.Schema(wanted) if wanted else None)
