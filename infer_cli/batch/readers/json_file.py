"""Find the objects in JSON: one a line, one after another, in an array or in a wrapping object."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.readers.openai_batch import is_request, refuse_request
from infer_cli.batch.readers.text import TextFile, preview
from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.record import MAX_COLUMNS, MAX_ROW_CHARACTERS, Problems, Record
from infer_cli.batch.rows.template import is_identifier, positions
from infer_cli.errors import BadInput
from infer_cli.http.replies import Json

_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_TOO_LONG = f"it is over the limit of {MAX_ROW_CHARACTERS:,} characters"
_LONGEST_TOKEN = 64
Keys = tuple[str, ...]
Fits = Callable[[Collection[str]], bool]
"""Whether objects with these keys are the ones that are wanted."""
_SUFFIXES = (".jsonl", ".ndjson", ".json")
_START = re.compile(r"\s*(\{|\[\s*[{\]]|\[\s*$)")
_WRAPPERS = 3
_STATUSES = ("ok", "success")
_OF_A_REPLY = re.compile(r"(?i)(request|trace|correlation)[_-]?id|data|results|records|rows")
"""The keys of an API's reply, which is no record although it may have an id."""
_NOT_OBJECT = 'each record must be a JSON object, such as {"text": "…"}'


class Scanner:
    """A reader of JSON values from text that comes in pieces. It tracks the line and column."""

    def __init__(self, pieces: Iterator[str], decoder: json.JSONDecoder) -> None:
        self._pieces, self._decoder = pieces, decoder
        self._text, self._at = "", 0
        self.line, self.column = 1, 0

    def _more(self) -> bool:
        """Double the text that is held, so that a long value is parsed only a few times over."""
        held, added = [self._text[self._at :]], 0
        while added <= len(held[0]) and (piece := next(self._pieces, "")):
            held.append(piece)
            added += len(piece)
        if added:
            self._text, self._at = "".join(held), 0
        return added > 0

    def _move(self, to: int) -> None:
        if lines := self._text.count("\n", self._at, to):
            self.line += lines
            self.column = to - self._text.rindex("\n", self._at, to) - 1
        else:
            self.column += to - self._at
        self._at = to

    def peek(self) -> str:
        """Skip blanks, and return the next character, or nothing at the end."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            self._move(blank.end() if blank else self._at)
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def at(self, starts: tuple[str, ...]) -> bool:
        if len(self._text) - self._at < _LONGEST_TOKEN:
            self._more()
        return self._text.startswith(starts, self._at)

    def take(self, mark: str) -> bool:
        if found := self.peek() == mark:
            self._move(self._at + 1)
        return found

    def skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0:
            self._move(len(self._text))
            if not self._more():
                return
        self._move(end + 1)

    def _reason(self, error: json.JSONDecodeError) -> str:
        if lines := self._text.count("\n", self._at, error.pos):
            return f"{error.msg} (line {self.line + lines}, column {error.colno})"
        return f"{error.msg} (column {self.column + error.pos - self._at + 1})"

    def value(self) -> Any:
        """Read one value, or raise ValueError with the reason and stay in place."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except RecursionError:
                raise ValueError(json_values.TOO_DEEP) from None
            except json.JSONDecodeError as error:
                near_end = error.pos + _LONGEST_TOKEN > len(self._text)
                cut = near_end or error.msg.startswith("Unterminated")
                if cut and len(self._text) - self._at > MAX_ROW_CHARACTERS:
                    raise ValueError(_TOO_LONG) from None
                if not (cut and self._more()):
                    raise ValueError(f"it is not valid JSON: {self._reason(error)}") from None
                continue
            if end - self._at > MAX_ROW_CHARACTERS:
                raise ValueError(_TOO_LONG)
            # A number may go on in the next piece.
            if end + 2 < len(self._text) or not self._more():
                json_values.check_depth(value)
                self._move(end)
                return value


def _skip_comments(scanner: Scanner) -> str:
    """Skip comment lines, and return the next character."""
    while (mark := scanner.peek()) in ("#", "/") and scanner.at(("#", "//")):
        scanner.skip_line()
    return mark


def _walk(scanner: Scanner, path: Keys = ()) -> Iterator[tuple[Keys, int | None, Any]]:
    """Yield each item of the lists in an object with its line, and other values with None."""
    if len(path) < _WRAPPERS and scanner.take("{"):
        while not scanner.take("}"):
            if not isinstance(key := scanner.value(), str) or not scanner.take(":"):
                raise ValueError("it is not valid JSON: a key and a colon are expected")
            yield from _walk(scanner, (*path, key))
            scanner.take(",")
    elif scanner.take("["):
        while not scanner.take("]"):
            yield path, scanner.line, scanner.value()
            scanner.take(",")
    else:
        yield path, None, scanner.value()


def _is_record(
    name: str, own: list[str], lists: dict[Keys, set[str]], wanted: Collection[str]
) -> bool:
    """Say whether an object is itself the record, as a ticket with a list of comments is."""

    def count(keys: Collection[str]) -> int:
        return sum(bool(positions(list(keys), column)) for column in wanted)

    best = max(lists, key=lambda path: count(lists[path]))
    own = [key for key in own if key != best[0]]
    if count(own) != count(lists[best]) or (wanted and not count(own)):
        return count(own) > count(lists[best])
    has_id = any(is_identifier(key) and not _OF_A_REPLY.fullmatch(key) for key in own)
    has_content = bool(wanted) or not all(map(is_identifier, own))
    if has_id and has_content and not any(_OF_A_REPLY.fullmatch(path[-1]) for path in lists):
        return True
    if wanted:
        raise BadInput(
            f"{name} has the prompt's columns both itself and in its list {'.'.join(best)!r}.",
            "If each file is one record, end its name in .jsonl. For those in the list: "
            f"jq '.{'.'.join(best)}' FILE | infer-cli batch - …",
        )
    return False


def _wrapped_at(
    text: TextFile, decoder: json.JSONDecoder, fits: Fits, wanted: Collection[str] | None
) -> Keys | None:
    """Find the keys that lead to the records, if the file is one object with a list of them.

    `wanted` has the prompt's columns, and is None for requests.
    """
    scanner, name = Scanner(text.pieces(), decoder), text.file.name
    if _skip_comments(scanner) != "{":
        return None
    sizes: Counter[str] = Counter()
    lists: dict[Keys, set[str]] = {}
    statuses: set[str] = set()
    try:
        for path, line, value in _walk(scanner):
            sizes[path[0]] = sizes[path[0]] + 1 if line or path[1:] else 1
            if not (line or path[1:]) and str(value).lower() in _STATUSES:
                statuses.add(path[0])
            if line and isinstance(value, dict):
                lists.setdefault(path, set()).update(value)
            if max(len(sizes), len(lists), len(lists.get(path, ()))) > MAX_COLUMNS:
                return None
        if _skip_comments(scanner):
            return None
    except ValueError:
        # Reading it for real will say where it breaks.
        return next((path for path, keys in lists.items() if fits(keys) and not fits(sizes)), None)
    by_line = text.file.suffix in (".jsonl", ".ndjson")
    if is_request(sizes) or (by_line and fits(sizes)):
        return None
    own = [key for key in sizes if key not in statuses]
    if lists and wanted is not None and _is_record(name, own, lists, wanted):
        return None
    fitting = [path for path, keys in lists.items() if fits(keys)]
    if len(fitting) > 1:
        raise BadInput(
            f"{name} has several lists of records: {', '.join(map('.'.join, fitting[:10]))}.",
            f"Pick one, as in: jq '.{'.'.join(fitting[0])}' FILE | infer-cli batch - …",
        )
    if fitting or (lists and not fits(sizes)):
        return fitting[0] if fitting else max(lists, key=lambda path: sizes[path[0]])
    if len(set(sizes.values())) == 1 and min(sizes.values()) > 1:
        raise BadInput(
            f"{name} is one object of columns, or of records by name, and not a list of records.",
            'Save it as a list of objects. In pandas that is to_json(orient="records").',
        )
    return None


def _unwrapped(scanner: Scanner, wanted: Keys, problems: Problems) -> Iterator[tuple[int, Any]]:
    _skip_comments(scanner)
    try:
        yield from ((line, item) for path, line, item in _walk(scanner) if line and path == wanted)
    except ValueError as error:
        problems.add(scanner.line, str(error))


def _recover(scanner: Scanner) -> bool:
    """Go to the next record that is indented as the broken one is, and say if there is one."""
    column = scanner.column
    scanner.skip_line()
    while (mark := scanner.peek()) and not (mark in "{[" and scanner.column <= column):
        scanner.skip_line()
    return bool(mark)


def _top_level_values(scanner: Scanner, problems: Problems) -> Iterator[tuple[int, Any]]:
    arrays, opened = _skip_comments(scanner) == "[", 0
    while _skip_comments(scanner):
        line = scanner.line
        if arrays and not opened and scanner.take("["):
            opened = line
        elif opened and scanner.take("]"):
            opened = 0
        elif not scanner.take(","):
            try:
                yield line, scanner.value()
            except ValueError as error:
                problems.add(line, str(error))
                if not _recover(scanner):
                    return
    if opened:
        problems.add(opened, "the list that begins here is never closed: the file is cut short")


def _objects(
    file: InputFile, decoder: json.JSONDecoder, fits: Fits, context: ReadContext
) -> Iterator[tuple[int, Json]]:
    """Yield each object with the line on which it begins."""
    text, problems, reporter = context.data(file), context.problems, context.reporter
    scanner = Scanner(text.pieces(), decoder)
    wanted = None if fits is is_request else context.wanted
    if path := _wrapped_at(text, decoder, fits, wanted):
        reporter.note(f"The records of {text.file.name} are those under {'.'.join(path)!r}.")
    found = _unwrapped(scanner, path, problems) if path else _top_level_values(scanner, problems)
    for line, value in found:
        if isinstance(value, dict):
            yield line, value
        else:
            problems.add(line, _NOT_OBJECT)


def _evidence(file: InputFile, start: bytes) -> Evidence:
    if file.suffix in _SUFFIXES:
        return Evidence.NAME
    return Evidence.CONTENT if _START.match(preview(start)) else Evidence.NONE


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    def fits(keys: Collection[str]) -> bool:
        return all(positions(list(keys), name) for name in context.wanted)

    for line, found in _objects(file, json_values.RECORDS, fits, context):
        refuse_request(found, file.name, context.spec.template_option)
        yield Record(line, tuple(found), list(found.values()))


def _requests(file: InputFile, context: ReadContext) -> Iterator[tuple[int, Json]]:
    return _objects(file, json_values.DECODER, is_request, context)


FORMAT = InputFormat(_evidence, _records, row_suffixes=_SUFFIXES, requests=_requests)
