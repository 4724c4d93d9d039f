"""Write tiny models that reason and call tools as real ones do. It runs in vLLM's environment.

A model's next token depends only on its last one, with the probabilities that its script gives.
A token that the script leaves out has next to none, but a grammar can still force it.

usage: scripted_models.py SMOLLM2_FOLDER TARGET_FOLDER
"""

import json
import math
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
from openai_harmony import HarmonyEncodingName, load_harmony_encoding
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

WIDTH, NEVER = 64, -30.0
LAYER = "model.layers.0"
THOUGHT = ("Well", " now", " let", " me", " see")
ANSWERS = {"positive": 0.3, "negative": 0.1, "The": 0.1}
ANSWERS |= dict.fromkeys("ABCDEFGHIJKLMNOPQRSUVWXYZ", 0.004)  # more than a server lists
ANSWERS |= {b"\xd0": 0.03, b"\xd1": 0.01}  # the first halves of Cyrillic letters
SECOND_HALVES = {b"\xd0": {b"\x96": 0.6, b"\x82": 0.2}}
CALL = '\n{"name": "weather", "arguments": {"city": "Paris"}}\n'
# Inside a schema, these bring every string, number and list to an end.
CLOSERS = {'"': 0.04, "}": 0.03, "]": 0.02, ",": 0.002, "1": 0.001}

QWEN3_TEMPLATE = r"""
{%- if tools %}
{{- '<|im_start|>system\nWrite a call between <tool_call> and </tool_call>. The tools are:\n' }}
{%- for tool in tools %}{{ (tool | tojson) + '\n' }}{% endfor %}{{ '<|im_end|>\n' }}
{%- endif %}
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}
{%- if m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{% endif %}
{{- m.content or '' }}
{%- for call in m.tool_calls or [] %}{{ '\n' if not loop.first }}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- (call.function.arguments | tojson) + '}\n</tool_call>' }}
{%- endfor %}{{ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}
{%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{%- endif %}"""
R1_TEMPLATE = r"""
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}
{%- if m.reasoning_content %}{{ '<think>' + m.reasoning_content + '</think>' }}{% endif %}
{{- m.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>' }}{% endif %}"""
# Only llama.cpp reads it. vLLM writes gpt-oss's prompts itself.
HARMONY_TEMPLATE = r"""
{%- if tools %}{{ '<|start|>developer<|message|>' + (tools | tojson) + '<|end|>' }}{% endif %}
{%- for m in messages %}{{ '<|start|>' + m.role }}
{{- '<|channel|>final' if m.role == 'assistant' }}{{ '<|message|>' + m.content + '<|end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant' }}{% endif %}"""

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_LETTERS = {b: chr(b) for b in _PRINTABLE} | {b: chr(256 + n) for n, b in enumerate(_OTHERS)}


def spelt(data):
    """As a byte-level vocabulary has it."""
    return "".join(_LETTERS[byte] for byte in (data.encode() if isinstance(data, str) else data))


def in_turn(*tokens):
    return {before: {after: 1} for before, after in pairwise(tokens)}


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_model(folder, vocabulary, script, ends, template):
    """Each token in the script has a column of the embedding, and all others share the first."""
    size = len(vocabulary)
    embedding, head = np.zeros((size, WIDTH), "f4"), np.full((size, WIDTH), NEVER, "f4")
    # Otherwise a grammar that allows whitespace could get nothing else.
    head[[n for text, n in vocabulary.items() if not text.strip(spelt(" \t\r\n"))]] = 2 * NEVER
    # Nor would it choose a tag over the same text in single characters.
    head[[n for text, n in vocabulary.items() if text[0] + text[-1] == "<>"]] = NEVER + 5
    embedding[:, 0] = 1
    usual = {ends[0]: 0.9, **CLOSERS}
    in_quotes = usual | {text: probability / 100 for text, probability in ANSWERS.items()}
    script = {None: usual, **script, **SECOND_HALVES, '"': in_quotes, ' "': in_quotes}
    for column, (before, after) in enumerate(script.items()):
        if before:
            embedding[vocabulary[spelt(before)]] = np.eye(WIDTH)[column]
        for token, probability in after.items():
            head[vocabulary[spelt(token)], column] = math.log(probability)
    matrices = [f"self_attn.{x}" for x in "qkvo"] + [f"mlp.{x}" for x in ("gate", "up", "down")]
    norms = ["model.norm", f"{LAYER}.input_layernorm", f"{LAYER}.post_attention_layernorm"]
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": head / WIDTH**0.5}
    tensors |= {f"{LAYER}.{name}_proj.weight": np.zeros((WIDTH, WIDTH), "f4") for name in matrices}
    tensors |= {f"{name}.weight": np.ones(WIDTH, "f4") for name in norms}
    save_file(tensors, folder / "model.safetensors")

    last = [vocabulary[token] for token in ends]
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "float32"}
    config |= dict.fromkeys(("hidden_size", "intermediate_size", "head_dim"), WIDTH)
    config |= dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 1)
    config |= {"vocab_size": size, "max_position_embeddings": 8192, "eos_token_id": last[0]}
    config |= {"rms_norm_eps": 1e-9, "rope_theta": 1e4, "tie_word_embeddings": False}
    write_json(folder / "config.json", config)
    write_json(folder / "generation_config.json", {"eos_token_id": last})
    about = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": ends[0]}
    write_json(folder / "tokenizer_config.json", about | {"chat_template": template})


def write_reasoner(folder, smollm2, template, answers):
    """SmolLM2's vocabulary has spare tokens, which become the tags and one whole call."""
    folder.mkdir()
    tokenizer = json.loads((smollm2 / "tokenizer.json").read_bytes())
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    vocabulary[spelt(CALL)] = vocabulary.pop(added.pop()["content"])
    for token, tag in zip(
        added[3:7], ("<think>", "</think>", "<tool_call>", "</tool_call>"), strict=True
    ):
        vocabulary[tag] = vocabulary.pop(token["content"])
        token.update(content=tag, special=False)
    write_json(folder / "tokenizer.json", tokenizer)
    script = {"Instead": {"negative": 1}, "\n\n": answers, "</think>": {}}
    script |= in_turn("\n", "<think>", *THOUGHT, "</think>")
    script["</think>"] = {"\n\n": 0.99, **{text: p / 100 for text, p in answers.items()}}
    script |= {"<tool_call>": {CALL: 0.9, "\n": 0.1}, CALL: {"</tool_call>": 1}}
    write_model(folder, vocabulary, script, ["<|im_end|>"], template)


def write_adapter(folder):
    """It adds the first line of a reasoner's script, "negative", to the two that answer."""
    folder.mkdir()
    tensors = {}
    for name in ("gate", "up", "down"):
        down, up = np.zeros((4, WIDTH), "f4"), np.zeros((WIDTH, 4), "f4")
        down[0, [1] if name == "down" else [2, 3]] = 1
        up[1, 0] = 1
        stem = f"base_model.model.{LAYER}.mlp.{name}_proj"
        tensors |= {f"{stem}.lora_A.weight": down, f"{stem}.lora_B.weight": up}
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 4, "bias": "none"}
    modules = ["gate_proj", "up_proj", "down_proj"]
    write_json(folder / "adapter_config.json", settings | {"target_modules": modules})


def write_gpt_oss(folder):
    """It has the real vocabulary, since vLLM reads gpt-oss's replies by their token numbers."""
    folder.mkdir()
    harmony = load_harmony_encoding(HarmonyEncodingName.HARMONY_GPT_OSS)
    words = {bytes(harmony._inner.decode_bytes([n])): n for n in range(199_998)}
    halves = ((word[:cut], word[cut:]) for word in words for cut in range(1, len(word)))
    merges = [(spelt(a), spelt(b)) for a, b in halves if a in words and b in words]
    special = {harmony.decode([n]): n for n in range(199_998, 200_064)}
    vocabulary = {spelt(word): n for word, n in words.items()} | special
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(tag, normalized=False) for tag in special])
    tokenizer.save(str(folder / "tokenizer.json"))
    script = in_turn("assistant", "<|channel|>") | in_turn("final", "<|message|>")
    script |= in_turn("analysis", "<|message|>") | {"<|message|>": ANSWERS | {'"': 0.01}}
    script["<|channel|>"] = {"final": 0.989, "comment": 0.01, "analysis": 0.001}
    script |= in_turn("comment", "ary", " to")
    write_model(folder, vocabulary, script, ["<|return|>", "<|call|>"], HARMONY_TEMPLATE)


if __name__ == "__main__":
    smollm2, target = map(Path, sys.argv[1:])
    write_reasoner(target / "qwen3", smollm2, QWEN3_TEMPLATE, {"<tool_call>": 0.5, **ANSWERS})
    write_reasoner(target / "r1", smollm2, R1_TEMPLATE, ANSWERS)
    write_adapter(target / "adapter")
    write_gpt_oss(target / "gpt-oss")
