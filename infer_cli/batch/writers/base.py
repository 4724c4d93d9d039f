"""What an output format declares, and what its writer is given."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from infer_cli.batch.outcome import Result
from infer_cli.reporting import Reporter


class OutputLayout(NamedTuple):
    suffix: str
    header: list[str]
    """The input's columns."""
    fields: list[str]
    """The schema's fields. With none, the output has the column `answer`."""
    for_excel: bool
    labelled: bool = False
    """Whether it has the columns `label` and `confidence` instead."""


Sink = Callable[[Path, Iterable[Result], OutputLayout, Reporter], None]
"""Writes every result to the path, in order."""


class OutputFormat(NamedTuple):
    suffix: str
    write: Sink
    max_rows: int | None = None
