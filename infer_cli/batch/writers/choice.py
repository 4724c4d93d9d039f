"""Choose the kind of output by its name."""

from pathlib import PurePath

from infer_cli import extras
from infer_cli.batch.storage import Store, is_remote
from infer_cli.batch.writers.destination import Destination, FileOutput, NoOutput, Output, S3Output
from infer_cli.batch.writers.folder_output import FolderOutput, S3FolderOutput
from infer_cli.batch.writers.registry import FORMATS, rename_advice
from infer_cli.errors import BadInput


def destination(output: str | None, source: str | None, store: Store | None) -> Destination:
    """Choose and check the output. `source` is the input's path, or None for Python data."""
    if output is None:
        return NoOutput(source)
    if output == "-":
        raise BadInput("A batch cannot write to stdout, or it could not resume.", "Name a file.")
    suffix, is_folder = PurePath(output).suffix.lower(), output.endswith(("/", "\\"))
    if suffix in FORMATS.keys() - {".parquet"} if is_folder else suffix not in FORMATS:
        raise BadInput(f"{output} has no known format.", rename_advice())
    found: Output
    if is_remote(output) and store:
        found = (S3FolderOutput if is_folder else S3Output)(output, store)
    else:
        found = (FolderOutput if is_folder else FileOutput)(output)
    found.check(source)
    if extra := FORMATS[found.suffix].extra:
        extras.need(extra, f"Writing {found.suffix}")
    return found
