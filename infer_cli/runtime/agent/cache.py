"""Keep the weights, and what the engine compiles for them, in the user's own bucket.

Later hosts then need not ask the hub, and start minutes sooner. The engine checks what it finds
compiled against its own settings, and compiles whatever is missing.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import time
import zipfile
from pathlib import Path

from infer_cli.errors import StepError
from infer_cli.hub import repos
from infer_cli.runtime.agent import weights
from infer_cli.runtime.agent.host import Host

UNCACHED = Path("/var/lib/infer/uncached.json")
LISTING = "files.json"  # written last, so that it vouches for the rest


def _prefix(host: Host, commit: str) -> str:
    return f"weights/{host.config['repo']}/{commit}/{host.config['label']}/"


def _matches(path: Path, file: repos.HubFile) -> bool:
    digest = file.hasher()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return bool(digest.hexdigest() == file.digest)


def _cached(host: Host, folder: Path) -> list[repos.HubFile]:
    place = f"s3://{host.config['bucket']}/{_prefix(host, host.facts()['revision'])}"
    files = [
        repos.HubFile(*entry) for entry in json.loads(host.copy(place + LISTING, "-"))["files"]
    ]
    for file in files:
        host.copy(place + file.name, folder / file.name)
        if not _matches(folder / file.name, file):
            (folder / file.name).unlink()
            raise StepError(f"{file.name} does not match its hash")
    return files


def _source(host: Host, folder: Path) -> list[repos.HubFile]:
    weights.pin(host)
    try:
        return _cached(host, folder)
    except subprocess.CalledProcessError:
        print("The cache does not have it.", flush=True)
    except (StepError, ValueError, LookupError, TypeError) as error:
        print(f"Warning: the cache is damaged ({error}), so the hub is used.", flush=True)
    files = weights.from_hub(host, folder)
    UNCACHED.write_text(
        json.dumps({"version": 1, "files": [file._replace(token="", url="") for file in files]})
    )
    return files


def _compiled_places(host: Host, prefix: str) -> tuple[Path, str]:
    family = host.metadata("instance-type").partition(".")[0]
    name = f"compiled-{family}-{host.config['compiled_key']}.zip"
    return Path(host.config["compiled"]), f"s3://{host.config['bucket']}/{prefix}{name}"


def _restore_compiled(host: Host, prefix: str) -> None:
    """Unpack the compiled files into a folder for each copy, or they would overwrite them."""
    folder, stored = _compiled_places(host, prefix)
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


def _save_compiled(host: Host, prefix: str) -> None:
    """Upload the compiled files, unless they came from the cache or have been saved."""
    folder, stored = _compiled_places(host, prefix)
    if not folder.with_suffix(".zip").exists():
        host.copy(shutil.make_archive(str(folder), "zip", folder / "0"), stored)


def fetch(host: Host) -> None:
    weights.fetch(host, _source)
    if "compiled" in host.config:
        _restore_compiled(host, _prefix(host, host.facts()["revision"]))


def _upload(host: Host, prefix: str) -> None:
    bucket = host.config["bucket"]
    # Of the hosts that boot together, one uploads.
    turn = {"Bucket": bucket, "Key": f"{prefix}.{time.time() // 3600:.0f}", "IfNoneMatch": "*"}
    if host.aws("s3api put-object", turn, "PreconditionFailed"):
        for entry in json.loads(UNCACHED.read_text())["files"]:
            name = repos.HubFile(*entry).name
            host.copy(Path(host.config["models"], name), f"s3://{bucket}/{prefix}{name}")
        host.copy(UNCACHED, f"s3://{bucket}/{prefix}{LISTING}")
        host.aws("s3api delete-object", {"Bucket": bucket, "Key": turn["Key"]})
    UNCACHED.unlink()


def fill(host: Host) -> None:
    """Upload what the cache lacks. The host already serves, so nothing here may fail its boot."""
    try:
        prefix = _prefix(host, host.facts()["revision"])
        if UNCACHED.exists():
            _upload(host, prefix)
        if "compiled" in host.config:
            _save_compiled(host, prefix)
    except (StepError, OSError, subprocess.CalledProcessError) as error:
        print(f"Warning: the cache was not filled. {error}")
