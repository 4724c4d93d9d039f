"""Count tokens with a model's own tokenizer, which is read without its weights."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from infer_cli.catalog.gguf_header import Stream, read_vocabulary
from infer_cli.catalog.models import Model, Weights
from infer_cli.errors import StepError
from infer_cli.model_files import hub_cache, on_hub
from infer_cli.model_files.repository import Ranges
from infer_cli.planning.weights import hub_url

_FILE = "tokenizer.json"
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# A GGUF file only names how its text is first cut into words. These are the makers' patterns.
_FIRST_CUTS = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama-bpe": [_WORDS.replace("DIGITS", r"\p{N}{1,3}")],
    **{name: [_WORDS.replace("DIGITS", r"\p{N}")] for name in ("qwen2", "deepseek-r1-qwen")},
}


def _from_json(data: bytes) -> Any:
    from tokenizers import Tokenizer, normalizers

    tokenizer = Tokenizer.from_str(data.decode())
    if isinstance(tokenizer.normalizer, normalizers.NFC):
        # llama.cpp leaves accents apart, which takes more tokens.
        tokenizer.normalizer = None
    tokenizer.truncation = tokenizer.padding = None
    return tokenizer.compile()


def _from_gguf(stream: Stream) -> Any:
    """Rebuild a tokenizer of one of the common kinds, or return None."""
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    found = read_vocabulary(stream)
    kind, cuts = (str(found.get(key, [""])[0]) for key in ("model", "pre"))
    tokens = list(map(str, found.get("tokens", ())))
    if kind == "bert" and "[UNK]" in tokens:
        # llama.cpp marks what starts a word, and WordPiece what continues one.
        spelt = (one[1:] if one.startswith("\u2581") else f"##{one}" for one in tokens)
        words = {one: at for at, one in enumerate(spelt)} | {"[UNK]": tokens.index("[UNK]")}
        tokenizer = Tokenizer(
            models.WordPiece(words, unk_token="[UNK]", max_input_chars_per_word=100)
        )
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        return tokenizer.compile()
    if kind != "gpt2" or cuts not in _FIRST_CUTS:
        return None
    ids = {one: at for at, one in enumerate(tokens)}
    pairs = (str(pair).partition(" ")[::2] for pair in found.get("merges", ()))
    merges = [(one, other) for one, other in pairs if {one, other, one + other} <= ids.keys()]
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_level=True))
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _FIRST_CUTS[cuts]]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer.compile()


def _on_disk(path: Path) -> Any:
    with suppress(OSError, ValueError):
        if path.is_dir() or path.suffix == ".safetensors":
            return _from_json(((path if path.is_dir() else path.parent) / _FILE).read_bytes())
        with path.open("rb") as stream:
            return _from_gguf(stream)
    return None


def _places(model: Model, weights: Weights) -> Iterator[tuple[str, str, str]]:
    """Yield each repository, revision and file that may hold it, the cheapest to fetch first."""
    others = (one for quants in model.engines.values() for one in quants.values())
    for one in sorted([weights, *others], key=lambda one: one.form != "safetensors"):
        if one.original:
            yield one.original.repo, one.original.revision, _FILE
        if one.repo:
            yield one.repo, one.revision, one.file or _FILE


def _on_hub(model: Model, weights: Weights) -> Any:
    for repo, revision, name in dict.fromkeys(_places(model, weights)):
        try:
            listed = hub_cache.listing(hub_url(), repo, revision, on_hub.token())
            if file := next((file for file in listed.files if file.path == name), None):
                # The copy is filed under the file's hash, so it is never stale.
                read = partial(listed._replace(from_cache=True).read, file)
                with suppress(ValueError):
                    if name == _FILE:
                        return _from_json(read(0, file.size))
                    return _from_gguf(io.BufferedReader(Ranges(file.size, read)))
        except StepError as error:
            if not isinstance(error.__cause__, HTTPError):  # the hub is out of reach
                break
    return None


def counter(model: Model, weights: Weights) -> Callable[[str], int] | None:
    """Return a function that counts a text's tokens, or None if the tokenizer cannot be had."""
    tokenizer = _on_disk(Path(weights.path)) if weights.path else _on_hub(model, weights)

    def count(text: str) -> int:
        whole = text.encode(errors="replace").decode()
        return len(tokenizer.encode(whole, add_special_tokens=False).ids)

    return None if tokenizer is None else count
