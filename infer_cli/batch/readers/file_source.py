"""The input as a file, a folder, a pipe or a place in S3. Each file goes to its format's reader."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from infer_cli.batch.permissions import Permissions
from infer_cli.batch.problems import Problems
from infer_cli.batch.prompt import needs_prompt
from infer_cli.batch.readers.base import InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile, suffix_of
from infer_cli.batch.readers.locate import local_files
from infer_cli.batch.readers.registry import FORMATS, format_of
from infer_cli.batch.record import Record
from infer_cli.batch.store import Store, is_remote
from infer_cli.errors import BadInput
from infer_cli.http.client import Json

_log = logging.getLogger(__name__)
_SPARKS_OWN = re.compile(r"(^|/)_(SUCCESS$|(common_)?metadata$|temporary/)")


def _is_clutter(name: str) -> bool:
    steps = name.lower().split("/")
    hidden = any(step.startswith((".", "~$", "__macosx")) for step in steps)
    return hidden or steps[-1] in ("thumbs.db", "desktop.ini")


def _kinds_in_turn(found: set[str], context: ReadContext) -> list[list[str]]:
    """A folder is read for the first of these sets of suffixes that it has any of."""
    if context.spec.template is None:
        return [[s for kind in FORMATS if kind.requests for s in kind.row_suffixes]]
    texts = [suffix for kind in FORMATS for suffix in kind.document_suffixes]
    rows = [suffix for kind in FORMATS for suffix in kind.row_suffixes]
    media = [suffix for kind in FORMATS for suffix in kind.media_suffixes]
    if context.shows("file") or (context.fixed_prompt and found & set(media)):
        return [media, rows]
    return [[*texts, ".pdf"] if found & set(texts) else rows, [".pdf"], media, [""]]


def _choose(folder: str, names: list[str], context: ReadContext) -> list[str]:
    reporter, requests = context.reporter, context.spec.template is None
    if any(re.search(r"(^|/)(_delta_log/|metadata/.*metadata\.json$)", name) for name in names):
        raise BadInput(
            f"{folder} is a Delta or Iceberg table, whose files also hold deleted rows.",
            "Export it as Parquet, or read it into a data frame.",
        )
    names = [name for name in names if not _SPARKS_OWN.search(name)]
    if hidden := sorted(name for name in names if _is_clutter(name)):
        first = hidden[0].removesuffix(".")
        reporter.note(
            f"Leaving out {len(hidden):,} hidden files or linked folders, such as {first}"
        )
    names = sorted(set(names) - set(hidden))
    for suffixes in _kinds_in_turn(set(map(suffix_of, names)), context):
        if chosen := [name for name in names if suffix_of(name) in suffixes]:
            if others := [name for name in names if suffix_of(name) not in suffixes]:
                reporter.note(
                    f"Reading {len(chosen):,} files of {folder}. Leaving out {len(others):,} of "
                    f"other kinds: {', '.join(others[:5])}{', …' if others[5:] else '.'}"
                )
            return chosen
    if requests and names:
        raise BadInput(f"{folder} has no JSONL requests.", "Other files need --prompt.")
    known = (s for k in FORMATS for s in (*k.document_suffixes, *k.row_suffixes, *k.media_suffixes))
    raise BadInput(
        f"{folder} has no file that can be read.",
        f"The files that can be read end in {', '.join(sorted(known))}.",
    )


def _first_header(file: InputFile, kind: InputFormat, context: ReadContext) -> Sequence[str]:
    with suppress(BadInput, StopIteration):
        return next(kind.records(file, context)).header
    return ()


def _begin(file: InputFile, kind: InputFormat, problems: Problems) -> None:
    _log.debug("Reading %s with %s.", file.name, kind.records.__module__)
    problems.file, problems.unit = file.name if file.in_folder else None, kind.unit


class FileSource:
    """`is_ours` takes a folder and a name in it, and says whether the batch wrote that file.

    `part` is where the input lies within a wider one, whose names its files then have.
    """

    def __init__(
        self,
        place: str,
        store: Store | None,
        is_ours: Callable[[str, str], bool],
        scratch: Path,
        part: str = "",
    ) -> None:
        self._part = part
        self.name = "stdin" if place == "-" else place
        self._place, self._store, self._is_ours, self._scratch = place, store, is_ours, scratch
        self.permissions = Permissions() if place == "-" else Permissions.of(Path(place))
        """The narrowest of all that has been read. Stdin and S3 count as private."""

    def _note_permissions(self, names: list[str]) -> None:
        folders = {str(folder) for name in names for folder in Path(name).parents}
        for name in [] if is_remote(self._place) else [*names, *folders]:
            self.permissions = self.permissions.within(Permissions.of(Path(self._place, name)))

    def _files(self, context: ReadContext) -> Iterator[tuple[InputFile, InputFormat]]:
        def choose(names: list[str]) -> list[str]:
            names = [name for name in names if not self._is_ours(self._place, name)]
            self._note_permissions(chosen := _choose(self._place, names, context))
            return chosen

        for found in local_files(self._place, self._store, choose, self._scratch):
            name = self._part + found.name if found.in_folder else self._part
            file = found._replace(name=name, in_folder=True) if self._part else found
            _begin(file, kind := format_of(file), context.problems)
            yield file, kind

    def records(self, context: ReadContext) -> Iterator[Record]:
        for file, kind in self._files(context):
            if context.spec.sheet is not None and not (kind.has_sheets or file.in_folder):
                raise BadInput(f"{file.name} is not a workbook.", "Leave --sheet out.")
            yield from kind.records(file, context)

    def requests(self, context: ReadContext) -> Iterator[tuple[int, Json]]:
        for file, kind in self._files(context):
            if kind.requests is None:
                raise needs_prompt(f"{file.name} needs", _first_header(file, kind, context))
            yield from kind.requests(file, context)
