"""Read the folders that make.py wrote."""

import json
import tarfile
from functools import cache
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/jobs.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def cases(release, part):
    return json.loads((release / f"{part}.json").read_text())


def each_case(part, *only, having="", but=()):
    """Run a test for every case of a part, or only for those named, in every release.

    With `having`, a case must have that folder in the archive.
    """
    return pytest.mark.parametrize(
        ("release", "name", "case"),
        [
            pytest.param(release, name, case, id=f"{release.name}-{name}")
            for release in RELEASES
            for name, case in cases(release, part).items()
            if (name in only or not only) and name not in but
            if not having or any(n.startswith(f"{name}/{having}/") for n in _archive(release, part))
        ],
    )


@cache
def _archive(release, part):
    with tarfile.open(release / f"{part}.tar.xz") as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar if entry.isfile()}


def files(release, part, folder):
    """The contents of each file under a folder of the part's archive."""
    found = {
        name.removeprefix(f"{folder}/"): data
        for name, data in _archive(release, part).items()
        if name.startswith(f"{folder}/")
    }
    assert found, f"{part}.tar.xz has no folder {folder}"
    return found


def unpack(release, part, folder, to="."):
    for name, data in files(release, part, folder).items():
        Path(to, name).parent.mkdir(parents=True, exist_ok=True)
        Path(to, name).write_bytes(data)


def contents(output):
    """A workbook's bytes hold the time at which it was saved, so its cells are compared.

    Parquet's hold the version of its writer.
    """
    if Path(output).is_dir():
        return {f.relative_to(output): contents(f) for f in Path(output).rglob("*.parquet")}
    if Path(output).suffix == ".parquet":
        table = pq.ParquetFile(output).read()
        return [(field.name, field.type) for field in table.schema], table.to_pylist()
    if Path(output).suffix != ".xlsx":
        return Path(output).read_bytes().decode()
    return {
        sheet.title: [[(c.value, c.data_type, c.number_format) for c in row] for row in sheet]
        for sheet in openpyxl.load_workbook(output)
    }


def same_fields(found, released):
    """Today's JSON, cut down to the fields that the release's has."""
    return {key: found[key] for key in released}
