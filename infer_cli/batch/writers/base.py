"""What an output format declares, and what its writer is given."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.batch.arrow.parts import TableParts
from infer_cli.batch.parts.chunks import Chunking
from infer_cli.batch.protocol.reply import Result
from infer_cli.batch.protocol.schema import Shape
from infer_cli.reporting import Reporter


class OutputLayout(NamedTuple):
    header: list[str]
    """The input's columns."""
    fields: Mapping[str, Shape]
    """The schema's fields. With none, the output has the column `answer`."""
    for_excel: bool = False
    labelled: bool = False
    """Whether it has the columns `label` and `confidence` instead."""
    embedded: bool = False
    """Whether it has the column `embedding` instead."""
    flatten: bool = False
    large_model: str | None = None
    """With --agree, what the column `answered_by` says of a row that no cheap model labelled."""
    originals: TableParts | None = None
    """The input's columns with their own types, if it was Arrow data."""
    in_parts: bool = False
    """Whether it has the column `parts`."""
    chunks: Chunking | None = None
    """Set if each row is a chunk. `header` then lacks the columns that were split."""


Sink = Callable[[Path, Iterable[Result], OutputLayout, Reporter], None]
"""Writes every result to the path, in order."""
Weave = Callable[[Iterator[Any], Iterator[Any]], Iterator[Any]]
"""Takes the old rows and the new, and gives those of the merged file in order."""


class OutputFormat(NamedTuple):
    suffix: str
    write: Sink
    merge: Callable[[Path, list[Path], list[Path], Weave, OutputLayout], None]
    """Writes one file from the old files and the new. Each row is copied as it is."""
    count: Callable[[Path], int]
    names: Callable[[Path], Iterable[str]]
    """Reads a file's columns."""
    max_rows: int | None = None
    extra: str | None = None
