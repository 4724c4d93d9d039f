"""Turn an uncased BERT embedding model into a GGUF file at 16 bits, without torch."""

import json
from pathlib import Path

import gguf
import numpy as np

from infer_cli.catalog.safetensors import tensors
from infer_cli.model_files.convert import save

FILES = ("config.json", "model.safetensors", "vocab.txt")
_UNUSED = r"(bert\.)?(pooler\..*|cls\..*|embeddings\.position_ids)"
_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def _spelling(token: str) -> str:
    """Respell a token. WordPiece marks what continues a word, and llama.cpp what starts one."""
    if token in _SPECIAL:
        return token
    return token[2:] if token.startswith("##") else f"\u2581{token}"


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokens = (folder / "vocab.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n")
    tokens += [f"[unused-{number}]" for number in range(len(tokens), size)]
    writer.add_tokenizer_model("bert")
    writer.add_token_list(list(map(_spelling, tokens)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in _SPECIAL else gguf.TokenType.NORMAL for token in tokens]
    )
    pad, unknown, first, last, mask = map(tokens.index, _SPECIAL)
    writer.add_pad_token_id(pad)
    writer.add_unk_token_id(unknown)
    writer.add_bos_token_id(first)
    writer.add_sep_token_id(last)
    writer.add_mask_token_id(mask)


def convert(folder: Path, pooling: str, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(draft := target.with_suffix(".part"), "bert")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType[pooling.upper()])
    writer.add_token_type_count(config["type_vocab_size"])
    _add_tokenizer(writer, folder, config["vocab_size"])
    for name, weights in tensors(folder / "model.safetensors", _UNUSED):
        renamed = names.get_name(name.removeprefix("bert."), try_suffixes=(".weight", ".bias"))
        if renamed is None:
            raise ValueError(f"{name} is no tensor of a BERT model")
        is_added = weights.ndim == 1 or renamed.startswith(("position_embd", "token_types"))
        writer.add_tensor(renamed, weights if is_added else weights.astype(np.float16))
    save(writer, draft, target)
