"""Keep what an engine compiles for a model and a GPU, so that later hosts start minutes sooner.

The engine checks what it finds there against its own settings, and compiles whatever is missing.
"""

from __future__ import annotations

import shutil
import subprocess
import zipfile
from pathlib import Path

from infer_cli.runtime.agent.host import Host


def _places(host: Host, prefix: str) -> tuple[Path, str]:
    family = host.metadata("instance-type").partition(".")[0]
    name = f"compiled-{family}-{host.config['compiled_key']}.zip"
    return Path(host.config["compiled"]), f"s3://{host.config['bucket']}/{prefix}{name}"


def restore(host: Host, prefix: str) -> None:
    """Each copy gets its own folder, since they would otherwise write over each other."""
    folder, stored = _places(host, prefix)
    if folder.exists():
        return
    try:
        host.copy(stored, archive := folder.with_suffix(".zip"))
        for number in range(host.config["copies"]):
            shutil.unpack_archive(archive, folder / str(number))
    except (subprocess.CalledProcessError, OSError, zipfile.BadZipFile):
        print("The cache has nothing compiled for this GPU.", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.with_suffix(".zip").unlink(missing_ok=True)


def save(host: Host, prefix: str) -> None:
    """Unless it came from the cache, or has been saved."""
    folder, stored = _places(host, prefix)
    if not folder.with_suffix(".zip").exists():
        host.copy(shutil.make_archive(str(folder), "zip", folder / "0"), stored)
