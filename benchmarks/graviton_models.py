"""Models of one layer with a real model's shape. The weights are zeros, which cost the same."""

from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np


class Shape(NamedTuple):
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    head_size: int
    words: int
    experts: int = 0
    """Those that a token uses. The file holds twice as many."""


SHAPES = {
    "1.5B": Shape(28, 1536, 8960, 12, 2, 128, 151_936),
    "8B": Shape(32, 4096, 14_336, 32, 8, 128, 128_256),
    "70B": Shape(80, 8192, 28_672, 64, 8, 128, 128_256),
    "gpt-oss-20b": Shape(24, 2880, 2880, 64, 8, 64, 201_088, experts=4),
}
# The matrices that a file keeps in another type. Q4_K_M does so in about half of its layers.
_OTHER_TYPES = {
    "Q4_0": {"output": "Q6_K"},
    "Q4_K_M": dict.fromkeys(("output", "attn_v", "ffn_down"), "Q6_K"),
    "MXFP4": dict.fromkeys(("output", "attn_q", "attn_k", "attn_v", "attn_output"), "Q8_0"),
}


def write(shape: Shape, quant: str, target: Path) -> None:
    """The layer gets its share of the vocabulary, so that the whole is `layers` times this."""
    writer, words = gguf.GGUFWriter(target, "llama"), shape.words // shape.layers // 8 * 8
    width, inner = shape.width, shape.inner
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size

    def add(name: str, *size: int, kind: str = "") -> None:
        kind = kind or _OTHER_TYPES.get(quant, {}).get(name, quant.removesuffix("_M"))
        stored = gguf.GGMLQuantizationType[kind]
        zeros = np.zeros(gguf.quant_shape_to_byte_shape(size, stored), np.uint8)
        data = np.ones(size, np.float32) if kind == "F32" else zeros
        layer = "blk.0." if name.startswith(("attn", "ffn")) else ""
        writer.add_tensor(f"{layer}{name}.weight", data, raw_dtype=stored)

    writer.add_block_count(1)
    writer.add_context_length(131_072)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(words)
    for name in ("output_norm", "attn_norm", "ffn_norm"):
        add(name, width, kind="F32")
    rows = {"token_embd": words, "output": words, "attn_q": queries, "attn_k": keys, "attn_v": keys}
    for name, count in rows.items():
        add(name, count, width)
    add("attn_output", width, queries)
    suffix, held = ("_exps", [2 * shape.experts]) if shape.experts else ("", [])
    add(f"ffn_gate{suffix}", *held, inner, width)
    add(f"ffn_up{suffix}", *held, inner, width)
    add(f"ffn_down{suffix}", *held, width, inner)
    if held:
        writer.add_expert_count(*held)
        writer.add_expert_used_count(shape.experts)
        add("ffn_gate_inp", *held, width, kind="F32")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
