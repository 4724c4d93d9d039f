"""What a config.json says about a model in safetensors."""

from typing import Any, NamedTuple

from infer_cli.catalog.architecture import Architecture, table
from infer_cli.catalog.models import NUMBER_FORMATS, Weights

_WRITERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_PLAIN = {"bfloat16": ("BF16", 16), "float16": ("FP16", 16), "float32": ("FP32", 32)}


class Quantisation(NamedTuple):
    name: str
    bits: float
    """About how many a parameter takes."""
    method: str | None = None
    """As vLLM names it."""
    fp8_cache: bool = False


def _grouped(scheme: dict[str, Any]) -> tuple[str | None, Any]:
    """Give the name and bits of a scheme that describes its weights in groups."""
    groups = table(scheme, "config_groups")
    weights = table(table(groups, next(iter(groups), "")), "weights")
    floats = {"8": "FP8", "4": "NVFP4" if weights.get("group_size") == 16 else "MXFP4"}
    bits = weights.get("num_bits")
    return floats.get(str(bits)) if weights.get("type") == "float" else None, bits


def _dtype(config: dict[str, Any]) -> str:
    places = (config, table(config, "text_config"))
    named = (place.get(key) for place in places for key in ("dtype", "torch_dtype"))
    return str(next(filter(None, named), "float32"))


def quantisation_of(config: dict[str, Any], side_file: Any = None) -> Quantisation:
    """Read the quantisation. NVIDIA's is in `side_file`, and MLX's names no method."""
    scheme = table(config, "quantization_config")
    if beside := table(side_file, "quantization") if isinstance(side_file, dict) else {}:
        scheme = {"quant_method": "modelopt", **beside, **scheme}
    if not scheme:
        return Quantisation(*_PLAIN.get(_dtype(config), _PLAIN["float32"]))
    method, (name, bits) = str(scheme.get("quant_method", "mlx")).lower(), _grouped(scheme)
    name = str(scheme.get("quant_algo") or name or method).upper()
    bits = scheme.get("bits") or bits
    bits = bits if isinstance(bits, int) and bits > 0 else 4 if "4" in name else 8
    cache = bool(scheme.get("kv_cache_scheme") or scheme.get("kv_cache_quant_algo"))
    return Quantisation(name, bits + 0.5, method, cache)


def describe(
    config: Any, size_bytes: int, side_file: Any = None, embeds: bool = False
) -> tuple[Quantisation, Weights]:
    """Describe a model in safetensors, or raise ValueError with why it cannot be served."""
    if not isinstance(config, dict):
        raise ValueError("its config.json is not a JSON object")
    kinds = config.get("architectures")
    kind = str(kinds[0]) if isinstance(kinds, list) and kinds else "model of no named architecture"
    if not (embeds or kind.endswith(_WRITERS)) or config.get("is_encoder_decoder"):
        raise ValueError(f"it is a {kind[:80]}, not a model that chats")
    model, quant = Architecture(config), quantisation_of(config, side_file)
    by_size = max(round(size_bytes * 8 / quant.bits), 1)
    total, active = model.parameters(by_size)
    return quant, Weights(
        "safetensors",
        size_bytes,
        model.shape(),
        total,
        active_share=active / total,
        max_gpus=next(n for n in (8, 4, 2, 1) if model["heads"] % n == 0),
        number_format=NUMBER_FORMATS.get(quant.name),
        asks_for_fp8_cache=quant.fp8_cache,
        dtype="float16" if _dtype(config) == "float16" else "bfloat16",
        architecture=str(config.get("model_type")),
        sees=bool(table(config, "vision_config")),
    )
