"""What the files of Sentence Transformers say about an embedding model."""

import json
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

POOLING_FILE = "1_Pooling/config.json"
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "last"}
_PLAIN_STEPS = {"Transformer", "Pooling", "Normalize"}
_ON_VLLM = ("bert", "roberta", "xlm-roberta", "modernbert", "qwen2", "qwen3", "llama", "mistral")
_BERT = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}


class Embedder(NamedTuple):
    pooling: str
    longest: int | None
    """The tokens in a text that its maker allows."""
    converts: bool
    """Whether we can make a GGUF file of it."""


def _pooling(config: dict[str, Any]) -> str:
    chosen = [key.removeprefix("pooling_mode_") for key, value in config.items() if value is True]
    chosen = [name for name in chosen if name != "include_prompt"]
    chosen = chosen or [str(config.get("pooling_mode"))]
    if len(chosen) != 1 or chosen[0] not in (*_POOLINGS, *_POOLINGS.values()):
        raise ValueError(f"no engine pools its tokens as it does ({chosen})")
    return _POOLINGS.get(chosen[0], chosen[0])


def describe(
    config: dict[str, Any], text_of: Callable[[str], str], files: Collection[str]
) -> Embedder:
    """Describe an embedding model, or raise ValueError if the engines would give other vectors."""

    def read(name: str) -> Any:
        return json.loads(text_of(name) or "{}")

    steps = {str(step["type"]).rpartition(".")[2] for step in read("modules.json")}
    if more := steps - _PLAIN_STEPS:
        raise ValueError(f"it has a {min(more)[:40]} step, which the engines would leave out")
    if (kind := config.get("model_type")) not in _ON_VLLM:
        raise ValueError(f"no engine loads embedding models of the kind {str(kind)[:40]}")
    # llama.cpp's WordPiece always lowers the case.
    tokenizer = read("tokenizer_config.json")
    uncased = tokenizer.get("do_lower_case") and "Bert" in str(tokenizer.get("tokenizer_class"))
    unigram = all(name in files for name in ("sentencepiece.bpe.model", "tokenizer.json"))
    known = uncased if "vocab.txt" in files else unigram
    plain = all(config.get(key, value) == value for key, value in _BERT.items())
    longest = read("sentence_bert_config.json").get("max_seq_length")
    return Embedder(_pooling(read(POOLING_FILE)), longest, bool(known and plain))
