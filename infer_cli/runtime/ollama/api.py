"""Give a running Ollama its model, under the deployment's name for it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import time
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from infer_cli.errors import StepError
from infer_cli.http import probe

PULL_PAUSES = (2, 10, 30)


def get(url: str, body: dict[str, Any] | None = None) -> Any:
    """Return Ollama's answer, or None."""
    with contextlib.suppress(OSError, HTTPException), probe.call(url, "", body, 60) as reply:
        return json.load(reply)
    return None


def _follow(url: str, body: dict[str, Any], progress: Callable[[int, int], None]) -> None:
    """Follow a streamed operation to its end. A failure can be the last line of a 200 reply."""
    event = {}
    try:
        with probe.call(url, "", body, 3 * 3600) as reply:
            for event in map(json.loads, reply):
                if event.get("total", 0) > 1 << 20:
                    progress(event.get("completed", 0), event["total"])
    except (OSError, HTTPException) as error:
        event = {"error": error.read().decode() if isinstance(error, HTTPError) else error}
    if event.get("status") != "success":
        raise StepError(f"Ollama failed: {event.get('error', event)}")


def pull(url: str, registry: str, tag: str, progress: Callable[[int, int], None]) -> dict[str, Any]:
    scheme, host = registry.split("://")
    request = {"model": f"{host}/library/{tag}", "insecure": scheme == "http"}
    for pause in PULL_PAUSES:  # each try resumes
        with contextlib.suppress(StepError):
            _follow(f"{url}/api/pull", request, progress)
            break
        time.sleep(pause)
    else:
        _follow(f"{url}/api/pull", request, progress)
    return {"from": request["model"]}


def link(store: Path, file: Path) -> dict[str, Any]:
    """Lend Ollama a GGUF file without copying it."""
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    blob = store / "blobs" / f"sha256-{digest.hexdigest()}"
    blob.parent.mkdir(parents=True, exist_ok=True)
    blob.unlink(missing_ok=True)
    blob.symlink_to(file)
    return {"files": {"model.gguf": f"sha256:{digest.hexdigest()}"}}


def has(url: str, model: str) -> bool:
    return get(f"{url}/api/show", {"model": model}) is not None


def create(url: str, model: str, settings: dict[str, Any], threads: int | None) -> None:
    parameters = settings["parameters"] | ({"num_thread": threads} if threads else {})
    request = {"model": model, **settings, "parameters": parameters}
    _follow(f"{url}/api/create", request, lambda done, total: None)


def sees(url: str, model: str) -> bool:
    return "vision" in (get(f"{url}/api/show", {"model": model}) or {}).get("capabilities", ())


def check_words(url: str, model: str) -> None:
    """Raise unless the model gets a chat's markup, and can write words with their spaces."""
    chat = {"messages": [{"role": "user", "content": probe.WORDS}], "_debug_render_only": True}
    shown = get(f"{url}/api/chat", {"model": model, "stream": False, **chat}) or {}
    if shown.get("_debug_info", {}).get("rendered_template", "").strip() == probe.WORDS:
        raise StepError("Ollama has no chat template for this model. Use llama.cpp.")
    # It has no route to its tokenizer, so the model is made to write the words.
    forced = {"prompt": "Say it.", "raw": True, "format": {"const": probe.WORDS}}
    request = {"model": model, "stream": False, "options": {"num_predict": 64}, **forced}
    if (written := get(f"{url}/api/generate", request)) and written.get("done_reason") == "stop":
        probe.check_words(written.get("response", ""))


def load(url: str, model: str) -> None:
    """Load the model now, so that a failure is an error and not an endless wait."""
    try:
        probe.call(f"{url}/api/generate", "", {"model": model}, 3 * 3600).close()
    except HTTPError as error:
        raise StepError(f"Ollama cannot load the model: {error.read().decode()}") from None
