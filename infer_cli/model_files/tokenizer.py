"""Count tokens with a model's own tokenizer, which is fetched without its weights."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from infer_cli.catalog.models import Model, Weights
from infer_cli.errors import StepError
from infer_cli.model_files import hub_cache, on_hub
from infer_cli.planning.weights import hub_url

_FILE = "tokenizer.json"


def _repositories(model: Model, weights: Weights) -> Iterator[tuple[str, str]]:
    """Yield those that may have the file. One of GGUF files seldom does."""
    others = (one for quants in model.engines.values() for one in quants.values())
    for one in sorted([weights, *others], key=lambda one: one.form != "safetensors"):
        if one.original:
            yield one.original.repo, one.original.revision
        if one.repo:
            yield one.repo, one.revision


def _text(model: Model, weights: Weights) -> bytes | None:
    if weights.path:
        with contextlib.suppress(OSError):
            return (
                Path(weights.path).with_name(_FILE).read_bytes() if weights.form != "gguf" else None
            )
    for repo, revision in dict.fromkeys(_repositories(model, weights)):
        try:
            listed = hub_cache.listing(hub_url(), repo, revision, on_hub.token())
            if file := next((file for file in listed.files if file.path == _FILE), None):
                return listed._replace(from_cache=True).read(file, 0, file.size)
        except StepError as error:
            if not isinstance(error.__cause__, HTTPError):  # the hub is out of reach
                break
    return None


def counter_of(tokenizer: Any) -> Callable[[str], int]:
    tokenizer.no_truncation()
    tokenizer.no_padding()

    def count(text: str) -> int:
        whole = text.encode(errors="replace").decode()
        return len(tokenizer.encode(whole, add_special_tokens=False).ids)

    return count


def counter(model: Model, weights: Weights) -> Callable[[str], int] | None:
    """Return a function that counts a text's tokens, or None if the tokenizer cannot be had."""
    from tokenizers import Tokenizer, normalizers

    if not (text := _text(model, weights)):
        return None
    try:
        tokenizer = Tokenizer.from_str(text.decode())
    except Exception:  # the library raises no narrower kind
        return None
    if isinstance(tokenizer.normalizer, normalizers.NFC):
        tokenizer.normalizer = None  # llama.cpp leaves accents apart, which takes more tokens
    return counter_of(tokenizer)
