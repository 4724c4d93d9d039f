"""An output that is a folder of Parquet files, here or in S3."""

import os
from collections.abc import Iterable
from pathlib import Path

from infer_cli.batch.journal.store import Journal
from infer_cli.batch.storage import files_under, is_remote, link_or_copy, sha256_of_files
from infer_cli.batch.unchanged import Versions
from infer_cli.batch.writers import parquet
from infer_cli.batch.writers.destination import (
    ANOTHER,
    FileOutput,
    Held,
    Output,
    is_same_file,
)
from infer_cli.batch.writers.s3_output import S3Output
from infer_cli.errors import BadInput
from infer_cli.hashing import fingerprint


def _by_partition(names: Iterable[str]) -> dict[str, list[str]]:
    """Group files by partition, in row order, without those such as .DS_Store and _SUCCESS."""
    found: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        if not (last := name.rpartition("/")[2]).startswith((".", "_")):
            found.setdefault(name.removesuffix(last), []).append(name)
    return found


class _Parquets(Output):
    is_folder, suffix = True, parquet.FORMAT.suffix
    write = staticmethod(parquet.write_folder)

    def partitions_in(self, draft: Path) -> dict[str, list[Path]]:
        found = _by_partition(files_under(draft))
        return {partition: [draft / name for name in names] for partition, names in found.items()}

    def first_file(self, draft: Path, partition: str) -> Path:
        (draft / partition).mkdir(parents=True, exist_ok=True)
        return draft / partition / "part-0.parquet"

    def schema_of(self, file: Path) -> str:
        import pyarrow.parquet as pq

        return fingerprint([str(field) for field in pq.read_schema(file)])

    def mark_of(self, files: Iterable[Path]) -> str:
        return sha256_of_files({file.name: file for file in files})


class FolderOutput(_Parquets, FileOutput):
    def __init__(self, output: str) -> None:
        if Path(output).name in ("", ".."):
            raise BadInput(f"{output} cannot be the output.", "Name a new folder, such as out/.")
        super().__init__(output)
        self.name += "/"

    def _check_kind(self) -> None:
        if self._given.exists() and not self._given.is_dir():
            raise BadInput(f"{self._given} is not a folder.", ANOTHER)

    def check(self, source: str | None) -> None:
        super().check(source)
        if source is None or is_remote(source):
            return
        piped = source == "-" and any(is_same_file(f, "-") for f in self._path.rglob("*"))
        if piped or self._path in Path(os.path.realpath(source)).parents:
            raise BadInput(f"{self.name} holds the input.", ANOTHER)

    def is_ours(self, folder: str, name: str) -> bool:
        inside = not is_remote(folder) and self._path in Path(folder, name).resolve().parents
        return inside or super().is_ours(folder, name)

    def held(self, journal: Journal) -> dict[str, Held]:
        found = self.partitions_in(self._path)
        marks = {partition: self.mark_of(files) for partition, files in found.items()}
        if strange := [found[p][-1] for p, mark in marks.items() if not journal.wrote(mark)]:
            # Earlier releases marked the folder as a whole.
            paths = sorted(path for files in found.values() for path in files)
            whole = sha256_of_files({p.relative_to(self._path).as_posix(): p for p in paths})
            if not journal.wrote(whole):
                raise BadInput(
                    f"{self.name} holds files that this batch did not write, or that were edited "
                    f"since, in {strange[0].parent}.",
                    "Move them away, or name a new folder.",
                )
            journal.remember_output(*marks.values())
        return {p: Held(mark, dict.fromkeys(map(str, found[p]), "")) for p, mark in marks.items()}

    def publish(
        self, draft: Path, marks: dict[str, str], held: dict[str, Held], untouched: set[str]
    ) -> None:
        """Swap the folder as a whole, after giving the draft every file that stays."""
        same = {p for p, old in held.items() if old.mark == marks.get(p)}
        for partition, files in self.partitions_in(draft).items():
            for file in files if partition in same else ():
                file.unlink()
        going = {file for p in held.keys() - same - untouched for file in held[p].files}
        self.permissions.give(draft, self._path)
        for name, path in files_under(self._path).items():
            if str(path) not in going:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(path, draft / name)
        self.permissions.narrow(draft)
        replaced = draft.with_name("replaced")  # it goes with the draft's folder
        if self._path.exists():
            self._path.rename(replaced)
        try:
            draft.rename(self._path)
        except BaseException:
            if replaced.exists() and not self._path.exists():
                replaced.rename(self._path)
            raise


class S3FolderOutput(_Parquets, S3Output):
    def check(self, source: str | None) -> None:
        super().check(source and source.rstrip("/") + "/")
        if source and source.startswith(self.name):
            raise BadInput(f"{self.name} holds the input.", ANOTHER)
        if self.name.count("/") < 4:
            raise BadInput(f"{self.name} names only a bucket.", "Write it as s3://BUCKET/FOLDER/.")

    def is_ours(self, folder: str, name: str) -> bool:
        return f"{folder.rstrip('/')}/{name}".startswith(self.name) or super().is_ours(folder, name)

    def _objects(self, prefix: str) -> dict[str, Versions]:
        listed = {prefix + name: v for name, v in self._store.under(self.name + prefix).items()}
        return {
            p: {name: listed[name] for name in names} for p, names in _by_partition(listed).items()
        }

    def _replace(self, draft: Path, marks: dict[str, str], old: Versions) -> None:
        for partition, files in self.partitions_in(draft).items():
            for path in files if partition in marks else ():
                url = self.name + partition + path.name
                self.lease.check()
                self._store.put(url, path, marks[partition], old.pop(url, None))
        for url in old:
            self.lease.check()
            self._store.delete(url)
