"""A model's cache, counted layer by layer from its GGUF header as llama.cpp reads it."""

from infer_cli.catalog.gguf_header import MAX_LAYERS, Metadata, number, setting
from infer_cli.catalog.models import ModelShape

# One layer in so many has full attention. The engine knows this, and the header does not say it.
_PERIODS = {"gpt-oss": 2, "gemma2": 2, "gemma3": 6, "gemma3n": 5, "cohere2": 4}


def _needed(metadata: Metadata, key: str) -> int:
    if not (value := number(metadata, key)):
        raise ValueError(f"its header gives no {key}, so it is not a language model")
    return value


def _each(metadata: Metadata, key: str, layers: int, usual: list[int]) -> list[int]:
    found = setting(metadata, key)
    return list(found[:layers]) if isinstance(found, tuple) and len(found) >= layers else usual


def _all_but_every(period: int, layers: int) -> list[int]:
    return [(layer + 1) % period for layer in range(layers)]


def _head_size(metadata: Metadata, usual: int, suffix: str = "") -> int:
    keys = number(metadata, f"attention.key_length{suffix}", usual)
    if number(metadata, "attention.key_length_mla"):  # a latent cache holds no values
        return keys
    return (keys + number(metadata, f"attention.value_length{suffix}", keys) + 1) // 2


def shape_of(metadata: Metadata) -> ModelShape:
    heads, width = (_needed(metadata, n) for n in ("attention.head_count", "embedding_length"))
    layers, window = _needed(metadata, "block_count"), number(metadata, "attention.sliding_window")
    if layers > MAX_LAYERS:
        raise ValueError("its header is damaged")
    count, pattern = "attention.head_count_kv", "attention.sliding_window_pattern"
    kv_heads = _each(metadata, count, layers, [number(metadata, count, heads)] * layers)
    period = number(metadata, pattern, _PERIODS.get(str(metadata["general.architecture"]), 1))
    slides = _each(metadata, pattern, layers, _all_but_every(period, layers))
    linear = _all_but_every(number(metadata, "full_attention_interval", 1), layers)
    feeds = _each(metadata, "feed_forward_length", layers, [0] * layers)
    full: list[int] = []
    windowed: list[int] = []
    recurrent = 0
    for layer in range(layers - number(metadata, "attention.shared_kv_layers")):
        if linear[layer] or not kv_heads[layer]:
            recurrent += bool(linear[layer]) or not feeds[layer]
        else:
            (windowed if window and slides[layer] else full).append(kv_heads[layer])
    size = _head_size(metadata, width // heads)
    state = number(metadata, "ssm.state_size") * number(metadata, "ssm.inner_size")
    return ModelShape(
        layers=layers,
        kv_heads=max(full, default=1),
        head_size=size,
        max_context=_needed(metadata, "context_length"),
        latent=bool(number(metadata, "attention.key_length_mla")),
        full_layers=None if len(full) == layers else len(full),
        window=window if windowed else 0,
        window_keys=sum(windowed) * _head_size(metadata, size, "_swa"),
        state_bytes=4 * recurrent * state,
        width=width,
    )
