"""Turn a publisher's safetensors into a GGUF file, without torch."""

import base64
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from infer_cli.catalog.safetensors import interleave, tensors

FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
BERT_FILES = ("config.json", "model.safetensors", "vocab.txt")
UNIGRAM_FILES = ("config.json", "model.safetensors", "tokenizer.json")
_UNUSED = r"(bert\.)?(pooler\..*|cls\..*|embeddings\.position_ids)"
_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    control, other = gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED
    kinds = {t["content"]: control if t["special"] else other for t in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def convert(folder: Path, quant: str, target: Path) -> None:
    """Convert one of the catalog's small models: the Llama architecture with SmolLM's tokenizer."""
    config = json.loads((folder / "config.json").read_bytes())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    draft = target.with_suffix(".part")
    writer = gguf.GGUFWriter(draft, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, config)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(config["vocab_size"])
    _add_tokenizer(writer, folder)
    for name, weights in tensors(folder / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):
            weights = interleave(weights, count)
        # The embeddings also make the output, where four bits cost too much accuracy.
        stored = "F32" if weights.ndim == 1 else "Q8_0" if "embed_tokens" in name else quant
        kind = gguf.GGMLQuantizationType[stored]
        renamed = names.get_name(name, try_suffixes=(".weight",))
        if renamed is None:
            raise ValueError(f"{name} is no tensor of a Llama model")
        writer.add_tensor(renamed, gguf.quants.quantize(weights, kind), raw_dtype=kind)
    save(writer, draft, target)


def _spelling(token: str) -> str:
    """Respell a token. WordPiece marks what continues a word, and llama.cpp what starts one."""
    if token in _SPECIAL:
        return token
    return token[2:] if token.startswith("##") else f"\u2581{token}"


def _add_wordpiece(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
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


def _add_unigram(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    """Add XLM-RoBERTa's tokenizer, which multilingual models use. llama.cpp calls it t5."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    model, normalizer = tokenizer["model"], tokenizer["normalizer"] or {}
    steps = normalizer.get("normalizers", [normalizer])
    maps = [step["precompiled_charsmap"] for step in steps if step.get("type") == "Precompiled"]
    if model["type"] != "Unigram" or not maps:
        raise ValueError("its tokenizer is neither WordPiece nor SentencePiece's Unigram")
    tokens, scores = map(list, zip(*model["vocab"], strict=True))
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    kinds[model["unk_id"]], spare = gguf.TokenType.UNKNOWN, range(len(tokens), size)
    writer.add_tokenizer_model("t5")
    writer.add_token_list(tokens + [f"[unused-{number}]" for number in spare])
    writer.add_token_scores(scores + [0.0] * len(spare))
    writer.add_token_types(kinds + [gguf.TokenType.UNUSED] * len(spare))
    writer.add_precompiled_charsmap(base64.b64decode(maps[0]))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    writer.add_unk_token_id(model["unk_id"])
    writer.add_pad_token_id(tokens.index("<pad>"))
    writer.add_bos_token_id(tokens.index("<s>"))
    writer.add_eos_token_id(tokens.index("</s>"))
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)


def convert_bert(folder: Path, pooling: str, target: Path) -> None:
    """Convert a BERT embedding model that is uncased or multilingual, at 16 bits."""
    config = json.loads((folder / "config.json").read_bytes())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(draft := target.with_suffix(".part"), "bert")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    _add_shape(writer, config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType[pooling.upper()])
    writer.add_token_type_count(config["type_vocab_size"])
    add_tokenizer = _add_wordpiece if (folder / "vocab.txt").exists() else _add_unigram
    add_tokenizer(writer, folder, config["vocab_size"])
    for name, weights in tensors(folder / "model.safetensors", _UNUSED):
        renamed = names.get_name(name.removeprefix("bert."), try_suffixes=(".weight", ".bias"))
        if renamed is None:
            raise ValueError(f"{name} is no tensor of a BERT model")
        is_added = weights.ndim == 1 or renamed.startswith(("position_embd", "token_types"))
        writer.add_tensor(renamed, weights if is_added else weights.astype(np.float16))
    save(writer, draft, target)


def save(writer: gguf.GGUFWriter, draft: Path, target: Path) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(target)
