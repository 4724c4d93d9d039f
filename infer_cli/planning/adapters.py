"""Check a LoRA adapter against its base, and give it the form that an engine loads."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path

from infer_cli.catalog.models import LoraAdapter, Model, Weights, spelt
from infer_cli.engines import ENGINES, Engine, titles
from infer_cli.errors import BadInput
from infer_cli.planning.adapter_files import PEFT, AdapterFiles, copy_folder

MOST_RANK = 512
_TENSOR = re.compile(r"(?:layers|blk)\.(\d+)\.(?:\w+\.)*?(\w+)\.(?:weight\.)?lora_([ABab])")
_IN_GGUF = {
    **{f"{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
    "o_proj": "attn_output",
}
_READ_THE_STREAM = ("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up")
_CONVERTIBLE = ("llama", "qwen2", "qwen3")


def _mismatch(files: AdapterFiles, model: Model, base: Weights) -> str | None:
    named, ours, shape = spelt(files.base), spelt(model.name), base.shape
    if named and ours and named[0] is not ours[0]:
        return f"it was trained on {files.base}"
    kind = files.settings.get("general.architecture", base.architecture)
    if base.form == "gguf" and kind != base.architecture:
        return f"it is for a {kind} model"
    for name, sizes in files.shapes.items():
        if not (found := _TENSOR.search(name)) or "vis" in name or len(sizes) != 2:
            continue
        layer, matrix, half = int(found[1]), _IN_GGUF.get(found[2], found[2]), found[3].lower()
        if layer >= shape.layers:
            return f"it has a layer {layer + 1}, and the model has {shape.layers}"
        if half == "a" and matrix in _READ_THE_STREAM and sizes[1] != shape.width:
            return f"it is {sizes[1]:,} wide, and the model is {shape.width:,}"
        keys = shape.kv_heads * shape.head_size
        if (half, matrix) == ("b", "attn_k") and not shape.window and sizes[0] != keys:
            return f"its keys are {sizes[0]:,} wide, and the model's are {keys:,}"
    return None


def _rank(files: AdapterFiles) -> int:
    """Raises for the kinds of adapter that neither engine applies in full."""
    for setting in ("use_dora", "modules_to_save", "alpha_pattern", "rank_pattern"):
        if files.settings.get(setting):
            raise BadInput(
                f"The adapter has {setting}, which the engines do not apply.",
                "Merge it into its model, and give that with --weights.",
            )
    ranks = [min(sizes[-2:]) for name, sizes in files.shapes.items() if _TENSOR.search(name)]
    if not 1 <= (rank := max(ranks, default=0)) <= MOST_RANK:
        raise BadInput(f"The adapter has no LoRA layers with a rank from 1 to {MOST_RANK}.")
    return rank


def _as_gguf(files: AdapterFiles, base: Weights, rank: int) -> Path:
    import gguf

    from infer_cli.catalog.safetensors import interleave, tensors

    target = copy_folder(f"{files.identity} {base.architecture}").with_suffix(".gguf")
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(draft := target.with_suffix(f".{os.getpid()}"), base.architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    # The engine scales by alpha over the rank, and rsLoRA by alpha over the rank's root.
    scale = math.sqrt(rank) if files.settings.get("use_rslora") else 1
    writer.add_float32("adapter.lora.alpha", float(files.settings.get("lora_alpha", 8)) * scale)
    for name, tensor in tensors(files.paths[1]):
        if not (found := _TENSOR.search(name)) or found[2] not in _IN_GGUF:
            raise BadInput(f"The adapter's {name} cannot be converted.", "Use --engine vllm.")
        matrix, half = _IN_GGUF[found[2]], found[3].lower()
        if base.architecture == "llama" and half == "b" and matrix in ("attn_q", "attn_k"):
            tensor = interleave(tensor, len(tensor) // base.shape.head_size)
        writer.add_tensor(f"blk.{found[1]}.{matrix}.weight.lora_{half}", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return draft.replace(target)


def _loads(engine: Engine, files: AdapterFiles, base: Weights) -> bool:
    converts = engine.adapter_form == "gguf" and base.architecture in _CONVERTIBLE
    return engine.adapter_form == files.form or converts


def with_adapter(model: Model, files: AdapterFiles) -> Model:
    """The model as those engines serve it that can load the adapter."""
    rank, engines, unusable = _rank(files), {}, dict(model.unusable)
    able = [
        ENGINES[n]
        for n, some in model.engines.items()
        if _loads(ENGINES[n], files, next(iter(some.values())))
    ]
    for name, quants in model.engines.items():
        if (engine := ENGINES[name]) not in able:
            others = f" Use {titles(able)}." if able else ""
            reason = f"{engine.title} cannot load this {files.form.upper()} adapter.{others}"
            unusable |= {(name, quant): reason for quant in quants}
            continue
        if problem := _mismatch(files, model, base := next(iter(quants.values()))):
            raise BadInput(
                f"The adapter does not suit {model.name}: {problem}.",
                "Give --model the model that it was trained on.",
            )
        if engine.adapter_form == "peft":
            paths = dict(zip(PEFT, files.paths, strict=True))
        else:
            paths = {
                "adapter.gguf": files.paths[0]
                if files.form == "gguf"
                else _as_gguf(files, base, rank)
            }
        adapter = LoraAdapter(paths, rank, files.identity)
        engines[name] = {
            quant: replace(
                weights, adapter=adapter, size_bytes=weights.size_bytes + adapter.size_bytes
            )
            for quant, weights in quants.items()
        }
    if not engines:
        raise BadInput(reason)
    return replace(model, engines=engines, unusable=unusable)
