"""Find the objects in JSON: one a line, one after another, in an array or in a wrapping object."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

from infer_cli.batch import strict_json, verbatim
from infer_cli.batch.problems import Problems
from infer_cli.batch.prompt import positions
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.readers.json_scanner import Scanner
from infer_cli.batch.readers.openai_batch import is_request, refuse_request
from infer_cli.batch.readers.text import TextFile, preview
from infer_cli.batch.record import MAX_COLUMNS, Record
from infer_cli.errors import BadInput
from infer_cli.http.client import Json

Keys = tuple[str, ...]
Fits = Callable[[Collection[str]], bool]
"""Whether objects with these keys are the ones that are wanted."""
_SUFFIXES = (".jsonl", ".ndjson", ".json")
_START = re.compile(r"\s*(```\w*\s*)?(\{|\[\s*[{\]]|\[\s*$)")
_WRAPPERS = 3
_NOT_OBJECT = 'each record must be a JSON object, such as {"text": "…"}'


def _skip_remarks(scanner: Scanner) -> str:
    """Past comment lines, and the code fence of text pasted from a chat."""
    while (mark := scanner.peek()) in ("`", "#", "/") and scanner.at(("```", "#", "//")):
        scanner.skip_line()
    return mark


def _walk(scanner: Scanner, path: Keys = ()) -> Iterator[tuple[Keys, int | None, Any]]:
    """Each item of the lists in an object, with its line, and each other value with None."""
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


def _wrapped_at(text: TextFile, decoder: json.JSONDecoder, fits: Fits) -> Keys | None:
    """Where the records are, if the file is one object that holds a list of them."""
    scanner, name = Scanner(text.pieces(), decoder), text.file.name
    if _skip_remarks(scanner) != "{":
        return None
    sizes: Counter[str] = Counter()
    lists: dict[Keys, set[str]] = {}
    try:
        for path, line, value in _walk(scanner):
            sizes[path[0]] = sizes[path[0]] + 1 if line or path[1:] else 1
            if line and isinstance(value, dict):
                lists.setdefault(path, set()).update(value)
            if max(len(sizes), len(lists), len(lists.get(path, ()))) > MAX_COLUMNS:
                return None
        if _skip_remarks(scanner):
            return None
    except ValueError:
        # Reading it for real will say where it breaks.
        return next((path for path, keys in lists.items() if fits(keys) and not fits(sizes)), None)
    by_line = text.file.suffix in (".jsonl", ".ndjson")
    if is_request(sizes) or (by_line and fits(sizes)):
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
    _skip_remarks(scanner)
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


def _in_turn(scanner: Scanner, problems: Problems) -> Iterator[tuple[int, Any]]:
    arrays, opened = _skip_remarks(scanner) == "[", 0
    while _skip_remarks(scanner):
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
    """Each object with the line on which it begins."""
    text, problems, reporter = context.text(file), context.problems, context.reporter
    scanner = Scanner(text.pieces(), decoder)
    if path := _wrapped_at(text, decoder, fits):
        reporter.note(f"The records of {text.file.name} are those under {'.'.join(path)!r}.")
    for line, value in _unwrapped(scanner, path, problems) if path else _in_turn(scanner, problems):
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

    for line, found in _objects(file, verbatim.RECORDS, fits, context):
        refuse_request(found, file.name)
        yield Record(line, tuple(found), list(found.values()))


def _requests(file: InputFile, context: ReadContext) -> Iterator[tuple[int, Json]]:
    return _objects(file, strict_json.DECODER, is_request, context)


FORMAT = InputFormat(_evidence, _records, row_suffixes=_SUFFIXES, requests=_requests)
