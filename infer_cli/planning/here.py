"""What this machine can give a model."""

import contextlib
import shutil
from pathlib import Path

from infer_cli import paths
from infer_cli.catalog.models import Weights
from infer_cli.planning.fit import Room, usable_gib

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_gib() -> float:
    import psutil

    limits = [psutil.virtual_memory().total]
    for limit in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(limit).read_text(encoding="ascii")))
    return min(limits) / 2**30


def model_folder(model: str, quant: str, weights: Weights) -> Path:
    name = f"{model.replace('/', '--')}-{quant}"
    return paths.cache() / "models" / (f"{name}-{weights.identity}" if weights.identity else name)


def room(model: str, quant: str, weights: Weights, compiled: bool, memory: float | None) -> Room:
    """Weights that are here already, or have begun to arrive, are not refused for their size."""
    usable = usable_gib(memory or memory_gib())
    # A prebuilt engine gains nothing from more slots, and reads an instruction again in each.
    ample = usable if compiled else 0
    found = Room("this machine", usable, ample_gib=ample, shared=True)
    folder = model_folder(model, quant, weights)
    if memory or weights.path or weights.tag or folder.exists():
        return found
    disk = next(parent for parent in folder.parents if parent.exists())
    return found._replace(disk_gb=shutil.disk_usage(disk).free / 1e9)
