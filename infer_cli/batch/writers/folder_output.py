"""An output that is a folder of Parquet files, here or in S3."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from infer_cli.batch.files import files_under, set_aside, sha256_of
from infer_cli.batch.journal.store import Journal
from infer_cli.batch.store import is_remote
from infer_cli.batch.writers import parquet
from infer_cli.batch.writers.base import Sink
from infer_cli.batch.writers.destination import FileOutput, Output, S3Output
from infer_cli.errors import BadInput
from infer_cli.reporting import Reporter


class _Parquets(Output):
    @property
    def suffix(self) -> str:
        return parquet.FORMAT.suffix

    @property
    def write(self) -> Sink:
        return parquet.write_folder

    @contextmanager
    def replacing(self, journal: Journal, reporter: Reporter) -> Iterator[Path]:
        with super().replacing(journal, reporter) as draft:
            draft.mkdir()
            yield draft


class FolderOutput(_Parquets, FileOutput):
    def __init__(self, output: str) -> None:
        if Path(output).name in ("", ".."):
            raise BadInput(f"{output} cannot be the output.", "Name a new folder, such as out/.")
        super().__init__(output)
        self.name += "/"

    def _check_kind(self) -> None:
        if self._given.exists() and not self._given.is_dir():
            raise BadInput(f"{self._given} is not a folder.", "Choose another output.")

    def is_ours(self, folder: str, name: str) -> bool:
        inside = not is_remote(folder) and self._path in Path(folder, name).resolve().parents
        return inside or super().is_ours(folder, name)

    def _is_foreign(self, journal: Journal) -> bool:
        filled = self._path.exists() and any(self._path.iterdir())
        return filled and not (journal.has_outputs() and journal.wrote(sha256_of(self._path)))

    def claim(self, journal: Journal, reporter: Reporter) -> None:
        super().claim(journal, reporter)
        if self._is_foreign(journal):
            raise BadInput(
                f"{self.name} holds files that this batch did not write.",
                "Move them away, or name a new folder.",
            )

    def _publish(self, draft: Path, sha256: str, journal: Journal, reporter: Reporter) -> None:
        self.permissions.give(draft, self._path)
        if self._is_foreign(journal):
            old = set_aside(self._path, "bak")
            reporter.note(f"{self.name} was changed meanwhile. What it held is now in {old}.")
        elif self._path.exists():
            self._path.rename(draft.with_name("replaced"))  # it goes with the draft's folder
        draft.rename(self._path)


class S3FolderOutput(_Parquets, S3Output):
    def check(self, source: str | None) -> None:
        super().check(source and source.rstrip("/") + "/")
        if self.name.count("/") < 4:
            raise BadInput(f"{self.name} names only a bucket.", "Write it as s3://BUCKET/FOLDER/.")

    def is_ours(self, folder: str, name: str) -> bool:
        return f"{folder.rstrip('/')}/{name}".startswith(self.name)

    def _objects(self) -> list[str]:
        return [self.name + name for name in self._store.under(self.name)]

    def _publish(self, draft: Path, sha256: str, journal: Journal, reporter: Reporter) -> None:
        old = self.replaced(journal)
        for name, path in files_under(draft).items():
            self._store.put(self.name + name, path, sha256, old.pop(self.name + name, None))
        for url in old:
            self._store.delete(url)
