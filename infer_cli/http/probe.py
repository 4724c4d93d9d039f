"""Find out what an engine really does."""

from __future__ import annotations

import json
import os
import re
import ssl
import subprocess
from http.client import HTTPException
from typing import Any
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from infer_cli.errors import StepError

WORDS = "the ship left at nine"
_BUSY = r"(?m)^\w+:(?:requests_processing|num_requests_running|num_requests_waiting)\b\S* (\S+)$"
_WORK = r"(?m)^\w+:(?:n_decode_total|iteration_tokens_total_count|chunks_total)\b.*$"
_NOT_INSTRUCTIONS = {"LLAMAFILE", "OPENMP", "REPACK", "ACCELERATE", "KLEIDIAI", "SVE_CNT"}


def parse_features(log: str) -> list[str]:
    line = re.search(r"system_info:.*\bCPU :(.*)", log)
    names = re.findall(r"(\w+) = [1-9]", line[1]) if line else []
    return [name for name in names if name not in _NOT_INSTRUCTIONS]


def cpu_features(command: list[str]) -> list[str]:
    """List the vector instructions in a llama-server.

    It names them only at a log level too noisy to serve with, so this starts it with an empty
    model, at which it exits.
    """
    flags = ["-lv", "4", "--model", os.devnull, "--host", "127.0.0.1", "--port", "0"]
    result = subprocess.run(
        [*command, *flags], capture_output=True, text=True, errors="replace", timeout=60, env={}
    )
    return parse_features(result.stdout + result.stderr)


def call(
    url: str, key: str, body: object, timeout: float, trust: ssl.SSLContext | None = None
) -> Any:
    """Send a request to a server on this machine."""
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = Request(url, None if body is None else json.dumps(body).encode(), headers)
    secure = [HTTPSHandler(context=trust)] if trust else []
    return build_opener(ProxyHandler({}), *secure).open(request, timeout=timeout)


def answers(
    base_url: str, key: str, model: str, trust: ssl.SSLContext | None = None, embeds: bool = False
) -> bool:
    """Say whether the planned model completes a real request."""
    chat = {"max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}]}
    route, body = ("embeddings", {"input": "Hi"}) if embeds else ("chat/completions", chat)
    try:
        with call(f"{base_url}/{route}", key, {"model": model, **body}, 600, trust) as reply:
            completion = json.load(reply)
    except (OSError, HTTPException, ValueError):
        return False
    return (
        bool(completion.get("data" if embeds else "choices")) and completion.get("model") == model
    )


def check_words(text: str) -> None:
    """Raise unless `text`, which is WORDS after a trip through the tokenizer, still has them."""
    if WORDS not in text:
        raise StepError(
            f"The model's tokenizer turns {WORDS!r} into {text[:80]!r}, so its answers would be "
            "wrong. Choose another copy of the model, or another engine."
        )


def check_tokenizer(root_url: str, key: str) -> None:
    """Raise unless words come back whole from tokens. A broken tokenizer still answers 200."""
    # llama.cpp's name for the text is `content`, and vLLM's is `prompt`.
    text = {"content": WORDS, "prompt": WORDS}
    try:
        with call(f"{root_url}/tokenize", key, text, 600) as reply:
            tokens = json.load(reply)["tokens"]
        with call(f"{root_url}/detokenize", key, {"tokens": tokens}, 600) as reply:
            words = json.load(reply)
    except (OSError, HTTPException, ValueError, KeyError) as error:
        raise StepError(f"The engine's tokenizer does not answer: {error}") from None
    check_words(words.get("content") or words.get("prompt") or "")


def activity(metrics: str) -> tuple[bool, list[str]]:
    """Return whether an engine has requests, and the counters that move while it works."""
    return any(map(float, re.findall(_BUSY, metrics))), re.findall(_WORK, metrics)
