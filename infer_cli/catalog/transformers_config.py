"""What a config.json says about a model in safetensors."""

from typing import Any

from infer_cli.catalog.models import ModelShape, Weights

_ALIASES = {
    "layers": ("num_hidden_layers", "n_layer", "num_layers"),
    "heads": ("num_attention_heads", "n_head"),
    "width": ("hidden_size", "n_embd"),
    "context": ("max_position_embeddings", "n_positions", "seq_length"),
    "experts": ("num_local_experts", "n_routed_experts", "num_experts"),
    "expert_width": ("moe_intermediate_size", "intermediate_size"),
}
_WRITERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_PLAIN = {"bfloat16": ("BF16", 16), "float16": ("FP16", 16), "float32": ("FP32", 32)}


def _table(config: Any, key: str) -> dict[str, Any]:
    return found if isinstance(found := config.get(key), dict) else {}


def _number(config: dict[str, Any], name: str) -> int:
    values = (config.get(key) for key in _ALIASES.get(name, (name,)))
    return next((value for value in values if isinstance(value, int) and 0 < value < 2**31), 0)


def method_of(config: dict[str, Any]) -> str | None:
    """How it is quantised, as vLLM names it. MLX's files name no method."""
    if scheme := _table(config, "quantization_config"):
        return str(scheme.get("quant_method", "mlx")).lower()
    return None


def _quant(config: dict[str, Any]) -> tuple[str, float]:
    """Its name, and about how many bits a parameter takes."""
    if method := method_of(config):
        bits = _number(_table(config, "quantization_config"), "bits")
        return method.upper(), (bits or (4 if "4" in method else 8)) + 0.5
    return _PLAIN.get(str(config.get("dtype") or config.get("torch_dtype")), _PLAIN["float32"])


def describe(whole: Any, size_bytes: int) -> tuple[str, Weights]:
    """The quantisation and the weights. Raises ValueError with the reason."""
    if not isinstance(whole, dict):
        raise ValueError("its config.json is not a JSON object")
    kinds = whole.get("architectures")
    kind = str(kinds[0]) if isinstance(kinds, list) and kinds else "model of no named architecture"
    if not kind.endswith(_WRITERS) or whole.get("is_encoder_decoder"):
        raise ValueError(f"it is a {kind[:80]}, not a model that chats")
    config = {**whole, **_table(whole, "text_config")}
    needed = {name: _number(config, name) for name in ("layers", "heads", "width", "context")}
    if lacking := [_ALIASES[name][0] for name, value in needed.items() if not value]:
        raise ValueError(f"its config.json gives no {lacking[0]}")
    layers, heads, width, context = needed.values()
    if rank := _number(config, "kv_lora_rank"):
        shape = ModelShape(
            layers, 1, rank + _number(config, "qk_rope_head_dim"), context, latent=True
        )
    else:
        kv_heads = _number(config, "num_key_value_heads") or heads
        shape = ModelShape(layers, kv_heads, _number(config, "head_dim") or width // heads, context)
    quant, bits = _quant(config)
    parameters = max(size_bytes * 8 / bits, 1)
    spare = max(_number(config, "experts") - _number(config, "num_experts_per_tok"), 0)
    sparse_layers = layers - _number(config, "first_k_dense_replace")
    resting = sparse_layers * spare * 3 * width * _number(config, "expert_width")
    return quant, Weights(
        "safetensors",
        size_bytes,
        shape,
        parameters,
        active_share=min(max(1 - resting / parameters, 0.02), 1),
        max_gpus=next(n for n in (8, 4, 2, 1) if heads % n == 0),
    )
