"""Keep the hub's listings and file headers, so that a cached model works without the hub.

As in huggingface_hub, the hub is asked first, and the copy is used only if that fails.
"""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError

from infer_cli import paths
from infer_cli.errors import StepError
from infer_cli.hub import repos
from infer_cli.runtime.parameters import stored_object

FORMAT = 1


class Listing(NamedTuple):
    commit: str
    gated: bool
    files: list[repos.HubFile]
    from_cache: bool = False

    def read(self, file: repos.HubFile, first: int, count: int) -> bytes:
        path = _path(file.digest, first, count)
        with contextlib.suppress(OSError):
            if self.from_cache and len(data := path.read_bytes()) == min(count, file.size - first):
                return data
        _keep(path, data := repos.read_range(file, first, count))
        return data


def _path(*key: object) -> Path:
    return paths.cache() / "hub" / hashlib.sha256(json.dumps(key).encode()).hexdigest()


def _keep(path: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):  # a plan must work with a cache that is read-only
        paths.write_private(path, data)


def _kept(hub: str, repo: str, revision: str, token: str) -> Listing | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        found = stored_object(_path(hub, repo, revision).read_text(encoding="utf-8"))
        if found["version"] == FORMAT:
            files = [repos.HubFile(*entry)._replace(token=token) for entry in found["files"]]
            return Listing(found["commit"], found["gated"], files, from_cache=True)
    return None


def listing(hub: str, repo: str, revision: str, token: str) -> Listing:
    kept = _kept(hub, repo, revision, token)
    try:
        about = repos.about(hub, repo, revision, token, retry=kept is None)
        commit, gated = about["sha"], bool(about.get("gated") or about.get("private"))
        files = repos.list_files(hub, repo, commit, token)
    except StepError as error:
        cause = error.__cause__
        gone = isinstance(cause, HTTPError) and cause.headers["X-Error-Code"] == "RevisionNotFound"
        if kept is None or gone:
            raise
        return kept
    public = [file._replace(token="") for file in files]
    text = json.dumps({"version": FORMAT, "commit": commit, "gated": gated, "files": public})
    for name in {revision, commit}:
        _keep(_path(hub, repo, name), text.encode())
    return Listing(commit, gated, files)
