"""Ask the model hub for a repository's revision, file names, sizes and hashes."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable
from http.client import HTTPException
from typing import Any, NamedTuple, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from infer_cli.errors import StepError

T = TypeVar("T")
SPLIT_SUFFIX = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
NOT_THE_MODEL = re.compile(r"(?i)mmproj|imatrix\.gguf|(^|/)(eagle3|mtp|dflash|dspark|draft)[-_/]")
"""GGUF files that are published beside a model: its vision tower, and drafts for speculation."""
PAUSES = (0.5, 1, 2, 4, 8)
TIMEOUT = 30
MOST_SKIPPED = 32 << 20


class HubFile(NamedTuple):
    path: str
    url: str
    size: int
    digest: str  # SHA-256 of a large file, or git's SHA-1 of a small one
    token: str = ""

    @property
    def name(self) -> str:
        return self.path.rsplit("/", 1)[-1]

    def hasher(self) -> Any:
        return (
            hashlib.sha1(b"blob %d\0" % self.size) if len(self.digest) == 40 else hashlib.sha256()
        )


class Offline(StepError):
    """The user has forbidden requests to the hub."""


def _require_online() -> None:
    """Raise `Offline` under the variables with which huggingface_hub works offline."""
    name = "HF_HUB_OFFLINE" if os.environ.get("HF_HUB_OFFLINE") else "TRANSFORMERS_OFFLINE"
    if os.environ.get(name, "").upper() in ("1", "ON", "YES", "TRUE"):
        raise Offline(f"It is not in the cache, and {name} forbids asking the hub")


def same_host(url: str, other: str) -> bool:
    """Compare two addresses' scheme, host and port. The token goes only to the hub's own."""
    return urlsplit(url)[:2] == urlsplit(other)[:2]


class _Located(Exception):
    """The hub has answered a HEAD with the file's address."""


class _Redirects(HTTPRedirectHandler):
    """Follows a 308, and keeps a HEAD from becoming a GET. Python 3.9 does neither."""

    def http_error_308(self, *details: Any) -> Any:
        return self.http_error_302(*details)

    def redirect_request(self, old: Request, reply: Any, *details: Any) -> Request:
        headers, url = details[-2:]
        stays = same_host(url, old.full_url)
        if old.get_method() == "HEAD" and (not stays or "X-Linked-Etag" in headers):
            reply.close()
            raise _Located(url)
        new = Request(url, headers=old.headers, method=old.get_method())
        if stays and (token := old.get_header("Authorization")):
            new.add_unredirected_header("Authorization", token)
        return new


def open_url(url: str, token: str, method: str = "GET", **headers: str) -> Any:
    request = Request(url, headers=headers, method=method)
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    return build_opener(_Redirects).open(request, timeout=TIMEOUT)


def locate(file: HubFile) -> str:
    """Ask the hub where a file's bytes are.

    The request has no Range, like huggingface_hub's, because the hub may sign the address for that
    range alone.
    """
    _require_online()
    try:
        with open_url(file.url, file.token, "HEAD") as reply:
            return str(reply.url)
    except _Located as found:
        return str(found)


def open_range(file: HubFile, first: int, end: int, address: str = "") -> Any:
    """Open a reply whose body starts at byte `first`. `address` is one that `locate` gave."""
    _require_online()
    url = address or file.url
    token = file.token if same_host(url, file.url) else ""
    try:
        reply = open_url(url, token, Range=f"bytes={first}-{end - 1}")
    except HTTPError as error:
        if address or error.code == 429 or same_host(error.url, url):
            raise
        # The hub has agreed, so the token is not at fault, and a new address may work.
        raise ConnectionError(f"the hub's file store answered HTTP {error.code}") from None
    if reply.status != 206 and first:  # a server may ignore the range
        if first > MOST_SKIPPED:
            reply.close()
            raise StepError(f"{file.url} does not serve byte ranges")
        reply.read(first)
    return reply


def read_range(file: HubFile, first: int, count: int) -> bytes:
    """Read part of a file into memory, such as its header."""
    end = min(first + count, file.size)

    def attempt() -> bytes:
        with open_range(file, first, end) as reply:
            if len(data := bytes(reply.read(end - first))) < end - first:
                raise ConnectionError("the connection closed early")
            return data

    return retrying(file.url, attempt) if first < end else b""


def checked_token(secret: str) -> str:
    if not re.fullmatch(r"[\w.-]+", secret.strip(), re.ASCII):
        raise StepError("The hub's secret must hold the token alone, as plain text")
    return secret.strip()


def seconds_to_wait(headers: Any) -> int:
    """Read when the hub's rate limit ends. It counts requests over five minutes."""
    window = re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))
    asked = window[1] if window else headers.get("Retry-After", "")
    return min(int(asked), 300) if asked.isdecimal() else 60


def retrying(
    url: str,
    attempt: Callable[[], T],
    sleep: Callable[[float], object] = time.sleep,
    retry: bool = True,
) -> T:
    """Repeat `attempt` through network faults, server errors and rate limits."""
    for pause in (*PAUSES, None) if retry else (None,):
        wait, refusal = 0, None
        try:
            return attempt()
        except HTTPError as error:
            reason, refusal = f"HTTP {error.code}", error
            if error.code in (401, 403):
                reason += " (missing, or it needs a token and an accepted licence)"
            if error.code < 500 and error.code not in (408, 429):
                break
            if error.code == 429:
                wait = seconds_to_wait(error.headers)
        except (OSError, HTTPException) as error:
            reason = str(error) or type(error).__name__
        if pause is not None:
            sleep(max(pause, wait))
    raise StepError(f"Could not fetch {url}: {reason}") from refusal


def get_json(url: str, token: str = "", retry: bool = True, **headers: str) -> tuple[Any, str]:
    def attempt() -> tuple[Any, str]:
        with open_url(url, token, "GET", **headers) as reply:
            return json.load(reply), reply.headers.get("Link", "")

    try:
        return retrying(url, attempt, retry=retry)
    except ValueError as error:
        raise StepError(f"{url} did not answer as a model hub does: {error}") from None


def about(hub: str, repo: str, revision: str, token: str, retry: bool = True) -> Any:
    _require_online()
    url = f"{hub}/api/models/{repo}/revision/{quote(revision, safe='')}"
    return get_json(url, token, retry)[0]


def resolve(hub: str, repo: str, revision: str, token: str = "") -> str:
    """Find the commit that `revision` names now."""
    if re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    return str(about(hub, repo, revision, token)["sha"])


def list_files(hub: str, repo: str, commit: str, token: str = "") -> list[HubFile]:
    _require_online()
    found: list[HubFile] = []
    url = f"{hub}/api/models/{repo}/tree/{commit}?recursive=true"
    while url:
        entries, links = get_json(url, token if same_host(url, hub) else "")
        found += [
            HubFile(
                entry["path"],
                f"{hub}/{repo}/resolve/{commit}/{quote(entry['path'])}",
                entry["size"],
                (entry.get("lfs") or entry)["oid"],
                token,
            )
            for entry in entries
            if entry["type"] == "file"
        ]
        following = re.search(r'<([^>]+)>;\s*rel="next"', links)
        url = following[1] if following else ""
    return found


def split_parts(path: str) -> list[str]:
    """List every part of the model that `path` belongs to, in order."""
    split = SPLIT_SUFFIX.search(path)
    if not split or not int(split[1]):
        return [path]
    stem, total = path[: split.start()], split[1]
    return [f"{stem}-{part:05}-of-{total}.gguf" for part in range(1, int(total) + 1)]


def select_gguf(files: list[HubFile], quant: str) -> list[HubFile]:
    """Choose the model at this path, or at exactly this quantisation: Q4_0 is not Q4_0_4_8."""
    stem = re.escape(SPLIT_SUFFIX.sub("", quant).removesuffix(".gguf"))
    lead = "^" if quant.endswith(".gguf") else "[-.]"
    wanted = re.compile(rf"{lead}{stem}(-\d{{5}}-of-\d{{5}})?\.gguf$", re.IGNORECASE)
    by_path = {
        f.path: f for f in files if wanted.search(f.path) and not NOT_THE_MODEL.search(f.path)
    }
    if not by_path:
        raise StepError(f"There is no {quant} GGUF file")
    parts = split_parts(min(by_path, key=lambda path: (len(path), path)))
    for part in parts:
        if part not in by_path:
            raise StepError(f"The model lacks {part}")
    return [by_path[part] for part in parts]


def projector_among(paths: Iterable[str]) -> str | None:
    """Choose a vision projector of 16 bits if possible: fewer cost accuracy, more gain none."""
    found = [path for path in paths if re.search(r"(?i)mmproj[^/]*\.gguf$", path)]
    ranks = {path: (not re.search(r"(?i)\bf16", path), "16" not in path, path) for path in found}
    return min(found, key=ranks.__getitem__, default=None)


def select(files: list[HubFile], form: str, quant: str, projector: bool = False) -> list[HubFile]:
    """Choose the files that an engine needs, with any projector last."""
    if form == "gguf":
        chosen = select_gguf(files, quant)
        if projector:
            if not (tower := projector_among(file.path for file in files)):
                raise StepError("There is no vision projector (mmproj)")
            chosen += [file for file in files if file.path == tower]
    else:
        # Some publishers ship the same weights a second time, as "consolidated".
        # modules.json would send vLLM to folders that are not fetched.
        kinds = r"(?!consolidated|modules\.json)[^/]+\.(safetensors|json|txt|model|jinja)"
        chosen = [file for file in files if re.fullmatch(kinds, file.path)]
        for needed in ("config.json", ".safetensors"):
            if not any(file.path.endswith(needed) for file in chosen):
                raise StepError(f"There is no {needed} file")
    for file in chosen:
        if not re.fullmatch(r"\w[\w.+-]*", file.name):
            raise StepError(f"The file name {file.name!r} has unsupported characters")
    return chosen


def find(
    hub: str, repo: str, revision: str, token: str, form: str, quant: str, projector: bool = False
) -> tuple[str, list[HubFile]]:
    commit = resolve(hub, repo, revision, token)
    return commit, select(list_files(hub, repo, commit, token), form, quant, projector)


def s3_place(url: str) -> dict[str, str]:
    bucket, _, prefix = url[5:].strip("/").partition("/")
    return {"Bucket": bucket, "Prefix": prefix and prefix + "/"}


def s3_folder_and_file(url: str) -> tuple[str, str | None]:
    folder, _, name = url.rpartition("/")
    return (folder, name) if name.lower().endswith(".gguf") else (url, None)


def s3_files(url: str, listed: list[dict[str, Any]]) -> list[HubFile]:
    bucket, prefix = s3_place(url).values()
    return [
        HubFile(item["Key"][len(prefix) :], f"s3://{bucket}/{item['Key']}", item["Size"], "")
        for item in listed
    ]
