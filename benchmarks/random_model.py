"""Write a model with Llama 3's shape and random weights. It writes noise at real speed.

usage: python benchmarks/random_model.py TARGET.gguf [--size 8B] [--quant Q4_K_M] [--layers 2]
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

from infer_cli import Options, make_plan
from infer_cli.model_files.fetch import model_file
from infer_cli.reporting import Reporter

KV_HEADS, WORDS = 8, 128_256


class Shape(NamedTuple):
    layers: int
    width: int
    inner: int
    heads: int

    def matrices(self) -> dict[str, tuple[int, int]]:
        """Of one layer."""
        keys = self.width // self.heads * KV_HEADS
        return {
            **dict.fromkeys(("attn_q", "attn_output"), (self.width, self.width)),
            **dict.fromkeys(("attn_k", "attn_v"), (keys, self.width)),
            **dict.fromkeys(("ffn_gate", "ffn_up"), (self.inner, self.width)),
            "ffn_down": (self.width, self.inner),
        }


SHAPES = {
    "1B": Shape(16, 2048, 8192, 32),
    "8B": Shape(32, 4096, 14336, 32),
    "70B": Shape(80, 8192, 28672, 64),
}
# As llama-quantize mixes them: most matrices, the output, and half of attn_v and ffn_down.
QUANTS = {
    "Q4_0": (Kind.Q4_0, Kind.Q6_K, Kind.Q4_0),
    "Q4_K_M": (Kind.Q4_K, Kind.Q6_K, Kind.Q6_K),
    "Q8_0": (Kind.Q8_0,) * 3,
    "MXFP4_MOE": (Kind.MXFP4, Kind.Q8_0, Kind.MXFP4),
    "F16": (Kind.F16,) * 3,
    "BF16": (Kind.BF16,) * 3,
}
# Where a block keeps its scales, and values that give weights of about 0.02.
_SCALES: dict[Kind, tuple[int, NDArray[np.generic]]] = {
    Kind.Q4_0: (0, np.array([4e-3], np.float16)),
    Kind.Q4_K: (0, np.array([7e-5, 5.25e-4], np.float16)),
    Kind.Q6_K: (208, np.array([1.5e-5], np.float16)),
    Kind.Q8_0: (0, np.array([2.7e-4], np.float16)),
    Kind.MXFP4: (0, np.array([120], np.uint8)),
}


def _weights(chance: np.random.Generator, kind: Kind, rows: int, columns: int) -> NDArray[np.uint8]:
    if kind not in _SCALES:
        numbers = chance.standard_normal((rows, columns), np.float32) * np.float32(0.02)
        return gguf.quants.quantize(numbers, kind).view(np.uint8)
    (count, size), (at, scales) = gguf.GGML_QUANT_SIZES[kind], _SCALES[kind]
    blocks = chance.integers(0, 256, (rows * columns // count, size), np.uint8)
    blocks[:, at : at + scales.nbytes] = scales.view(np.uint8)
    if kind == Kind.Q4_0:  # its values run from -8 to 7, so half of the scales are negative
        blocks[::2, 1] |= 0x80
    return blocks.reshape(rows, -1)


def _add_tokenizer(writer: gguf.GGUFWriter) -> None:
    """SmolLM2's, with more words, since sampling costs more as the vocabulary grows."""
    small = model_file(make_plan(Options(model="smollm2-135m", local=True)), Reporter())
    for key, field in gguf.GGUFReader(small).fields.items():
        if key.startswith("tokenizer."):
            value = field.contents()
            if key.endswith(".tokens"):
                value += [f"word{number}" for number in range(len(value), WORDS)]
            if key.endswith(".token_type"):
                value += [int(gguf.TokenType.NORMAL)] * (WORDS - len(value))
            writer.add_key_value(key, value, *field.types)


def write(target: Path, shape: Shape, quant: str, *, serves: bool = True) -> Path:
    """Unless it `serves`, it has no tokenizer and almost no output matrix, only its layers."""
    writer, chance = gguf.GGUFWriter(target, "llama"), np.random.default_rng(0)
    (most, output, finer), words = QUANTS[quant], WORDS if serves else 256

    def add(name: str, kind: Kind, size: tuple[int, int]) -> None:
        writer.add_tensor(f"{name}.weight", _weights(chance, kind, *size), raw_dtype=kind)

    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant}"])
    writer.add_block_count(shape.layers)
    writer.add_context_length(131_072)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.inner)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    if serves:
        _add_tokenizer(writer)
    else:
        writer.add_tokenizer_model("no_vocab")
        writer.add_vocab_size(words)
    norms = [f"blk.{n}.{kind}_norm" for n in range(shape.layers) for kind in ("attn", "ffn")]
    for name in ("output_norm", *norms):
        writer.add_tensor(f"{name}.weight", np.ones(shape.width, np.float32))
    add("token_embd", most, (words, shape.width))
    add("output", output, (words, shape.width))
    for layer in range(shape.layers):
        for name, size in shape.matrices().items():
            kind = finer if layer % 2 and name in ("attn_v", "ffn_down") else most
            add(f"blk.{layer}.{name}", kind, size)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path)
    parser.add_argument("--size", choices=SHAPES, default="1B")
    parser.add_argument("--quant", choices=QUANTS, default="Q4_0")
    parser.add_argument("--layers", type=int)
    asked = parser.parse_args()
    shape = SHAPES[asked.size]
    write(asked.target, shape._replace(layers=asked.layers or shape.layers), asked.quant)


if __name__ == "__main__":
    main()
