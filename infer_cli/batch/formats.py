"""Tell what kind of file a part is, and read its records. Each reader loads when it is needed."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Literal

from infer_cli.batch import json_file, table, verbatim
from infer_cli.batch.prompt import positions
from infer_cli.batch.rows import Problems, Record
from infer_cli.batch.source import DOCUMENTS, JSON, Part, suffix_of
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.text import Text, start_of
from infer_cli.errors import BadInput
from infer_cli.reporting import Reporter

Kind = Literal["table", "json", "workbook", "mbox", "message", "document"]
_JSON = re.compile(r"\s*(```\w*\s*)?(\{|\[\s*[{\]]|\[\s*$)")
_ENVELOPE = re.compile(r"\s*From \S*.*\d:\d\d.*[\r\n]+[\w-]+:")
_HEADERS = re.compile(r"([!-9;-~]+:.*\n([ \t].*\n)*)+")


def _looks_like_mail(start: str) -> bool:
    block = _HEADERS.match(start.replace("\r\n", "\n"))
    names = set(re.findall(r"(?m)^([\w-]+):", block[0].lower())) if block else set()
    return len(names & {"from", "subject", "date", "received", "mime-version", "message-id"}) > 1


def kind_of(part: Part) -> Kind:
    raw, suffix = start_of(part), suffix_of(part.name)
    start = raw.decode(json.detect_encoding(raw), "replace")
    if raw.startswith(b"PK\x03\x04"):
        return "workbook"
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        return "table"  # which says what it is
    if suffix == ".eml":
        return "message"
    if part.member and suffix in DOCUMENTS:
        return "document"
    tabular = suffix in (".csv", ".tsv")
    if suffix in (".mbox", ".mbx") or (not tabular and _ENVELOPE.match(start)):
        return "mbox"
    if not tabular and _looks_like_mail(start):
        return "message"
    if part.member and not suffix:
        return "document"
    return "json" if suffix in JSON or _JSON.match(start) else "table"


class Reader:
    def __init__(self, job: BatchSpec, problems: Problems, reporter: Reporter) -> None:
        self.job, self.problems, self.reporter = job, problems, reporter
        self.from_excel = False
        """Whether the input was saved as Excel and Windows save."""

    def text(self, part: Part) -> Text:
        text = Text(part, self.job.encoding, self.reporter)
        self.from_excel |= text.encoding != "utf-8"
        return text

    def _table(self, text: Text, wanted: Collection[str]) -> Iterator[Record]:
        found = table.Table(text.lines(), wanted, self.problems)
        header, layout = tuple(found.header), found.layout
        if layout.separator == "\t" and table.quotes_are_text(text.lines, len(header)):
            found.quoted = False
        if layout.skipped:
            self.reporter.note(f"The header is row {layout.skipped + 1}; those above are left out.")
        return (Record(line, header, cells) for line, cells in found)

    def _json(self, text: Text, wanted: Collection[str]) -> Iterator[Record]:
        def fits(keys: Collection[str]) -> bool:
            return all(positions(list(keys), name) for name in wanted)

        found = json_file.objects(text, verbatim.RECORDS, fits, self.problems, self.reporter)
        for line, record in found:
            if "modelInput" in record or (
                "custom_id" in record and isinstance(record.get("body"), dict)
            ):
                raise BadInput(
                    f"--prompt is for CSV and other records, and {text.part.name} holds requests.",
                    "Leave --prompt out.",
                )
            if record:
                yield Record(line, tuple(record), list(record.values()))

    def _single(self, part: Part, kind: Kind) -> Iterator[Record]:
        if kind == "document":
            try:
                yield Record(0, ("text",), [self.text(part).whole().rstrip("\n")])
            except ValueError as error:
                self.problems.add(0, str(error))
        else:
            from infer_cli.batch import mail

            yield from mail.read(part, kind == "mbox", self.problems)

    def records(self, part: Part, wanted: Collection[str]) -> Iterator[Record]:
        kind = kind_of(part)
        self.problems.unit = "row" if kind == "workbook" else "line"
        if kind == "workbook":
            from infer_cli.batch import workbook

            self.from_excel = True
            return workbook.read(part, self.job.sheet, wanted, self.problems, self.reporter)
        if self.job.sheet is not None and not part.member:
            raise BadInput(f"{part.name} is not a workbook.", "Leave --sheet out.")
        if kind in ("table", "json"):
            return (self._table if kind == "table" else self._json)(self.text(part), wanted)
        found = self._single(part, kind)
        if not part.member:
            return found
        name = None if kind == "mbox" else part.name
        return (Record(r.line, ("file", *r.header), [part.name, *r.values], name) for r in found)
