"""Give an embedded row one line of the output for each of its chunks."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from infer_cli.batch.parts.document import Document, key_of, prompt_of
from infer_cli.batch.parts.stage import Kept
from infer_cli.batch.protocol.reply import NOT_RUN, Outcome, Result
from infer_cli.batch.protocol.request import Row, failure_of, split_of

T = TypeVar("T")
Pages = Sequence[Sequence[int]]
"""Where each page's text starts, with its number. Page 0 is text that is on none."""


class Chunking(NamedTuple):
    """How an output of chunks is laid out. Jobs hold it, so it is a stored format."""

    left_out: Sequence[int]
    """The places of the input's columns that hold the full text, the main one first."""
    names: Sequence[str]
    """Their names."""
    has_pages: bool

    def own(self, cells: Sequence[T]) -> list[T]:
        return [cell for at, cell in enumerate(cells) if at not in self.left_out]


def with_pages(row: Row, text: str) -> Row:
    """Put a row's pages before its cells, so that a journal and a job carry them.

    `text` is what was split, if anything was. Pages count only if it is a PDF's own text.
    """
    pages = row.printed.pages if row.printed else ()
    if pages and text:
        shift = next((at for cell in row.cells if (at := cell.find(text)) >= 0), None)
        pages = () if shift is None else [(start - shift, page) for start, page in pages]
    first = json.dumps(pages)
    values = None if row.values is None else [first, *row.values]
    numbers = [(at + 1, value, form) for at, value, form in row.numbers]
    return Row(row.request, [first, *row.cells], numbers, values)


def _pages_of(pages: Pages, text: str, start: int) -> list[int] | None:
    """List the pages that a chunk has words from."""
    first, last = start + len(text) - len(text.lstrip()), start + len(text.rstrip()) - 1
    low, high = (bisect_right(pages, at, key=lambda page: page[0]) for at in (first, last))
    return [page for _, page in pages[max(low - 1, 0) : high] if page] or None


def _of_row(result: Result, layout: Chunking, kept: Kept) -> Iterator[Result]:
    number, (request, (first, *cells), numbers, values, *_), outcome = result
    pages: Pages = json.loads(first)
    places = {old + 1: new for new, old in enumerate(layout.own(range(len(cells))))}
    own = Row(
        request,
        layout.own(cells),
        [(places[at], value, form) for at, value, form in numbers if at in places],
        None if values is None else layout.own(values[1:]),
    )
    if failure_of(request.body):
        yield Result(number, own, outcome)
    elif not split_of(request.body):
        text = prompt_of(request)
        text = next(
            (cells[at] for at in layout.left_out[:1] if cells[at:] and cells[at] in text), text
        )
        on = [page for _, page in pages if page] or None
        yield Result(number, own._replace(chunk=(text, 0, len(text), on)), outcome)
    else:
        document = Document(request)
        for start, end in document.spans:
            asked = document.request(text := document.text[start:end])
            reply = kept.part(number, key_of(asked))
            row = own._replace(
                request=asked, chunk=(text, start, end, _pages_of(pages, text, start))
            )
            yield Result(
                number, row, Outcome(reply) if reply else outcome if outcome.code else NOT_RUN
            )


def expanded(results: Iterable[Result], layout: Chunking | None, kept: Kept) -> Iterable[Result]:
    """Give a result for each chunk, if there are any. One with no vector has its row's failure."""
    if layout is None:
        return results
    return (chunk for result in results for chunk in _of_row(result, layout, kept))
