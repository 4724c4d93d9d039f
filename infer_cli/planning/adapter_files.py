"""Bring a LoRA adapter onto this machine, and read what it is made for.

Adapters are small, so a host gets its copy with its other files and needs no right to the source.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from infer_cli import paths
from infer_cli.catalog import gguf_header
from infer_cli.errors import BadInput, StepError
from infer_cli.hashing import fingerprint
from infer_cli.hub.download import download
from infer_cli.planning import hub_cache, on_hub
from infer_cli.reporting import size

CONFIG, TENSORS = PEFT = ("adapter_config.json", "adapter_model.safetensors")
MOST_BYTES = 2**30


class AdapterFiles(NamedTuple):
    form: str
    """gguf or peft."""
    paths: list[Path]
    identity: str
    shapes: Mapping[str, tuple[int, ...]]
    base: str
    """The model that it was trained on, if it says."""
    settings: Mapping[str, Any]
    """Its config, or its GGUF header."""


def wanted(place: str, sizes: Mapping[str, int]) -> list[str]:
    """Which of a folder's files are the adapter."""
    ggufs = [name for name in sizes if name.lower().endswith(".gguf")]
    names = list(PEFT) if set(PEFT) <= sizes.keys() else ggufs
    if not names or (names is ggufs and ggufs[1:]):
        raise BadInput(
            f"{place} has neither {' with '.join(PEFT)}, nor exactly one GGUF file.",
            "Give --lora the folder that PEFT saved, or a GGUF adapter.",
        )
    if (total := sum(sizes[name] for name in names)) > MOST_BYTES:
        raise BadInput(
            f"{place} holds {size(total)}, and an adapter may have {size(MOST_BYTES)}.",
            "Merge it into its model, and give that with --weights.",
        )
    return names


def copy_folder(place: str) -> Path:
    return paths.cache() / "adapters" / fingerprint(place)


def _from_hub(hub: str, repo: str, revision: str, path: str) -> Path:
    key = on_hub.token(repo)
    try:
        found = hub_cache.listing(hub, repo, revision, key)
        listed = {file.path: file for file in found.files}
        sizes = {name: file.size for name, file in listed.items() if path in ("", name)}
        folder = copy_folder(f"{repo}@{found.commit}/{path}")
        download([listed[name] for name in wanted(repo, sizes)], folder, lambda *_: None)
    except StepError as error:
        raise on_hub.explained(error, hub, repo, bool(key)) from None
    return folder


def _local(place: str, hub: str, on_the_hub: re.Match[str] | None) -> list[Path]:
    if on_the_hub:
        repo, revision, file = on_the_hub.group("repo", "revision", "path")
        path = _from_hub(hub, repo, unquote(revision or "main"), file or "")
    elif place.startswith("s3://"):
        if not (path := copy_folder(place)).exists():
            raise BadInput(
                f"{place} cannot be read here, because this makes no call to AWS.",
                "Copy it here with `aws s3 sync`, and give --lora that folder.",
            )
    elif not (path := Path(place).expanduser().absolute()).exists():
        raise BadInput(f"{place} does not exist.", "--lora takes a path, ORG/REPO or s3://….")
    path = path.parent if path.name in PEFT else path
    files = {file.name: file for file in (path.iterdir() if path.is_dir() else [path])}
    return [
        files[n]
        for n in wanted(place, {n: f.stat().st_size for n, f in files.items() if f.is_file()})
    ]


def _identity(files: Iterable[Path]) -> str:
    digests = []
    for file in files:
        with file.open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return fingerprint(digests)


def _read(files: list[Path]) -> AdapterFiles:
    if files[1:]:
        from infer_cli.catalog.safetensors import tensors

        config = json.loads(files[0].read_bytes())
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors(files[1])}
        base = str(config.get("base_model_name_or_path") or "")
        return AdapterFiles("peft", files, _identity(files), shapes, base, config)
    with files[0].open("rb") as stream:
        header = gguf_header.read_header(stream)
    if header.metadata.get("adapter.type") != "lora":
        raise ValueError("it is a GGUF file of another kind")
    if files[0].stat().st_size < header.least_bytes:
        raise ValueError("it is cut off")
    base = str(header.metadata.get("general.base_model.0.repo_url", "")).rpartition(".co/")[2]
    return AdapterFiles("gguf", files, _identity(files), header.shapes, base, header.metadata)


def load(place: str, hub: str, on_the_hub: re.Match[str] | None) -> AdapterFiles:
    files = _local(place, hub, on_the_hub)
    try:
        return _read(files)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(
            f"{place} is not a usable LoRA adapter: {error}.", "Copy it again."
        ) from None
