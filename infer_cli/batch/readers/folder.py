"""List a folder, and decide what each of its files is: rows, one row, or neither."""

import re
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from infer_cli.batch.manifest import timestamp
from infer_cli.batch.readers import table
from infer_cli.batch.readers.base import ReadContext
from infer_cli.batch.readers.input_file import (
    GZIP,
    START_BYTES,
    InputFile,
    suffix_of,
)
from infer_cli.batch.readers.registry import FORMATS, UNSUPPORTED, format_of
from infer_cli.batch.readers.text import preview
from infer_cli.batch.rows.record import NoRows
from infer_cli.batch.rows.template import positions
from infer_cli.batch.storage import Store
from infer_cli.errors import BadInput, InferError, flag

_ROWS = {suffix for kind in FORMATS for suffix in kind.row_suffixes}
_TEXTS = {suffix for kind in FORMATS for suffix in kind.document_suffixes}
_MEDIA = {suffix for kind in FORMATS for suffix in kind.media_suffixes}
_KNOWN = _ROWS | _TEXTS | _MEDIA
_IMAGES, _MAIL = _MEDIA - {".pdf"}, {".mbox", ".eml"}
_BINARY, _EMPTY = "binary", "empty"

_LOGS = {
    "a Delta table": r"_delta_log/",
    "an Iceberg table": r"metadata/[^/]*\.metadata\.json(\.gz)?$",
    "a Hudi table": r"\.hoodie(/|_partition_metadata)",
    "a Paimon table": r"(snapshot/snapshot|schema/schema)-\d+$",
    "a Lance table": r"_versions/\d+\.manifest$",
    "a DuckLake table": r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet$",
    "a transactional Hive table": r"((delete_)?delta_\d{7}_\d{7}|base_\d{7})(_[^/]*)?/",
    "the output of Spark streaming": r"_spark_metadata/",
    "a table with a manifest": r"(_symlink_format_manifest/|manifest$)",
}
_LOG_FOLDERS = ("_delta_log", "metadata", "_spark_metadata", "snapshot", "_versions")
_PACKED_START_BYTES = 16 << 10
_SYSTEM = re.compile(
    r"(^|/)(_SUCCESS[^/]*|_(common_)?metadata|_(started|committed)_[^/]+|_temporary/.*"
    r"|\.[^/]*\.crc|[^/]*_\$folder\$|[^/]*(\.csv\.metadata|:Zone\.Identifier)"
    r"|[^/]*\.(csv|jsonl|parquet|xlsx)\.(journal([^/]*|/.*)|manifest\.json))$"
)
_HIDDEN = re.compile(r"(^|/)(\.|~\$|__macosx|(thumbs\.db|desktop\.ini)$)", re.I)
_ABOUT = re.compile(
    r"(^|/)((data(set)?[_-])?(read_?me|licen[cs]e)([._-][^/]*(?<!\.pdf)|\.pdf)?"
    r"|licen[cs]es/[^/]*(?<!\.pdf)"
    r"|(authors|change(s|log)|citation|contributing|copying|data_?(card|sheet)|notice)(\.\w+)?"
    r"|((md5|sha\d+)sums?|checksums?)(\.txt)?|[^/]*\.(md5|sha\d+))$",
    re.I,
)
_DESCRIPTION = re.compile(
    r"(^|/)((dataset[_-](dict|infos?|metadata)|datapackage|croissant|_metadata|_schema)\.json"
    r"|(?i:read_?me)\.\w+)$"
)
# As Spark, Hive, Athena and Redshift name their parts.
_PART = re.compile(
    r"^(part-([mr]-)?\d{5}|\d{6}_\d+(_copy_\d+)?(\.gz)?$|\d{8}_\d{6}_\d{5}_)"
    r"|\d{4}_part_\d\d|\.(c\d{3}|tab|psv)(\.gz)?$"
)


class Contents(NamedTuple):
    """What is known of a folder before any of its files is read."""

    names: list[str]
    version_of: Callable[[str], str]
    logs_above: list[str]
    """The files of a log that lies outside it, named from the table that it is a part of."""
    start_of: Callable[[str], InputFile]
    """A copy of a file's first bytes, unpacked. It lasts until the next is taken."""


def _files_in(folder: Path) -> Iterator[str]:
    """List a folder. Links come last, so a folder that is met twice is read by its own name."""
    waiting, seen = deque([folder]), set()
    while waiting:
        if (real := (parent := waiting.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        for path in sorted(parent.iterdir()):
            name, is_hidden = path.relative_to(folder).as_posix(), path.name.startswith(".")
            if path.is_file():
                yield name
            elif path.is_dir() and is_hidden:  # named, so that it is said to be left out
                yield f"{name}/."
            elif path.is_dir():
                (waiting.append if path.is_symlink() else waiting.appendleft)(path)
            elif not (is_hidden or path.exists()):
                raise BadInput(f"{path} is a link to nothing.", "Mend the link, or remove it.")


def _log_folders(address: str) -> list[str]:
    """List where a table would keep its log, if this folder is some of its partitions."""
    table = re.sub(r"(/data)?(/[^/=]+=[^/]*)*$", "", address, count=1)
    is_part = table != address and table != "s3:/"
    return [f"{table}/{log}/" for log in _LOG_FOLDERS] if is_part else []


def _peek(name: str, start: bytes, scratch: Path) -> InputFile:
    if start.startswith(GZIP):
        with suppress(zlib.error):
            start = zlib.decompressobj(wbits=31).decompress(start, START_BYTES)
    (scratch / "start").write_bytes(start)
    return InputFile(name, scratch / "start")


def local_version(file: Path) -> str:
    found = file.stat()
    return f"{found.st_size} bytes, modified {timestamp(found.st_mtime)}"


def local_listing(folder: Path, scratch: Path) -> Contents:
    def start_of(name: str) -> InputFile:
        with (folder / name).open("rb") as stream:
            return _peek(name, stream.read(_PACKED_START_BYTES), scratch)

    logs = map(Path, _log_folders(folder.resolve().as_posix()))
    above = [f"{log.name}/{path.name}" for log in logs for path in log.glob("*")]
    names = list(_files_in(folder))
    return Contents(names, lambda name: local_version(folder / name), above, start_of)


def remote_listing(prefix: str, store: Store, scratch: Path) -> Contents:
    def start_of(name: str) -> InputFile:
        return _peek(name, store.start(prefix + name, _PACKED_START_BYTES), scratch)

    above = []
    for log in _log_folders(prefix.removesuffix("/")):
        with suppress(InferError):  # the login may be allowed to list only the input
            above += [f"{log.split('/')[-2]}/{name}" for name in store.under(log)]
    versions = store.under(prefix)
    return Contents(list(versions), versions.__getitem__, above, start_of)


def _refuse_logged_table(folder: str, names: list[str]) -> None:
    """Refuse a table such as Delta's, where only a log says which files hold live rows."""
    found = (
        what for what, mark in _LOGS.items() if any(map(re.compile(f"(^|/){mark}").search, names))
    )
    if what := next(found, None) or _uncommitted(names):
        raise BadInput(
            f"{folder} belongs to {what}, whose files may also hold old or deleted rows.",
            "Export the table as Parquet to a new folder, or read it into a data frame.",
        )


def _refuse_unfinished(folder: str, names: list[str]) -> None:
    """Refuse a folder in which Spark or Hadoop has left _temporary and no _SUCCESS."""
    begun = {found[1] for name in names if (found := re.match(r"(|.*?/)_temporary/", name))}
    if {f"{place}_SUCCESS" for place in begun} - set(names):
        raise BadInput(
            f"{folder} has files in _temporary and no _SUCCESS, so its writing never finished.",
            "Wait for that job, or run it again. If the parts are whole, remove _temporary.",
        )


def _uncommitted(names: list[str]) -> str | None:
    """Describe a Databricks output, unless each of its folders has one finished write."""
    if not any(re.search(r"(^|/)_(started|committed)_\d+$", name) for name in names):
        return None
    writes = {found.groups() for n in names if (found := re.match(r"(.*/|)[^/]*-tid-(\d+)-", n))}
    finished = {f"{folder}_committed_{write}" for folder, write in writes} <= set(names)
    if finished and len(writes) == len({folder for folder, _ in writes}):
        return None
    return "a Databricks output of several or unfinished writes"


def _has_header(text: str, wanted: Collection[str]) -> bool:
    cells = [cell.strip(' "\r') for cell in re.split(r"[,;\t|]", text.partition("\n")[0])]
    return len(cells) > 1 and bool(wanted) and all(positions(cells, name) for name in wanted)


def _by_content(file: InputFile, wanted: Collection[str]) -> str:
    """Return the suffix that a file with these first bytes would ordinarily have."""
    kind, start, last = format_of(file), file.start(), PurePosixPath(file.name).name
    if not start:
        return _EMPTY
    if kind.has_sheets:  # any zip archive
        return ".xlsx" if b"xl/" in start else _BINARY
    if ".eml" in kind.document_suffixes:
        return ".mbox" if start.startswith(b"From ") else ".eml"
    if kind is not table.FORMAT and not kind.requests:  # known by its signature
        return (*kind.row_suffixes, *kind.media_suffixes, *kind.document_suffixes)[0]
    if re.search(r"[\0-\x08]", preview(start)) or kind is UNSUPPORTED:
        return _BINARY
    if file.suffix in (".mht", ".mhtml", ".rtf"):  # text, but not as a person reads it
        return _BINARY
    is_part, is_bare = _PART.search(last), re.fullmatch(r"[^a-z]*|\.(dat|data|out)", file.suffix)
    if kind.requests and (is_part or is_bare or "json" in last):
        return ".jsonl"
    return ".csv" if is_part or (is_bare and _has_header(preview(start), wanted)) else ".txt"


def as_in_folder(file: InputFile, name: str, context: ReadContext) -> InputFile:
    """Prepare a file that is given alone to be read as it is when its folder is."""
    kind = "" if file.suffix in _KNOWN else _by_content(file, context.wanted)
    return InputFile(name, file.path, True, kind if kind in _KNOWN else "")


def _some(names: Iterable[str]) -> str:
    found = list(names)
    return ", ".join(found[:5]) + (f" and {len(found) - 5:,} more" if found[5:] else "")


def _data_files(folder: str, kinds: dict[str, str], context: ReadContext) -> list[InputFile]:
    """Choose the files of rows in a folder that has some, and refuse a mixed one."""
    named_by_cells = _MEDIA if context.spec.image and not context.shows("file") else set()
    rows = [name for name in kinds if kinds[name] in _ROWS]
    others = [
        name
        for name, kind in kinds.items()
        if kind not in {*_ROWS, _EMPTY, *named_by_cells}
        and not (_ABOUT.search(name) and kind not in _IMAGES)
    ]
    if {kinds[name] for name in (*rows, *others)} <= _MAIL:
        rows, others = sorted(rows + others), []
    if others:
        raise BadInput(
            f"{folder} holds files of rows ({_some(rows)}) and other files ({_some(others)}).",
            "Give one file, or a folder that holds only one of the two kinds.",
        )
    rows = [name for name in rows if not _DESCRIPTION.search(name)] or rows
    return [InputFile(name, Path(name), True, kinds[name]) for name in rows]


def _documents(folder: str, kinds: dict[str, str], context: ReadContext) -> list[InputFile]:
    """Make each file a row. One that the prompt cannot use is a failed row."""
    # A browser saves a page's scripts, styles and pictures in a folder beside it.
    beside = {found[1] + "_files" for name in kinds if (found := re.match(r"(.*)\.html?$", name))}
    kinds = {
        name: kind
        for name, kind in kinds.items()
        if name.rpartition("/")[0] not in beside or kind in (".html", ".htm", ".pdf", ".docx")
    }
    about = {name for name, kind in kinds.items() if _ABOUT.search(name) and kind not in _MEDIA}
    rest = {kinds[name] for name in kinds.keys() - about}
    if rest <= {_BINARY} and (rest or not about):
        raise NoRows(
            f"{folder} has no file that can be read.",
            f"The kinds that can be read are {', '.join(sorted(_KNOWN))}.",
        )
    if context.spec.template is None:
        raise BadInput(f"{folder} has no JSONL requests.", f"Other files need {flag('prompt')}.")
    shows, reads = context.shows("file"), context.names("text")
    only_looks = bool(rest & _MEDIA) and (shows or context.fixed_prompt) and not reads
    if only_looks or (rest and rest <= _IMAGES):
        kinds = {name: kind for name, kind in kinds.items() if name not in about}

    def flaw(kind: str) -> str | None:
        if kind == _BINARY:
            return "files of its kind cannot be read; save it as PDF or as text"
        if only_looks and kind not in _MEDIA:
            return "it is not an image or a PDF, and the prompt does not use {{ text }}"
        if kind in _IMAGES and reads and not shows and not rest <= _IMAGES:
            return "it is an image, which has no text; --image file shows it to the model"
        return None

    return [
        InputFile(name, Path(name), True, ".txt" if kind == _EMPTY else kind, flaw(kind))
        for name, kind in kinds.items()
    ]


def _without_outputs(folder: str, kinds: dict[str, str], names: set[str]) -> dict[str, str]:
    """Leave out other batches' outputs. Beside data files they may be meant, so refuse them."""
    outputs = [name for name in kinds if {f"{name}.journal", f"{name}.journal/claims"} & names]
    rest = {name: kinds[name] for name in sorted(kinds.keys() - outputs)}
    if outputs and not _ROWS.isdisjoint(rest.values()):
        raise BadInput(
            f"{folder} holds data files and the output of another batch ({_some(outputs)}).",
            "Move that output away, or remove its .journal to have it read as rows.",
        )
    return kinds if all(map(_ABOUT.search, rest)) else rest


def members(folder: str, listing: Contents, context: ReadContext) -> list[InputFile]:
    """List the files to read, with paths within the folder. Raise if it cannot be read whole."""
    _refuse_logged_table(folder, [*listing.names, *listing.logs_above])
    _refuse_unfinished(folder, listing.names)
    names = sorted(name for name in listing.names if not _SYSTEM.search(name))
    if hidden := [name.removesuffix(".") for name in names if _HIDDEN.search(name)]:
        context.reporter.note(f"Leaving out {len(hidden):,} hidden files, such as {hidden[0]}")
    kinds = {name: suffix_of(name) for name in names if not _HIDDEN.search(name)}
    unknown = [name for name in kinds if kinds[name] not in _KNOWN]
    kinds |= {name: _by_content(listing.start_of(name), context.wanted) for name in unknown}
    given = _without_outputs(folder, kinds, set(listing.names))
    has_rows = not _ROWS.isdisjoint(given.values())
    chosen = (_data_files if has_rows else _documents)(folder, given, context)
    rest = sorted(kinds.keys() - {member.name for member in chosen})
    if about := [name for name in rest if kinds[name] not in {_EMPTY, *_IMAGES}]:
        context.reporter.note(f"These files are not read as rows: {_some(about)}")
    return chosen
