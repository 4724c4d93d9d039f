"""Fetch a LoRA adapter, check it against its base, and give it the form that an engine loads.

Adapters are small, so a host gets its copy with its other files and needs no right to the source.
"""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from infer_cli import paths
from infer_cli.catalog import gguf_header
from infer_cli.catalog.models import LoraAdapter, Model, Weights, spelt
from infer_cli.engines import ENGINES, Engine, titles
from infer_cli.errors import BadInput, StepError, flag
from infer_cli.hashing import fingerprint
from infer_cli.hub.download import download
from infer_cli.model_files import hub_cache, on_hub
from infer_cli.model_files.integrity import sha256_of
from infer_cli.reporting import size

PEFT = ("adapter_config.json", "adapter_model.safetensors")
MOST_BYTES = 2**30


class AdapterFiles(NamedTuple):
    form: str
    """gguf or peft."""
    paths: list[Path]
    identity: str
    shapes: Mapping[str, tuple[int, ...]]
    base: str
    """The model that it was trained on, if it says."""
    settings: Mapping[str, Any]
    """Its config, or its GGUF header."""


def wanted(place: str, sizes: Mapping[str, int]) -> list[str]:
    """Pick the adapter's files out of a folder's."""
    ggufs = [name for name in sizes if name.lower().endswith(".gguf")]
    names = list(PEFT) if set(PEFT) <= sizes.keys() else ggufs
    if not names or (names is ggufs and ggufs[1:]):
        raise BadInput(
            f"{place} has neither {' with '.join(PEFT)}, nor exactly one GGUF file.",
            f"Give {flag('lora')} the folder that PEFT saved, or a GGUF adapter.",
        )
    if (total := sum(sizes[name] for name in names)) > MOST_BYTES:
        raise BadInput(
            f"{place} holds {size(total)}, and an adapter may have {size(MOST_BYTES)}.",
            f"Merge it into its model, and give that with {flag('weights')}.",
        )
    return names


def copy_folder(place: str) -> Path:
    return paths.cache() / "adapters" / fingerprint(place)


def _from_hub(hub: str, place: re.Match[str], key: str) -> Path:
    repo, revision, path = place["repo"], unquote(place["revision"] or "main"), place["path"] or ""
    try:
        found = hub_cache.listing(hub, repo, revision, key)
        listed = {file.path: file for file in found.files}
        sizes = {name: file.size for name, file in listed.items() if path in ("", name)}
        folder = copy_folder(f"{repo}@{found.commit}/{path}")
        download([listed[name] for name in wanted(repo, sizes)], folder, lambda *_: None)
    except StepError as error:
        raise on_hub.explained(error, hub, repo, bool(key)) from None
    return folder


def _local(place: str, hub: str, on_the_hub: re.Match[str] | None, token: str) -> list[Path]:
    if on_the_hub:
        path = _from_hub(hub, on_the_hub, token or on_hub.token())
    elif place.startswith("s3://"):
        if not (path := copy_folder(place)).exists():
            raise BadInput(
                f"{place} cannot be read here, because this makes no call to AWS.",
                f"Copy it here with `aws s3 sync`, and give {flag('lora')} that folder.",
            )
    elif not (path := Path(place).expanduser().absolute()).exists():
        raise BadInput(
            f"{place} does not exist.", f"{flag('lora')} takes a path, ORG/REPO or s3://…."
        )
    path = path.parent if path.name in PEFT else path
    files = {file.name: file for file in (path.iterdir() if path.is_dir() else [path])}
    sizes = {name: file.stat().st_size for name, file in files.items() if file.is_file()}
    return [files[name] for name in wanted(place, sizes)]


def _read(files: list[Path]) -> AdapterFiles:
    identity = fingerprint(list(map(sha256_of, files)))
    if files[1:]:
        from infer_cli.catalog.safetensors import tensors

        config = json.loads(files[0].read_bytes())
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors(files[1])}
        base = str(config.get("base_model_name_or_path") or "")
        return AdapterFiles("peft", files, identity, shapes, base, config)
    with files[0].open("rb") as stream:
        header = gguf_header.read_header(stream)
    if header.metadata.get("adapter.type") != "lora":
        raise ValueError("it is a GGUF file of another kind")
    if files[0].stat().st_size < header.least_bytes:
        raise ValueError("it is cut off")
    base = str(header.metadata.get("general.base_model.0.repo_url", "")).rpartition(".co/")[2]
    return AdapterFiles("gguf", files, identity, header.shapes, base, header.metadata)


def load(place: str, hub: str, on_the_hub: re.Match[str] | None, token: str) -> AdapterFiles:
    files = _local(place, hub, on_the_hub, token)
    try:
        return _read(files)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(
            f"{place} is not a usable LoRA adapter: {error}.", "Copy it again."
        ) from None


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
    """Return its rank, or refuse a kind of adapter that neither engine applies in full."""
    for setting in ("use_dora", "modules_to_save", "alpha_pattern", "rank_pattern"):
        if files.settings.get(setting):
            raise BadInput(
                f"The adapter has {setting}, which the engines do not apply.",
                f"Merge it into its model, and give that with {flag('weights')}.",
            )
    ranks = [min(sizes[-2:]) for name, sizes in files.shapes.items() if _TENSOR.search(name)]
    if not 1 <= (rank := max(ranks, default=0)) <= MOST_RANK:
        raise BadInput(f"The adapter has no LoRA layers with a rank from 1 to {MOST_RANK}.")
    return rank


def _as_gguf(files: AdapterFiles, base: Weights, rank: int) -> Path:
    import gguf

    from infer_cli.catalog.safetensors import interleave, tensors
    from infer_cli.model_files.convert import save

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
            peft = next(e.name for e in ENGINES.values() if e.adapter_form == "peft")
            raise BadInput(
                f"The adapter's {name} cannot be converted.", f"Use {flag('engine', peft)}."
            )
        matrix, half = _IN_GGUF[found[2]], found[3].lower()
        if base.architecture == "llama" and half == "b" and matrix in ("attn_q", "attn_k"):
            tensor = interleave(tensor, len(tensor) // base.shape.head_size)
        writer.add_tensor(f"blk.{found[1]}.{matrix}.weight.lora_{half}", tensor)
    save(writer, draft, target)
    return target


def _loads(engine: Engine, files: AdapterFiles, base: Weights) -> bool:
    converts = engine.adapter_form == "gguf" and base.architecture in _CONVERTIBLE
    return engine.adapter_form == files.form or converts


def with_adapter(model: Model, files: AdapterFiles) -> Model:
    """Add the adapter to the model's weights, for each engine that can load it."""
    rank, engines, unusable = _rank(files), {}, dict(model.unusable)
    bases = {name: next(iter(quants.values())) for name, quants in model.engines.items()}
    able = [ENGINES[name] for name, base in bases.items() if _loads(ENGINES[name], files, base)]
    for name, quants in model.engines.items():
        if (engine := ENGINES[name]) not in able:
            others = f" Use {titles(able)}." if able else ""
            reason = f"{engine.title} cannot load this {files.form.upper()} adapter.{others}"
            unusable |= {(name, quant): reason for quant in quants}
            continue
        if problem := _mismatch(files, model, base := bases[name]):
            raise BadInput(
                f"The adapter does not suit {model.name}: {problem}.",
                f"Give {flag('model')} the model that it was trained on.",
            )
        if engine.adapter_form == "peft":
            paths = dict(zip(PEFT, files.paths, strict=True))
        else:
            file = files.paths[0] if files.form == "gguf" else _as_gguf(files, base, rank)
            paths = {"adapter.gguf": file}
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
