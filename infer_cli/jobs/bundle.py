"""The worker and the libraries that it needs, from this installation. All are pure Python.

A host that writes the job's output needs compiled libraries too, so it is given a list to install.
"""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

_PACKAGES = """infer_cli boto3 botocore s3transfer jmespath dateutil six urllib3 idna certifi"""
_TO_CHECK = """chardet defusedxml fqdn isoduration jinja2 jsonpointer jsonschema platformdirs regex
rfc3339-validator rfc3986-validator uri-template"""
_TO_WRITE = {".parquet": ("pyarrow", "numpy"), ".xlsx": ("openpyxl",)}
# Every other service's description, and our own parts that a worker never loads.
_NEEDLESS = re.compile(
    r"boto3/data/|botocore/data/(?!s3/|sqs/)[^/]+/|infer_cli/(cli|stacks|userdata)/"
    r"|.*(__pycache__|\.so$|examples-1)"
)


def _files(package: str) -> Iterator[tuple[str, Path]]:
    if (spec := find_spec(package)) and spec.origin:
        origin = Path(spec.origin)
        root = origin.parent.parent if spec.submodule_search_locations else origin.parent
        paths = sorted(origin.parent.rglob("*")) if spec.submodule_search_locations else [origin]
        for path in paths:
            if not _NEEDLESS.match(name := path.relative_to(root).as_posix()) and path.is_file():
                yield name, path


def _with_dependencies(name: str, found: dict[str, str]) -> None:
    with suppress(PackageNotFoundError):  # it is for another system
        installed = distribution(name)
        if installed.name not in found:
            found[installed.name] = installed.version
            for line in installed.requires or ():
                if "extra" not in line.partition(";")[2]:
                    _with_dependencies(re.split(r"[^\w.-]", line)[0], found)


def requirements(output: str) -> str:
    """List what hosts install: this machine's versions, or older ones if their Python needs it."""
    found: dict[str, str] = {}
    kind = PurePosixPath(output).suffix.lower() if not output.endswith("/") else ".parquet"
    for name in (*_TO_CHECK.split(), *_TO_WRITE.get(kind, ())):
        _with_dependencies(name, found)
    lines = [f"{name}<={version}" for name, version in sorted(found.items())]
    if index := os.environ.get("INFER_CLI_PACKAGE_INDEX"):
        lines.insert(0, f"--index-url {index}")
    return "\n".join([*lines, ""])


def bundle(output: str | None = None) -> bytes:
    """Zip the worker. `output` is what the hosts are to write, if anything."""
    held = io.BytesIO()
    with zipfile.ZipFile(held, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in _PACKAGES.split():
            for name, path in _files(package):
                archive.write(path, name)
        if output:
            archive.writestr("requirements.txt", requirements(output))
    return held.getvalue()
