"""The input as a file, a folder, a pipe or a place in S3. Each file goes to its format's reader."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from infer_cli.batch.readers import table
from infer_cli.batch.readers.base import InputFormat, ReadContext
from infer_cli.batch.readers.folder import as_in_folder, members
from infer_cli.batch.readers.input_file import InputFile, Member
from infer_cli.batch.readers.locate import Contents, local_files
from infer_cli.batch.readers.registry import format_of
from infer_cli.batch.readers.table import check_alike
from infer_cli.batch.rows.record import Problems, Record
from infer_cli.batch.rows.template import needs_prompt
from infer_cli.batch.storage import Permissions, Store, is_remote
from infer_cli.errors import BadInput, flag
from infer_cli.http.replies import Json

_log = logging.getLogger(__name__)


def _first_header(file: InputFile, kind: InputFormat, context: ReadContext) -> Sequence[str]:
    with suppress(BadInput, StopIteration):
        return next(kind.records(file, context)).header
    return ()


def _begin(file: InputFile, problems: Problems) -> InputFormat:
    kind = format_of(file)
    _log.debug("Reading %s with %s.", file.name, kind.records.__module__)
    problems.file, problems.unit = file.name if file.in_folder else None, kind.unit
    return kind


@contextmanager
def _naming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        if not file.in_folder or file.name in error.message:
            raise
        raise BadInput(f"In {file.name}: {error.message}", error.fix) from None


def _failed(member: Member, context: ReadContext) -> Record:
    context.problems.file = member.name
    cells = {"file": member.name} | ({"text": ""} if context.names("text") else {})
    record = Record(0, tuple(cells), list(cells.values()), custom_id=member.name, pictures=())
    return record.lacking(str(member.flaw))


class FileSource:
    """An input of files. `is_ours` says whether the batch wrote a folder's file of some name.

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

    def _files(self, context: ReadContext) -> Iterator[InputFile | Member]:
        def choose(listing: Contents) -> list[Member]:
            names = [name for name in listing.names if not self._is_ours(self._place, name)]
            chosen = members(self._place, listing._replace(names=names), context)
            self._note_permissions([member.name for member in chosen])
            return chosen

        for file in local_files(self._place, self._store, choose, self._scratch):
            if isinstance(file, Member) or file.in_folder:
                yield file._replace(name=self._part + file.name)
            else:
                yield as_in_folder(file, self._part, context) if self._part else file

    def records(self, context: ReadContext) -> Iterator[Record]:
        earlier: Sequence[str] = ()
        for file in self._files(context):
            if isinstance(file, Member):
                yield _failed(file, context)
            elif not file.is_empty_part():
                kind = _begin(file, context.problems)
                if context.spec.sheet is not None and not (kind.has_sheets or file.in_folder):
                    raise BadInput(f"{file.name} is not a workbook.", f"Leave {flag('sheet')} out.")
                with _naming(file):
                    for at, record in enumerate(kind.records(file, context)):
                        if not (at or context.wanted) and kind is table.FORMAT:
                            check_alike(file.name, record.header, earlier)
                            earlier = record.header
                        yield record

    def requests(self, context: ReadContext) -> Iterator[tuple[int, Json]]:
        for file in self._files(context):
            if isinstance(file, Member):
                raise BadInput(f"{file.name} cannot be used: {file.flaw}.")
            if file.is_empty_part():
                continue
            if (kind := _begin(file, context.problems)).requests is None:
                raise needs_prompt(f"{file.name} needs", _first_header(file, kind, context))
            yield from kind.requests(file, context)
