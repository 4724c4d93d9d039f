"""A model in a file or a folder on this machine."""

import re
from dataclasses import replace
from pathlib import Path

from infer_cli.catalog.models import Model, Weights
from infer_cli.errors import BadInput
from infer_cli.hub.repos import SPLIT_SUFFIX, split_parts
from infer_cli.model_files.repository import FileInfo, Repository, describe


def _files(path: Path) -> dict[str, Path]:
    if path.is_dir():
        found = (file for pattern in ("*", "*/*.gguf") for file in path.glob(pattern))
        return {file.relative_to(path).as_posix(): file for file in found if file.is_file()}
    parts = [path.with_name(name) for name in split_parts(path.name)]
    if missing := [part for part in parts if not part.is_file()]:
        raise BadInput(
            f"{missing[0]} does not exist.",
            "Check the path. The parts of a split model belong in one folder.",
        )
    # Beside several models, it may be another one's.
    others = [file for file in path.parent.glob("*.gguf") if file not in parts]
    if all("mmproj" in file.name.lower() for file in others):
        parts += filter(Path.is_file, others)
    # Ollama's blobs are GGUF files with no suffix.
    return {part.name + ".gguf" * (part.suffix.lower() != ".gguf"): part for part in parts}


def model_at(path: Path, quant: str | None) -> Model:
    if path.name == "config.json" or path.suffix == ".safetensors":
        path = path.parent
    files = _files(path)
    stem = path.name if path.is_dir() else Path(SPLIT_SUFFIX.sub(".gguf", path.name)).stem
    # Every engine takes these characters in a model's name.
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", stem).strip("-.")[:80] or "model"

    def place(weights: Weights, first: str) -> Weights:
        changed = max(files[part].stat().st_mtime_ns for part in split_parts(first))
        if tower := weights.projector:
            weights = replace(weights, projector=tower._replace(path=str(files[str(tower.path)])))
        return replace(weights, path=str(files[first]), identity=f"{weights.size_bytes}:{changed}")

    entries = {key: FileInfo(file.stat().st_size, "") for key, file in files.items()}
    repository = Repository(name, entries, lambda key: files[key].open("rb"), place, path.is_dir())
    return describe(repository, quant)
