"""A model's files on the hub, and the vectors that an embedding model should give."""

import json

import numpy as np

from infer_cli.catalog.safetensors import tensors

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": 2,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "hidden_size": 768,
    "max_position_embeddings": 4096,
    "torch_dtype": "bfloat16",
}


def safetensors(**changes):
    return {
        "config.json": json.dumps(CONFIG | changes).encode(),
        "tokenizer_config.json": b'{"chat_template": "<think>"}',
        "model-00001-of-00002.safetensors": bytes(600),
        "model-00002-of-00002.safetensors": bytes(400),
        "consolidated.safetensors": bytes(1000),
    }


MODEL = "smollm2-135m"
# With the default of 16 slots, each start would spend seconds on clearing 3 GB of memory.
SMALL = ("--model", "smollm2-135m", "--local", "--parallel", 2)


def reference(folder, text):
    """BERT and mean pooling in NumPy, from the maker's own files. The text has only whole words."""

    weights = dict(tensors(folder / "model.safetensors", ".*position_ids"))
    words = (folder / "vocab.txt").read_text().split("\n")
    ids = [words.index(word) for word in ("[CLS]", *text.lower().split(), "[SEP]")]

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    places = {"word": ids, "position": list(range(len(ids))), "token_type": [0]}
    x = sum(weights[f"embeddings.{kind}_embeddings.weight"][at] for kind, at in places.items())
    x = norm(x, "embeddings")
    for layer in (f"encoder.layer.{n}" for n in range(6)):
        parts = (dense(x, f"{layer}.attention.self.{name}") for name in ("query", "key", "value"))
        query, key, value = (part.reshape(-1, 12, 32).swapaxes(0, 1) for part in parts)
        shares = np.exp((scores := query @ key.swapaxes(1, 2) / 32**0.5) - scores.max())
        mixed = (shares / shares.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(x.shape)
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        inner = dense(x, f"{layer}.intermediate.dense")
        inner = inner / 2 * (1 + np.tanh(0.79788 * (inner + 0.044715 * inner**3)))
        x = norm(x + dense(inner, f"{layer}.output.dense"), f"{layer}.output")
    return x.mean(0) / np.linalg.norm(x.mean(0))
