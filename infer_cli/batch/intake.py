"""Make a request of everything in the input, and collect what is wrong with it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from infer_cli.batch import bedrock_file, json_file, openai_file, strict_json, verbatim
from infer_cli.batch.formats import Reader, kind_of
from infer_cli.batch.prompt import Index, Prompt, fold, listed, positions, unknown_columns
from infer_cli.batch.rows import MAX_COLUMNS, MAX_ROW_CHARACTERS, Number, Problems, Record, Row
from infer_cli.batch.source import Part
from infer_cli.batch.spec import BatchSpec
from infer_cli.errors import BadInput
from infer_cli.http.client import CHAT
from infer_cli.reporting import Reporter


def _needs_prompt(lead: str, header: Sequence[str]) -> BadInput:
    likely = [name for name in header if fold(name) in ("text", "body", "message", "question")]
    columns = f" Its columns are {listed(header)}." if header else ""
    return BadInput(
        f"{lead} --prompt.{columns}",
        f"For example: --prompt 'Sum up: {{{{ {fold(likely[0]) if likely else 'row'} }}}}'",
    )


class Intake:
    def __init__(self, job: BatchSpec, problems: Problems, reporter: Reporter) -> None:
        self._problems, self._reporter = problems, reporter
        self._prompt = None if job.prompt is None else Prompt(job.prompt)
        self.reader = Reader(job, problems, reporter)
        self._columns: dict[tuple[str, int], int] = {}
        self._shape = lru_cache(64)(self._work_out_shape)
        self._lacking: Counter[str] = Counter()
        self._first_lacking: dict[str, str] = {}
        self._left_out: set[str] = set()

    @property
    def header(self) -> list[str]:
        """Every record's columns, in the order they were met."""
        return [name for name, _ in self._columns]

    def _places(self, header: Iterable[str]) -> list[int]:
        seen: Counter[str] = Counter()
        places = []
        for name in header:
            seen[name] += 1
            places.append(self._columns.setdefault((name, seen[name]), len(self._columns)))
        if len(self._columns) > MAX_COLUMNS:
            raise BadInput(
                f"The input has more columns than the limit of {MAX_COLUMNS:,}.",
                "Keep those that the prompt needs.",
            )
        return places

    def _work_out_shape(self, prompt: Prompt, header: tuple[str, ...]) -> tuple[Index, list[int]]:
        return prompt.index(header), self._places(header)

    def _first_header(self, part: Part) -> Sequence[str]:
        with suppress(BadInput, StopIteration):
            return next(self.reader.records(part, ())).header
        return ()

    def _requests(self, part: Part) -> Iterator[tuple[int, Row]]:
        if kind_of(part) != "json":
            raise _needs_prompt(f"{part.name} needs", self._first_header(part))
        text, problems = self.reader.text(part), self._problems
        for line, record in json_file.objects(
            text, strict_json.DECODER, json_file.is_request, problems, self._reporter
        ):
            if not self._columns:
                if not (json_file.is_request(record) or record.keys() >= {"custom_id", "url"}):
                    lead = f"{part.name} holds no OpenAI Batch or Bedrock requests, so it needs"
                    raise _needs_prompt(lead, list(record))
                self._places(["recordId" if "modelInput" in record else "custom_id"])
            try:
                if "modelInput" in record:
                    yield line, bedrock_file.parse_request(record, self._left_out)
                else:
                    yield line, openai_file.parse_request(record)
            except ValueError as error:
                problems.add(line, str(error))

    def _row(self, prompt: Prompt, record: Record) -> Row:
        """Raises ValueError with the reason."""
        index, places = self._shape(prompt, record.header)
        for name in prompt.columns:
            if index[name] is None:
                self._lacking[name] += 1
                self._first_lacking.setdefault(name, self._problems.place(record.line))
        cells = [""] * (max(places) + 1)
        for place, value in zip(places, record.values, strict=True):
            cells[place] = verbatim.cell(value)
        content = prompt.render(index, record.header, record.values)
        if len(content) > 2 * MAX_ROW_CHARACTERS:
            raise ValueError(
                f"its prompt is over the limit of {2 * MAX_ROW_CHARACTERS:,} characters"
            )
        numbers = [(at, *cell.stored) for at, cell in enumerate(cells) if isinstance(cell, Number)]
        body = {"messages": [{"role": "user", "content": content}]}
        return Row(record.custom_id, CHAT, body, cells, numbers)

    def _records(self, prompt: Prompt, part: Part) -> Iterator[tuple[int, Row]]:
        for record in self.reader.records(part, prompt.columns):
            try:
                yield record.line, self._row(prompt, record)
            except ValueError as error:
                self._problems.add(record.line, str(error))

    def rows(self, parts: Iterable[Part]) -> Iterator[tuple[int, Row]]:
        """Each with the line on which it begins."""
        for part in parts:
            self._problems.file = part.name if part.member else None
            yield from self._records(self._prompt, part) if self._prompt else self._requests(part)
        if unknown := sorted(name for name in self._lacking if not positions(self.header, name)):
            error = unknown_columns(unknown, self.header)
            if not self._problems.found:
                raise error
            self._problems.found.append(f"{error.message} {error.fix}")
            return
        for name, count in self._lacking.items():
            self._reporter.note(
                f"{name!r} is missing from {count:,} of the records, first at "
                f"{self._first_lacking[name]}. It is empty in their prompts."
            )
        if self._left_out:
            names = ", ".join(sorted(self._left_out)[:20])
            self._reporter.note(f"These settings have no equivalent, and are left out: {names}.")
