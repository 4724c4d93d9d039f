"""Put the model's files on the host, from the hub or from S3.

With --cache-weights, they and what the engine compiles for them are kept in the user's own bucket.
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
from infer_cli.hub.download import download
from infer_cli.runtime.agent.host import Host, output
from infer_cli.runtime.agent.stage import show_progress

UNCACHED = Path("/var/lib/infer/uncached.json")
LISTING = "files.json"  # written last, so that it vouches for the rest


def _wanted(host: Host) -> tuple[str, str, bool]:
    return host.config["form"], host.config["quant"], host.config["projector"]


def _from_s3(host: Host, folder: Path) -> list[repos.HubFile]:
    config = host.config
    listed = host.aws("s3api list-objects-v2", repos.s3_place(config["s3"])).get("Contents", [])
    files = repos.select(repos.s3_files(config["s3"], listed), *_wanted(host))
    for file in files:
        print(file.name, flush=True)
        if not (folder / file.name).exists():  # the CLI renames it once it is whole
            host.copy(file.url, folder / file.name)
    return files


def _pin(host: Host) -> tuple[str, str, str, str]:
    """Fix the commit for later hosts too. Return the hub, repository, commit and token."""
    config, facts = host.config, host.facts()
    token = repos.checked_token(host.secret("token_secret")) if config["token_secret"] else ""
    commit = repos.resolve(config["hub_url"], config["repo"], facts["revision"], token)
    if commit != facts["revision"]:
        host.save_facts({**facts, "revision": commit})
    return config["hub_url"], config["repo"], commit, token


def _from_hub(host: Host, folder: Path) -> list[repos.HubFile]:
    files = repos.find(*_pin(host), *_wanted(host))[1]
    download(files, folder, show_progress())
    return files


def _prefix(host: Host) -> str:
    return f"weights/{host.config['repo']}/{host.facts()['revision']}/{host.config['label']}/"


def _matches(path: Path, file: repos.HubFile) -> bool:
    digest = file.hasher()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return bool(digest.hexdigest() == file.digest)


def _cached(host: Host, folder: Path) -> list[repos.HubFile]:
    place = f"s3://{host.config['bucket']}/{_prefix(host)}"
    files = [
        repos.HubFile(*entry) for entry in json.loads(host.copy(place + LISTING, "-"))["files"]
    ]
    for file in files:
        host.copy(place + file.name, folder / file.name)
        if not _matches(folder / file.name, file):
            (folder / file.name).unlink()
            raise StepError(f"{file.name} does not match its hash")
    return files


def _through_cache(host: Host, folder: Path) -> list[repos.HubFile]:
    _pin(host)
    try:
        return _cached(host, folder)
    except subprocess.CalledProcessError:
        print("The cache does not have it.", flush=True)
    except (StepError, ValueError, LookupError, TypeError) as error:
        print(f"Warning: the cache is damaged ({error}), so the hub is used.", flush=True)
    files = _from_hub(host, folder)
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
    folder = Path(host.config["models"])
    # Beside the weights, because a local disk can come back blank.
    marker, caches = folder / "model.env", "label" in host.config
    if not marker.exists():
        folder.mkdir(parents=True, exist_ok=True)
        source = _from_s3 if host.config["s3"] else _through_cache if caches else _from_hub
        files = source(host, folder)
        output("sync")
        tower = f"PROJECTOR_FILE={folder / files[-1].name}\n" if host.config["projector"] else ""
        marker.write_text(f"MODEL_FILE={folder / files[0].name}\n{tower}")
    if caches and "compiled" in host.config:
        _restore_compiled(host, _prefix(host))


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


def fill_cache(host: Host) -> None:
    """Upload what the cache lacks. The host already serves, so nothing here may fail its boot."""
    try:
        prefix = _prefix(host)
        if UNCACHED.exists():
            _upload(host, prefix)
        if "compiled" in host.config:
            _save_compiled(host, prefix)
    except (StepError, OSError, subprocess.CalledProcessError) as error:
        print(f"Warning: the cache was not filled. {error}")
