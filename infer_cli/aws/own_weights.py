"""Read a user's own weights and adapters in S3."""

import io
import shutil
from dataclasses import replace
from functools import partial

from infer_cli.aws.account import Account
from infer_cli.catalog.models import Model, Weights
from infer_cli.hub import repos
from infer_cli.planning import adapter_files
from infer_cli.planning.repository import FileInfo, Ranges, Repository, describe


def _listed(account: Account, url: str) -> dict[str, repos.HubFile]:
    """The files of a folder, or the parts of one GGUF file."""
    folder, name = repos.s3_folder_and_file(url)
    found = account.items("s3:ListObjectsV2", "Contents", None, **repos.s3_place(folder))
    files = {file.path: file for file in repos.s3_files(folder, found)}
    return {path: files[path] for path in files if not name or path in repos.split_parts(name)}


def _read(account: Account, file: repos.HubFile, start: int, count: int) -> bytes:
    bucket, _, key = file.url.removeprefix("s3://").partition("/")
    span = f"bytes={start}-{start + count - 1}"
    return bytes(account.call("s3:GetObject", Bucket=bucket, Key=key, Range=span)["Body"].read())


def model_at(account: Account, url: str, quant: str | None) -> Model:
    files = _listed(account, url)

    def place(weights: Weights, first: str) -> Weights:
        return replace(weights, file=first if weights.form == "gguf" else None, identity=None)

    def opener(name: str) -> io.BufferedReader:
        return io.BufferedReader(Ranges(files[name].size, partial(_read, account, files[name])))

    entries = {name: FileInfo(file.size, "") for name, file in files.items()}
    return describe(Repository(url, entries, opener, place), quant)


def fetch_adapter(account: Account, url: str) -> None:
    files, folder = _listed(account, url), adapter_files.copy_folder(url)
    names = adapter_files.wanted(url, {name: file.size for name, file in files.items()})
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for file in map(files.__getitem__, names):
        (folder / file.name).write_bytes(_read(account, file, 0, file.size))
