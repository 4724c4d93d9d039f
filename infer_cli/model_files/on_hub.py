"""A model on the hub: its listing and its headers, never its weights."""

import contextlib
import io
import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote

from infer_cli.catalog.gguf_header import Stream
from infer_cli.catalog.models import Model, Weights, models
from infer_cli.errors import BadInput, InferError, StepError, flag
from infer_cli.hub import repos
from infer_cli.model_files import hub_cache
from infer_cli.model_files.repository import FileInfo, Ranges, Repository, describe
from infer_cli.reporting import suggestion


def token() -> str:
    """Read this machine's token from where the hub's own tools keep it."""
    variable = os.environ.get
    home = variable("HF_HOME") or f"{variable('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    file = Path(variable("HF_TOKEN_PATH") or f"{home}/token").expanduser()
    found = variable("HF_TOKEN") or variable("HUGGING_FACE_HUB_TOKEN", "")
    with contextlib.suppress(OSError, ValueError):
        found = found or file.read_text(encoding="utf-8")
    try:
        return repos.checked_token(found) if found.strip() else ""
    except StepError:
        raise BadInput("HF_TOKEN has characters that no token has.", "Copy it again.") from None


def _similar(url: str, repo: str) -> str:
    catalog = (w for m in models().values() for q in m.engines.values() for w in q.values())
    known = {weights.repo for weights in catalog if weights.repo}
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        search = f"{url}/api/models?search={quote(repo.partition('/')[2])}&limit=20"
        with repos.open_url(search, "") as reply:
            known |= {str(found["id"]) for found in json.load(reply)}
    return suggestion(repo, known - {repo}, cutoff=0.8)


def explained(error: StepError, url: str, repo: str, has_token: bool) -> InferError:
    if isinstance(error, repos.Offline):
        return BadInput(f"{repo} cannot be used. {error}.", "Unset that variable.")
    refusal = error.__cause__
    if not isinstance(refusal, HTTPError) or refusal.code not in (401, 403, 404):
        if str(error).startswith("Could not fetch"):
            return BadInput(f"The hub does not answer. {error}.", "Check the network.")
        return BadInput(f"{repo} cannot be used. {error}.")
    code, fetching = refusal.headers.get("X-Error-Code"), "/resolve/" in str(error)
    if code == "RevisionNotFound":
        return BadInput(f"{repo} has no such revision.", f"Check {flag('revision')}.")
    if code == "GatedRepo" or (fetching and refusal.code != 404):
        licence = f"Accept its licence at {url}/{repo}"
        if not has_token:
            return BadInput(
                f"{repo} is gated, and there is no token.",
                f"{licence}. Put a token in HF_TOKEN. For AWS, keep it in a secret and give "
                f"{flag('hf_token_secret')}.",
            )
        if refusal.code == 403:
            return BadInput(f"The token's owner has no accepted licence for {repo}.", f"{licence}.")
    if has_token and refusal.code == 401:
        return BadInput("The hub refuses the token.", f"Make another at {url}/settings/tokens.")
    if fetching:
        return BadInput(f"{repo} lists a file that it does not have. {error}.")
    private = "the token cannot see it" if has_token else "it is private and needs HF_TOKEN"
    return BadInput(
        f"The hub has no repository {repo}, or {private}.{_similar(url, repo)}",
        "A model on this machine needs a path that exists. `infer-cli models` lists the catalog.",
    )


def _model(url: str, repo: str, path: str, revision: str, quant: str | None, key: str) -> Model:
    listed = hub_cache.listing(url, repo, revision, key)
    files = {file.path: file for file in listed.files}
    if path:
        if path not in files:
            raise BadInput(f"{repo} has no file {path}.{suggestion(path, files)}")
        kept = [*repos.split_parts(path), repos.projector_among(files)]
        files = {name: file for name, file in files.items() if name in kept}

    def place(weights: Weights, first: str) -> Weights:
        file = first if weights.form == "gguf" else None
        return replace(weights, repo=repo, revision=listed.commit, gated=listed.gated, file=file)

    def opener(name: str) -> contextlib.AbstractContextManager[Stream]:
        return io.BufferedReader(Ranges(files[name].size, partial(listed.read, files[name])))

    entries = {name: FileInfo(file.size, file.digest) for name, file in files.items()}
    return describe(Repository(repo, entries, opener, place), quant)


def model_at(url: str, repo: str, path: str, revision: str, quant: str | None, key: str) -> Model:
    key = key or token()
    try:
        return _model(url, repo, path, revision, quant, key)
    except StepError as error:
        raise explained(error, url, repo, bool(key)) from None
    except (KeyError, TypeError, AttributeError):
        raise BadInput(f"{url} did not answer as a model hub does.", "Check HF_ENDPOINT.") from None
