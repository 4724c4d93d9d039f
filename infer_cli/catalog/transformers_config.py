"""What a config.json says about a model in safetensors: its cache, parameters and quantisation."""

from collections import Counter
from typing import Any, NamedTuple

from infer_cli.catalog.models import NUMBER_FORMATS, ModelShape, Weights

_ALIASES = {
    "layers": ("num_hidden_layers", "n_layer", "num_layers"),
    "heads": ("num_attention_heads", "n_head"),
    "width": ("hidden_size", "n_embd"),
    "context": ("max_position_embeddings", "n_positions", "seq_length"),
    "experts": ("num_local_experts", "n_routed_experts", "num_experts"),
    "experts_used": ("num_experts_per_tok", "top_k_experts", "experts_per_token"),
    "expert_width": ("moe_intermediate_size", "expert_intermediate_size", "intermediate_size"),
    "shared_width": ("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size"),
}
# A config may leave out whatever equals its class's default in transformers.
_DEFAULTS = {
    "gemma3_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131_072,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "vocab_size": 262_208,
        "tie_word_embeddings": True,
    },
    "gemma2": {"sliding_window_pattern": 2, "tie_word_embeddings": True},
    "qwen3_next": {"full_attention_interval": 4},
}
_KINDS = {
    "sliding_attention": "window",
    "linear_attention": "linear",
    "mamba": "mamba",
    "M": "mamba",
    "E": "experts",
    "-": "dense",
}
_MOST_LAYERS = 4096
_WRITERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_PLAIN = {"bfloat16": ("BF16", 16), "float16": ("FP16", 16), "float32": ("FP32", 32)}


def table(config: Any, key: str) -> dict[str, Any]:
    return found if isinstance(found := config.get(key), dict) else {}


class Parameters(NamedTuple):
    total: int
    active: int
    """Those that a token of text is multiplied by."""


class Architecture:
    """A model's config.json. It raises ValueError if that lacks what every model has."""

    def __init__(self, whole: dict[str, Any]) -> None:
        given = {**whole, **table(whole, "text_config")}
        self._config = {**_DEFAULTS.get(str(given.get("model_type")), {}), **given}
        for name in ("layers", "heads", "width", "context"):
            if not self[name] or self["layers"] > _MOST_LAYERS:
                raise ValueError(f"its config.json gives no usable {_ALIASES[name][0]}")
        self._kv_heads = self["num_key_value_heads"] or self["heads"]
        self._head_size = self["head_dim"] or self["width"] // self["heads"]
        self._full_kv_heads = self["num_global_key_value_heads"] or self._kv_heads
        self._full_head_size = self["global_head_dim"] or self._head_size

    def __getitem__(self, name: str) -> int:
        """Give a setting as a positive number, or 0."""
        values = (self._config.get(key) for key in _ALIASES.get(name, (name,)))
        return next((value for value in values if isinstance(value, int) and 0 < value < 2**31), 0)

    def _kinds(self) -> list[str]:
        """List each layer's kind. An unknown one counts as full attention, which is the largest."""
        listed = self._config.get("hybrid_override_pattern") or self._config.get("layer_types")
        if isinstance(listed, str | list):
            return [_KINDS.get(str(kind), "full") for kind in listed[:_MOST_LAYERS]]
        other = "linear" if self["full_attention_interval"] else "window"
        period = self["full_attention_interval"] or self["sliding_window_pattern"] or 1
        return [other if (number + 1) % period else "full" for number in range(self["layers"])]

    def _linear(self) -> tuple[int, int]:
        """Give the widths of a linear attention layer's keys and values."""
        keys = self["linear_num_key_heads"] * self["linear_key_head_dim"]
        return keys, self["linear_num_value_heads"] * self["linear_value_head_dim"]

    def _mamba(self) -> tuple[int, int]:
        """Give a Mamba layer's inner width, and the size of its state."""
        inner = self["mamba_num_heads"] * self["mamba_head_dim"]
        inner = inner or self["mamba_expand"] * self["width"]
        return inner, self["ssm_state_size"] or self["mamba_d_state"]

    def shape(self) -> ModelShape:
        """Work out the cache's shape. A state takes 32 bits, and a shared cache counts once."""
        kinds = Counter(self._kinds()[: -self["num_kv_shared_layers"] or None])
        if not self["sliding_window"]:
            kinds["full"] += kinds.pop("window", 0)
        rank, (inner, state) = self["kv_lora_rank"], self._mamba()
        linear = self._linear()[1] * self["linear_key_head_dim"]
        # A sparse model's indexer keeps an 8-bit key beside the latent vector.
        latent_size = rank + self["qk_rope_head_dim"] + self["index_head_dim"] // 2
        return ModelShape(
            layers=self["layers"],
            kv_heads=1 if rank else self._full_kv_heads,
            head_size=latent_size if rank else self._full_head_size,
            max_context=self["context"],
            latent=bool(rank),
            full_layers=None if kinds["full"] == self["layers"] else kinds["full"],
            window=self["sliding_window"] if kinds["window"] else 0,
            window_keys=kinds["window"] * self._kv_heads * self._head_size,
            state_bytes=4 * (kinds["linear"] * linear + kinds["mamba"] * inner * state),
            width=self["width"],
        )

    def _attention(self, kv_heads: int, size: int) -> int:
        width, heads = self["width"], self["heads"]
        if rank := self["kv_lora_rank"]:
            plain, rotated, values = (self[f"{n}_head_dim"] for n in ("qk_nope", "qk_rope", "v"))
            asked, query_rank = heads * (plain + rotated), self["q_lora_rank"]
            queries = query_rank * (width + asked) if query_rank else width * asked
            unpacking = rank * heads * (plain + values)
            return queries + width * (rank + rotated) + unpacking + heads * values * width
        gate = self._config.get("attn_output_gate") is True
        return width * size * (heads * (2 + gate) + 2 * kv_heads)

    def _mixing(self) -> int:
        """Count the parameters of the attention and recurrent layers."""
        (keys, values), (inner, state), width = self._linear(), self._mamba(), self["width"]
        each = {
            "full": self._attention(self._full_kv_heads, self._full_head_size),
            "window": self._attention(self._kv_heads, self._head_size),
            "linear": width * (2 * keys + 3 * values),
            "mamba": width * (3 * inner + 2 * self["n_groups"] * state),
        }
        return sum(each.get(kind, 0) for kind in self._kinds())

    def _feed_forward(self) -> Parameters:
        layers, experts, config = self["layers"], self["experts"], self._config
        dense = min(self["first_k_dense_replace"], layers) if experts else layers
        sparse = layers - dense
        if config.get("hybrid_override_pattern"):  # each layer is one thing only
            dense, sparse = self._kinds().count("dense"), self._kinds().count("experts")
        elif config.get("enable_moe_block"):  # the experts are beside a dense block
            dense = layers
        shared = self["shared_width"] or self["n_shared_experts"] * self["expert_width"]
        always = dense * self["intermediate_size"] + sparse * shared
        matrices = 2 if config.get("mlp_hidden_act") == "relu2" else 3
        total, active = (
            matrices * self["width"] * (always + sparse * count * self["expert_width"])
            for count in (experts, min(self["experts_used"] or experts, experts))
        )
        return Parameters(total, active)

    def _vision(self) -> int:
        tower = table(self._config, "vision_config")
        layers = tower.get("depth") or tower.get("num_hidden_layers")
        width, inner = tower.get("hidden_size"), tower.get("intermediate_size")
        if isinstance(layers, int) and isinstance(width, int) and isinstance(inner, int):
            return max(layers * width * (4 * width + 2 * inner), 0)
        return 0

    def parameters(self, by_size: int) -> Parameters:
        """Count the parameters. `by_size` guesses the total, if the config says too little."""
        words, blocks = self["vocab_size"] * self["width"], self._feed_forward()
        if not (words and self["expert_width"]):
            return Parameters(
                by_size, max(by_size - blocks.total + blocks.active, by_size // 50, 1)
            )
        always = self._mixing() + words
        looked_up = 0 if self._config.get("tie_word_embeddings") else words
        total = always + blocks.total + looked_up + self._vision()
        return Parameters(total, always + blocks.active if self["experts"] else total)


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
