"""Write a Q4_0 model with Llama 3.2 1B's shape and random weights. It writes noise at real speed.

usage: python benchmarks/random_model.py TARGET.gguf
"""

import sys
from pathlib import Path

import gguf
import numpy as np

from infer_cli import Options, make_plan
from infer_cli.model_files.fetch import model_file
from infer_cli.reporting import Reporter

LAYERS, WIDTH, INNER, HEADS, KV_HEADS, WORDS = 16, 2048, 8192, 32, 8, 128_256
KV_WIDTH = WIDTH // HEADS * KV_HEADS
MATRICES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KV_WIDTH, WIDTH),
    "attn_v": (KV_WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (INNER, WIDTH),
    "ffn_up": (INNER, WIDTH),
    "ffn_down": (WIDTH, INNER),
}


def add_tokenizer(writer: gguf.GGUFWriter) -> None:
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


def main(target: Path) -> None:
    writer, chance = gguf.GGUFWriter(target, "llama"), np.random.default_rng(0)

    def add(name: str, shape: tuple[int, int]) -> None:
        kind = gguf.GGMLQuantizationType.Q4_0
        numbers = chance.standard_normal(shape, np.float32) * np.float32(0.02)
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(numbers, kind), raw_dtype=kind)

    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_block_count(LAYERS)
    writer.add_context_length(131_072)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    add_tokenizer(writer)
    norms = [f"blk.{n}.{kind}_norm" for n in range(LAYERS) for kind in ("attn", "ffn")]
    for name in ("output_norm", *norms):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("token_embd", "output"):
        add(name, (WORDS, WIDTH))
    for layer in range(LAYERS):
        for name, shape in MATRICES.items():
            add(f"blk.{layer}.{name}", shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
