"""LoRA adapters as PEFT saves them."""

import json

import numpy as np


def save_tensors(path, tensors):
    entries, end = {}, 0
    for name, tensor in tensors.items():
        span = [end, end := end + tensor.size * 4]
        entries[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": span}
    header = json.dumps(entries).encode()
    numbers = b"".join(tensor.astype("<f4").tobytes() for tensor in tensors.values())
    path.write_bytes(len(header).to_bytes(8, "little") + header + numbers)


def peft(folder, layers=30, width=576, keys=192, size=0.0, **settings):
    """By default it suits SmolLM2 135M. With a `size` of 0 it changes nothing."""
    chance, tensors = np.random.default_rng(0), {}
    for layer in range(layers):
        for matrix, rows in (("q_proj", width), ("k_proj", keys)):
            name = f"base_model.model.model.layers.{layer}.self_attn.{matrix}"
            tensors[f"{name}.lora_A.weight"] = chance.standard_normal((4, width)) * size
            tensors[f"{name}.lora_B.weight"] = chance.standard_normal((rows, 4)) * size
    folder.mkdir(exist_ok=True)
    save_tensors(folder / "adapter_model.safetensors", tensors)
    (folder / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 8, **settings}))
    return str(folder)
