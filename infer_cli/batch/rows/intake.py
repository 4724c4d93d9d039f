"""Turn every record of a source into a row, and collect what is wrong with them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial

from infer_cli.batch.media import pictures
from infer_cli.batch.protocol import schema
from infer_cli.batch.protocol.request import (
    Request,
    Row,
    chat_request,
    embedding_request,
    failure_of,
    with_meta,
)
from infer_cli.batch.readers import bedrock_batch, openai_batch
from infer_cli.batch.readers.base import ReadContext, Source
from infer_cli.batch.readers.image_column import ImageColumn
from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.record import MAX_COLUMNS, Cell, Picture, Record, Unreadable
from infer_cli.batch.rows.template import (
    Index,
    Prompt,
    listed,
    means,
    needs_prompt,
    numbered,
    positions,
    unknown_columns,
)
from infer_cli.batch.rows.template_values import is_blank
from infer_cli.batch.scoring import Truth, is_given
from infer_cli.batch.tokens import count_images
from infer_cli.errors import BadInput, flag
from infer_cli.http.replies import CHAT, Json

# Engines turn these into the tokens that end a turn, begin one or stand for an image.
_CONTROL_TOKEN = re.compile(
    r"<\|(im_(start|end|sep|user|assistant|system|middle)|endoftext|startoftext|eo[tm](_id)?"
    r"|\w+_of_(text|role)|\w+_header_id|header_(start|end)|python_tag|start|end|message|channel"
    r"|constrain|call|return|user|assistant|system|observation|image|vision_(start|end)"
    r"|(image|video|vision)_pad)\|>"
    r"|<\uff5c[^\uff5c]{1,30}\uff5c>|<(start|end)_of_(turn|image)>|<\|(turn|channel)>"
    r"|<(turn|channel)\|>|\[/?(INST|SYSTEM_PROMPT)\]"
)
_UNREADABLE = "cannot be used. They are not sent, and the output gives the reason for each."
_NO_IMAGE = "have no image to show, and are sent with their text alone."
_RESPONSES = "are for /v1/responses. They are sent as chat completions, and answered in that form."


def _check_no_control_token(texts: Iterable[str]) -> None:
    for text in texts:
        if found := _CONTROL_TOKEN.search(text):
            raise Unreadable(
                f"it holds {found[0]}, which a model may take as a control token and not as text; "
                "remove it, or put a space inside it"
            )


def _check_chat(messages: list[Json]) -> None:
    """Raise Unreadable if the messages of a ready-made request must not be sent."""
    asked = []
    for message in messages:
        content = message.get("content")
        parts = content if isinstance(content, list) else [content]
        texts = [str(p.get("text", p) if isinstance(p, dict) else p) for p in parts]
        _check_no_control_token(texts)
        if message["role"] == "user":
            asked.append(texts)
    if asked and all(is_blank(text) for texts in asked for text in texts):
        raise Unreadable("its user message is blank")


def _cells_and_values(record: Record, places: list[int]) -> tuple[list[str], list[object] | None]:
    """Return a record's text and values in the output's order, or raise ValueError."""
    width = max(places, default=-1) + 1
    cells, all_text = [""] * width, len(places) == width
    values: list[object] = [None] * width
    for name, place, value in zip(record.header, places, record.values, strict=True):
        if type(value) is str:
            cells[place] = values[place] = value
            continue
        all_text = False
        try:
            cells[place] = json_values.text_of(
                json_values.from_python(value) if record.native else value
            )
        except ValueError as error:
            raise ValueError(f"in {name!r}, {error}") from None
        values[place] = value if record.native else json_values.to_python(value)
    return cells, None if all_text else values


class _Unopened(Row):
    """A row whose documents or images are not read yet. It is known by its other cells."""

    open: Callable[[], Row]


class _Sightings(dict[str, tuple[int, str]]):
    """How often each thing has been met, and the place where it was first."""

    def add(self, what: str, place: str) -> None:
        count, first = self.get(what, (0, place))
        self[what] = count + 1, first


def _failed(request: Request, reason: object) -> Request:
    return request._replace(body=with_meta(request.body, unreadable=str(reason)))


class Intake:
    def __init__(self, context: ReadContext, images: ImageColumn) -> None:
        self._context, self._problems, self._images = context, context.problems, images
        template, self._option = context.spec.template, context.spec.template_option
        self._prompt = None if template is None else Prompt(template, self._option)
        self._columns: dict[tuple[str, int], int] = {}
        self._layout = lru_cache(64)(self._layout_of)
        self._lacking, self._noticed = _Sightings(), _Sightings()
        self._opens_late = False
        self.has_images = False

    @property
    def header(self) -> list[str]:
        """Every record's columns, in the order in which they were met."""
        return [name for name, _ in self._columns]

    def _places(self, header: Iterable[str]) -> list[int]:
        places = [self._columns.setdefault(key, len(self._columns)) for key in numbered(header)]
        if len(self._columns) > MAX_COLUMNS:
            raise BadInput(
                f"The input has more columns than the limit of {MAX_COLUMNS:,}.",
                "Keep those that the prompt needs.",
            )
        return places

    def _layout_of(self, prompt: Prompt, header: tuple[str, ...]) -> tuple[Index, list[int]]:
        return prompt.index(header), self._places(header)

    def _from_requests(self, source: Source) -> Iterator[tuple[int, Row]]:
        problems = self._problems
        for line, given in source.requests(self._context):
            is_bedrock = "modelInput" in given
            if not self._columns:
                if not (openai_batch.is_request(given) or given.keys() >= {"custom_id", "url"}):
                    name = problems.file or problems.source
                    lead = f"{name} holds no OpenAI Batch or Bedrock requests, so it needs"
                    raise needs_prompt(lead, list(given))
                self._places(["recordId" if is_bedrock else "custom_id"])
            try:
                request = (bedrock_batch if is_bedrock else openai_batch).parse_request(given)
                schema.of_request(request.body)
            except ValueError as error:
                problems.add(line, str(error))
            except BadInput as error:
                problems.add(line, error.message.removesuffix("."))
            else:
                name = request.custom_id or ""
                if openai_batch.is_for_responses(given):
                    self._noticed.add(_RESPONSES, problems.place(line))
                try:
                    if request.route == CHAT:
                        _check_chat(request.body["messages"])
                except Unreadable as error:
                    request = _failed(request, error)
                yield line, Row(request, [name], (), None if name else [None])

    def _check_whole(self, prompt: Prompt, record: Record) -> None:
        """Fail a row that needs something which its reader could not read."""
        image, header = self._context.spec.image, record.header
        for reason, column in record.missing:
            is_shown = column is not None and image and means(image, column, header)
            if column is None or is_shown or prompt.uses(column, header):
                raise Unreadable(reason)

    def _pictures(self, prompt: Prompt, record: Record) -> Sequence[Picture]:
        column, found = self._context.spec.image, record.pictures
        if column is None and not found:
            prompt.check_varies()
        at = positions(record.header, column) if column else []
        if column and found is None:
            found = self._images.pictures_in(
                record.values[at[0]] if at else None, self._context.worker
            )
        pictures.check_together(found or ())
        return found or ()

    def _request(self, prompt: Prompt, index: Index, record: Record) -> Request:
        embeds, custom_id = self._context.spec.embed is not None, record.custom_id
        try:
            self._check_whole(prompt, record)
            shown = self._pictures(prompt, record)
            lacks_image = bool(self._context.spec.image) and record.pictures is None and not shown
            rendered = prompt.render(index, record, needs_text=lacks_image)
            if lacks_image and rendered.is_blank:
                raise Unreadable("it has no image")
            if embeds:
                if shown or rendered.is_blank:
                    raise Unreadable("it has no text to embed")
                return embedding_request(custom_id, rendered.text)
            if rendered.is_blank and not shown:
                raise Unreadable("the text that the prompt needs is blank or missing")
            _check_no_control_token(rendered.inserted)
            return chat_request(custom_id, rendered.text, shown)
        except Unreadable as error:
            return self._failed_request(record, error)

    def _failed_request(self, record: Record, reason: object) -> Request:
        make = chat_request if self._context.spec.embed is None else embedding_request
        return _failed(make(record.custom_id, ""), reason)

    def _open_row(self, prompt: Prompt, record: Record, file: str | None, unit: str) -> Row:
        try:
            record = record.rest() if record.rest else record
        except Unreadable as error:
            record = record.lacking(str(error))
        try:
            return self._build_row(prompt, record, self._request)
        except ValueError as error:
            self._problems.file, self._problems.unit = file, unit  # a sample is opened last
            self._problems.add(record.line, str(error))
            return Row(self._failed_request(record, error), [])

    def _row(self, prompt: Prompt, record: Record) -> Row:
        """Make a record's row, or raise ValueError. Its documents are opened later, by `take`."""
        index, _ = self._layout(prompt, record.header)
        for name in prompt.columns:
            if index[name] is None:
                self._lacking.add(name, self._problems.place(record.line))
        if not (record.rest or self._context.spec.image):
            return self._build_row(prompt, record, self._request)
        self._opens_late = True
        row = _Unopened(
            *self._build_row(prompt, record, lambda *_: self._failed_request(record, "not opened"))
        )
        row.open = partial(self._open_row, prompt, record, self._problems.file, self._problems.unit)
        return row

    def _build_row(
        self, prompt: Prompt, record: Record, ask: Callable[[Prompt, Index, Record], Request]
    ) -> Row:
        index, places = self._layout(prompt, record.header)
        cells, values = _cells_and_values(record, places)
        numbers = [(at, *c.excel) for at, c in enumerate(cells) if isinstance(c, Cell) and c.excel]
        return Row(ask(prompt, index, record), cells, numbers, values)

    def _from_records(self, prompt: Prompt, source: Source) -> Iterator[tuple[int, Row]]:
        self._context.wanted, self._context.fixed_prompt = prompt.columns, prompt.is_fixed
        for record in source.records(self._context):
            try:
                yield record.line, self._row(prompt, record)
            except ValueError as error:
                self._problems.add(record.line, str(error))

    def take(self, row: Row, place: str) -> Row:
        """Finish a row that the run takes. The documents of the others are never opened."""
        row = row.open() if isinstance(row, _Unopened) else row
        self.has_images |= bool(count_images(row.request))
        if failure_of(row.request.body):
            self._noticed.add(_UNREADABLE, place)
        elif self._context.spec.image and not count_images(row.request):
            self._noticed.add(_NO_IMAGE, place)
        return row

    def report(self) -> None:
        unknown = self._prompt.keys.never_found if self._prompt else []
        if unknown and not self._problems.found:
            where = " in this trial" if self._opens_late and self._context.spec.trial else ""
            raise BadInput(
                f"{flag(self._option)} uses {listed(unknown)}, which no record{where} has.",
                f'Check its spelling, or write {{{{ {unknown[0]} | default("") }}}}.',
            )
        for what, (count, first) in self._noticed.items():
            self._context.reporter.note(f"{count:,} of the rows, first at {first}, {what}")

    def has_truth(self, row: Row) -> bool:
        """Say whether a row has a truth. Every row does if none is asked for."""
        if (column := self._context.spec.truth) is None:
            return True
        return any(
            is_given(row.cells[at]) for at in positions(self.header[: len(row.cells)], column)
        )

    def truth(self, column: str, fields: list[str], labels: Iterable[str]) -> Truth:
        found, prompt = Truth(column, self.header, fields, labels), self._prompt
        if prompt and (prompt.prints_row or positions(list(prompt.columns), column)):
            raise BadInput(
                f"The prompt would show the model {column!r}, which is the truth.",
                "Name the other columns in the prompt, as in {{ text }}.",
            )
        return found

    def rows(self, source: Source) -> Iterator[tuple[int, Row]]:
        """Yield each row with the line on which it begins. Those that are to run need `take`."""
        prompt, reporter = self._prompt, self._context.reporter
        yield from self._from_records(prompt, source) if prompt else self._from_requests(source)
        image = self._context.spec.image
        if image and self.header and not positions(self.header, image):
            raise BadInput(
                f"The input has no column {image!r} for {flag('image')}.",
                f"Its columns are {listed(self.header)}.",
            )
        if unknown := sorted(name for name in self._lacking if not positions(self.header, name)):
            error = unknown_columns(self._option, unknown, self.header)
            self._problems.check(f"{error.message} {error.fix}")
            raise error
        for name, (count, first) in self._lacking.items():
            reporter.note(
                f"{name!r} is missing from {count:,} of the records, first at {first}. "
                "It counts as empty there."
            )
