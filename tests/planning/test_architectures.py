"""Caches and parameters, against the makers' own figures."""

import io

import pytest

from infer_cli.catalog import gguf_header, transformers_config
from infer_cli.catalog.gguf_header import shape_of
from infer_cli.catalog.models import models
from tests.rig.samples import ggufs

KIB, MIB = 2**10, 2**20


def config(layers, width, heads, kv_heads, head, words, inner=None, **more):
    usual = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads}
    usual |= {"num_key_value_heads": kv_heads, "head_dim": head, "vocab_size": words}
    usual |= {"intermediate_size": inner, "max_position_embeddings": 131_072}
    return {"architectures": ["AnyForCausalLM"], "torch_dtype": "bfloat16", **usual, **more}


def gpt_oss(layers, experts):
    kinds = ["sliding_attention", "full_attention"] * (layers // 2)
    more = {"num_local_experts": experts, "num_experts_per_tok": 4, "sliding_window": 128}
    return config(layers, 2880, 64, 8, 64, 201_088, 2880, layer_types=kinds, **more)


def qwen35(layers, width, heads, kv_heads, value_heads, **more):
    more |= {"linear_num_key_heads": 16, "linear_num_value_heads": value_heads}
    more |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "attn_output_gate": True}
    return config(layers, width, heads, kv_heads, 256, 248_320, full_attention_interval=4, **more)


def gemma4(layers, width, heads, kv_heads, inner, **more):
    more |= {"layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * (layers // 6)}
    more |= {"global_head_dim": 512, "num_global_key_value_heads": kv_heads // 4}
    more |= {"sliding_window": 1024, "tie_word_embeddings": True}
    return config(layers, width, heads, kv_heads, 256, 262_144, inner, **more)


def experts(count, used, width, **more):
    return {
        "num_experts": count,
        "num_experts_per_tok": used,
        "moe_intermediate_size": width,
        **more,
    }


TOWER = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304}
MAMBA = {"mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8}
MAMBA |= {"hybrid_override_pattern": "ME" * 23 + "*" * 6, "mlp_hidden_act": "relu2"}
LATENT = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "v_head_dim": 128}
LATENT |= {"qk_rope_head_dim": 64, "first_k_dense_replace": 3, "n_shared_experts": 1}
# The config, billions in all and active, cache for a token, and the most beside it for a request.
MODELS = {
    "gpt-oss-20b": (gpt_oss(24, 32), 21, 3.6, 24 * KIB, 3 * MIB),
    "gpt-oss-120b": (gpt_oss(36, 128), 117, 5.1, 36 * KIB, 4.5 * MIB),
    "qwen3-30b-a3b": (
        config(48, 2048, 32, 4, 128, 151_936, 6144, **experts(128, 8, 768)),
        30.5,
        3.3,
        96 * KIB,
        0,
    ),
    "qwen3-vl-8b": (
        config(36, 4096, 32, 8, 128, 151_936, 12_288, vision_config=TOWER),
        8.8,
        8.8,
        144 * KIB,
        0,
    ),
    "qwen3.8-27b": (qwen35(64, 5120, 24, 4, 48, inner=17_408), 27, 27, 64 * KIB, 144 * MIB),
    "qwen3.6-35b-a3b": (
        qwen35(40, 2048, 16, 2, 32, **experts(256, 8, 512, shared_expert_intermediate_size=512)),
        35,
        3,
        20 * KIB,
        60 * MIB,
    ),
    "gemma-4-26b-a4b": (
        gemma4(30, 2816, 16, 8, 2112, **experts(128, 8, 704, enable_moe_block=True)),
        26,
        4,
        20 * KIB,
        200 * MIB,
    ),
    "gemma-4-31b": (gemma4(60, 5376, 32, 16, 21_504), 31, 31, 80 * KIB, 800 * MIB),
    "llama-3.1-70b": (config(80, 8192, 64, 8, None, 128_256, 28_672), 70.6, 70.6, 320 * KIB, 0),
    "Nemotron 3 Nano": (
        config(
            52,
            2688,
            32,
            2,
            128,
            131_072,
            1856,
            **MAMBA,
            **experts(128, 6, 1856, moe_shared_expert_intermediate_size=3712),
        ),
        31.6,
        3.5,
        6 * KIB,
        46 * MIB,
    ),
    "DeepSeek V3": (
        config(61, 7168, 128, 128, None, 129_280, 18_432, **LATENT, **experts(256, 8, 2048)),
        671,
        37,
        68.625 * KIB,
        0,
    ),
}


def beside_tokens(shape):
    return shape.cache_gib(2**15) * 2**30 - shape.token_bytes() * 2**15


@pytest.mark.parametrize("name", MODELS)
def test_a_config_and_the_catalog_give_the_makers_figures(name):
    described, total, active, token, request = MODELS[name]
    found = [transformers_config.describe(described, 1)[1]]
    for weights in [*found, *([models()[name].any_weights] if name in models() else [])]:
        assert weights.parameters / 1e9 == pytest.approx(total, rel=0.05)
        assert weights.parameters * weights.active_share / 1e9 == pytest.approx(active, rel=0.15)
        assert (weights.shape.token_bytes(), beside_tokens(weights.shape)) == (token, request)


def test_a_config_may_leave_values_to_its_class():
    text = {"model_type": "gemma3_text", "hidden_size": 3840, "intermediate_size": 15_360}
    text |= {"num_attention_heads": 16, "num_hidden_layers": 48, "num_key_value_heads": 8}
    whole = {"architectures": ["Gemma3ForConditionalGeneration"], "text_config": text}
    shape = transformers_config.describe(whole, 1)[1].shape
    assert (shape.max_context, shape.head_size, shape.full_layers) == (131_072, 256, 8)


def grouped(bits, kind, size=None):
    weights = {"num_bits": bits, "type": kind, "group_size": size}
    return {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": weights}}}


@pytest.mark.parametrize(
    ("scheme", "beside", "name", "fp8_cache"),
    [
        (None, {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}, "FP8", True),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, None, "NVFP4", False),
        ({"quant_method": "mxfp4"}, None, "MXFP4", False),
        (grouped(8, "float"), None, "FP8", False),
        (grouped(4, "float", 16), None, "NVFP4", False),
        (grouped(4, "int", 128), None, "COMPRESSED-TENSORS", False),
        (None, None, "BF16", False),
    ],
)
def test_the_quantisation_is_read_wherever_it_is_said(scheme, beside, name, fp8_cache):
    described = MODELS["llama-3.1-70b"][0] | {"quantization_config": scheme}
    quant = transformers_config.describe(described, 1, {"quantization": beside})[0]
    assert (quant.name, quant.fp8_cache) == (name, fp8_cache)


@pytest.mark.parametrize(
    ("kind", "settings", "token", "request_bytes"),
    [
        ("gpt-oss", {"attention__sliding_window": 128}, 2 * KIB, 256 * KIB),
        (
            "qwen35",
            {"full_attention_interval": 4, "ssm__state_size": 16, "ssm__inner_size": 64},
            KIB,
            12 * KIB,
        ),
        (
            "nemotron_h",
            {
                "attention__head_count_kv": [0, 0, 4, 0],
                "feed_forward_length": [0, 9, 0, 0],
                "ssm__state_size": 16,
                "ssm__inner_size": 64,
            },
            KIB,
            8 * KIB,
        ),
        (
            "gemma4",
            {
                "attention__sliding_window": 8,
                "attention__sliding_window_pattern": [True, True, True, False],
                "attention__head_count_kv": [4, 4, 4, 1],
                "attention__key_length": 128,
                "attention__key_length_swa": 64,
            },
            KIB / 2,
            24 * KIB,
        ),
    ],
)
def test_a_gguf_header_is_counted_layer_by_layer(kind, settings, token, request_bytes):
    header = gguf_header.read_header(io.BytesIO(ggufs.made(kind=kind, block_count=4, **settings)))
    shape = shape_of(header.metadata)
    assert (shape.token_bytes(), beside_tokens(shape)) == (token, request_bytes)
