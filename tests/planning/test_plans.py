import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli import BadInput, Options, make_plan
from infer_cli.aws.quotas import vcpu_quota
from infer_cli.catalog.hosts import instance_types, zones_by_region
from infer_cli.catalog.models import models
from infer_cli.config.values import parse_lifetime
from infer_cli.planning import fit


def test_the_default_is_the_70b_on_graviton():
    plan = make_plan(Options())
    assert (plan.name, plan.instance_type) == ("GravitonLlamaStack", "c8g.16xlarge")
    assert (plan.model, plan.serving.quant) == ("r1-distill-70b", "Q4_0")
    assert (plan.serving.context, plan.serving.parallel) == (8192, 16)
    # 2.55232 for the host, 62 GiB at 638 MiB/s for 0.0349, and 0.005 for the address.
    assert plan.usd_per_hour == 2.5922
    assert plan.stop_after_seconds is None
    assert plan.aws.allow == ()


@pytest.mark.parametrize("model", models().values(), ids=lambda model: model.name)
def test_every_catalog_entry_has_a_default_host_and_a_disk_that_holds_it(model):
    for engine, quants in model.engines.items():
        for quant, weights in quants.items():
            asked = Options(
                model=model.name, engine=engine, quant=quant.lower(), hf_token_secret="t"
            )
            plan, gib = make_plan(asked), weights.size_bytes / 2**30
            host, disk = instance_types()[plan.instance_type], plan.aws.disk
            assert (
                gib < plan.memory_needed_gib < (host.gpus * host.gpu_memory_gib or host.memory_gib)
            )
            assert disk.size_gib > (90 if host.gpus else gib + 15)
            assert disk.mibps * 4 <= disk.iops <= disk.size_gib * 500


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"host": "epyc"}, ("EpycLlamaStack", "m8a.16xlarge", "Q4_0", 8192, 32)),
        ({"instance_type": "c7a.16xlarge"}, ("EpycLlamaStack", "c7a.16xlarge", "Q4_0", 8192, 16)),
        ({"host": "gpu"}, ("GpuVllmStack", "g6e.xlarge", "AWQ", 8192, 22)),
        ({"engine": "vllm", "quant": "BF16"}, ("GpuVllmStack", "g7e.12xlarge", "BF16", 32768, 306)),
        ({"host": "gpu", "engine": "ollama"}, ("GpuOllamaStack", "g6e.xlarge", "Q4_K_M", 4096, 1)),
        ({"model": "r1-671b"}, ("EpycLlamaStack", "r8a.16xlarge", "Q4_K_M", 8192, 2)),
        (
            {"model": "r1-671b", "quant": "Q8_0"},
            ("EpycLlamaStack", "r8a.24xlarge", "Q8_0", 8192, 1),
        ),
        (
            {"model": "r1-671b", "quant": "BF16"},
            ("EpycLlamaStack", "r8a.48xlarge", "BF16", 8192, 4),
        ),
        (
            {"model": "r1-671b", "quant": "F16", "engine": "ollama", "webui": True},
            ("EpycLlamaStack", "r8a.48xlarge", "FP16", 8192, 3),
        ),
    ],
)
def test_default_recipes(options, expected):
    plan = make_plan(Options(**options))
    serving = plan.serving
    assert (
        plan.name,
        plan.instance_type,
        serving.quant,
        serving.context,
        serving.parallel,
    ) == expected


def test_disk_and_patience_grow_with_the_weights():
    hosting = make_plan(Options(model="r1-671b", quant="BF16")).aws
    assert (hosting.disk.size_gib, hosting.disk.mibps, hosting.disk.iops) == (1396, 1000, 4000)
    assert hosting.boot_timeout_seconds == 12 * 3600


def test_whatever_could_change_answers_changes_the_journals_key():
    changes = [{}, {"quant": "Q4_0"}, {"engine_arg": ("--seed", "1")}, {"weights": "s3://mine/a"}]
    changes += [{"engine": "ollama"}, {"revision": "v2"}]
    ids = {make_plan(Options(model="smollm2-135m", **c)).serving.weights_id for c in changes}
    assert len(ids) == len(changes)
    assert make_plan(Options(model="smollm2-135m", local=True)).serving.weights_id in ids


def test_every_instance_type_has_zones_and_a_quota():
    for name in instance_types():
        assert zones_by_region(name)["us-east-1"]
        assert vcpu_quota(name, False) != vcpu_quota(name, True)
    codes = [vcpu_quota(name, False).code for name in ("c9g.large", "g7e.2xlarge", "p5.4xlarge")]
    assert codes == ["L-1216C47A", "L-DB2E81BA", "L-417A185B"]


def test_open_settings_give_way_to_fit():
    roomy = make_plan(Options(model="r1-distill-8b", local=True), local_memory_gib=16)
    tight = make_plan(Options(model="r1-distill-8b", local=True), local_memory_gib=9)
    assert (roomy.serving.parallel, tight.serving.parallel) == (4, 2)
    assert tight.memory_needed_gib <= fit.usable_gib(9)


def test_the_context_that_a_refusal_suggests_does_fit():
    with pytest.raises(BadInput) as refusal:
        make_plan(Options(context=131072, parallel=4))
    suggested = int(refusal.value.fix.split()[0].removeprefix("context="))
    assert make_plan(Options(context=suggested, parallel=4)).serving.context == suggested
    with pytest.raises(BadInput):
        make_plan(Options(context=suggested + 256, parallel=4))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "r1-distil-70b"}, "Did you mean r1-distill-70b"),
        ({"model": "absent.gguf", "local": True}, "does not exist"),
        ({"quant": "Q1"}, "Choose from Q4_0"),
        ({"instance_type": "c8g.4xlarge"}, "is the cheapest that fits"),
        ({"instance_type": "t3.micro"}, "not supported"),
        ({"context": 0}, "cannot take a context"),
        ({"context": 10**9}, "cannot take a context"),
        ({"parallel": 0}, "in parallel"),
        ({"ttl": "24"}, "not a lifetime"),
        ({"ttl": "1m"}, "before the host has booted"),
        ({"name": "a; rm"}, "cannot name"),
        ({"name": "a\n"}, "cannot name"),
        ({"allow": ("10.0.0.1/8",)}, "host bits"),
        ({"engine": "other"}, "llama.cpp"),
        ({"build": "prebuilt"}, "always build"),
        ({"host": "gpu", "context": 131072}, r"context=11\d\d\d would fit"),
        ({"host": "gpu", "engine": "llama.cpp"}, "does not run llama.cpp"),
        ({"host": "epyc", "instance_type": "c8g.4xlarge"}, "is a graviton host"),
        ({"engine": "vllm", "local": True}, "only on GPU hosts"),
        ({"engine": "vllm", "model": "r1-671b"}, "no weights for vllm"),
        ({"host": "graviton", "quant": "AWQ"}, "Or use engine='vllm'"),
        ({"model": 'a"$(b)\n'}, "neither a catalog model"),
        ({"model": "s3://a/b.gguf"}, "add weights="),
        ({"weights": "s3://bucket/$(a)"}, "not well formed"),
        ({"weights": "s3://bucket/a", "engine": "ollama"}, "its own registry"),
        ({"reserve_cores": 64}, "cannot be reserved"),
        ({"reserve_memory": 100, "instance_type": "c8g.16xlarge"}, "has 20.6 GiB to give"),
        ({"private": True}, "Give vpc_id="),
        ({"vpc_id": "vpc-12345678"}, "go together"),
        ({"kms_key": "alias/mine"}, "not its alias"),
        *(({"tag": (tag,)}, "cannot be a tag") for tag in ("a", "a=$(b)", 'a="', "a=5%", "a=b\n")),
        ({"tag": ("infer-cli:name=other",)}, "cannot be a tag"),
        ({"engine_arg": ("a\nb",)}, "line break"),
        ({"engine_arg": ("--seed 1",)}, "several words"),
        *(({"engine_arg": (a,)}, "cannot set") for a in ("--host", "--api_key=k", "-c", "--tools")),
        ({"engine_arg": ("--verbose=--tools",)}, "cannot set '--tools'"),
        ({"engine_arg": ("--api-key",), "engine": "vllm"}, "cannot set"),
        ({"engine_arg": ("OLLAMA_HOST=0.0.0.0",), "engine": "ollama"}, "cannot set"),
        ({"engine_arg": ("--verbose",), "engine": "ollama"}, "takes settings"),
    ],
)
def test_refusals_name_the_cause(options, words):
    with pytest.raises(BadInput, match=words):
        make_plan(Options(**options))


def test_llamacpp_gets_a_flag_and_its_value_as_two_words():
    given = ("--flash-attn=off", "--override-kv=a=int:1", "--override-kv", "b=int:2")
    assert make_plan(Options(engine_arg=given)).engine_args == (
        *("--flash-attn", "off", "--override-kv", "a=int:1", "--override-kv", "b=int:2"),
    )
    assert make_plan(Options(engine="vllm", engine_arg=("--seed=7",))).engine_args == ("--seed=7",)


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 999))
def test_lifetimes_add_up(days, hours, minutes):
    assert (
        parse_lifetime(f"{days}d {hours}H{minutes}m") == ((days * 24 + hours) * 60 + minutes) * 60
    )


@given(st.text())
def test_any_lifetime_is_read_or_refused(text):
    with contextlib.suppress(BadInput):
        assert (parse_lifetime(text) or 0) >= 0


@pytest.mark.parametrize(
    ("options", "slots"),
    [
        ({"instance_type": "c8g.12xlarge"}, 8),
        ({"context": 32768}, 4),
        ({"model": "r1-671b", "host": "epyc", "quant": "Q8_0", "instance_type": "r8a.48xlarge"}, 4),
        ({"model": "smollm2-135m", "local": True, "build": "native"}, 16),
        ({"model": "smollm2-135m", "local": True, "build": "prebuilt"}, 4),
        ({"engine": "ollama"}, 4),
    ],
)
def test_more_slots_take_only_memory_that_is_to_spare(options, slots):
    assert make_plan(Options(**options), local_memory_gib=16).serving.parallel == slots


@pytest.mark.parametrize(
    ("spelling", "name", "quant"),
    [
        ("deepseek-r1:70b", "r1-distill-70b", "Q4_0"),
        ("DeepSeek-R1-Distill-Llama-70B", "r1-distill-70b", "Q4_0"),
        ("llama3.1:8b", "llama-3.1-8b", "FP8"),
        ("llama3.1:8b-instruct-q8_0", "llama-3.1-8b", "Q8_0"),
        ("llama3.3:latest", "llama-3.3-70b", "AWQ"),
        ("gpt-oss:120b", "gpt-oss-120b", "MXFP4"),
        ("qwen3:30b-a3b", "qwen3-30b-a3b", "FP8"),
        ("gemma4:26b", "gemma-4-26b-a4b", "FP8"),
        ("qwen3-embedding:0.6b", "qwen3-embedding-0.6b", "Q8_0"),
    ],
)
def test_other_spellings_find_their_entry(spelling, name, quant):
    serving = make_plan(Options(model=spelling)).serving
    assert (serving.model, serving.quant) == (name, quant)
