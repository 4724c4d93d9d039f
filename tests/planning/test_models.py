"""Models that are not in the catalog: on the hub, and on disk."""

import contextlib
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli import BadInput, Options, make_plan
from infer_cli.catalog import gguf_header, transformers_config
from infer_cli.catalog.gguf_header import shape_of
from infer_cli.catalog.models import ModelShape
from infer_cli.hub import repos as client
from tests.rig.hub import COMMIT, Hub
from tests.rig.samples import ggufs
from tests.rig.samples.models import CONFIG, safetensors

REPO = "org/Model-GGUF"
GGUF = ggufs.made()


def without(files, name):
    return {key: data for key, data in files.items() if name not in key}


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(client, "PAUSES", ())
    with Hub({}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.repos = [REPO]

        def put(files):
            for name, data in files.items():
                hub.put(name, data)
            return hub

        yield put


def test_only_the_header_is_read_and_split_files_are_summed(serve):
    files = ggufs.parts("Q8_0/m-Q8_0", 3, floats=500_000) | {"mmproj-F16.gguf": b"x"}
    hub = serve(files)
    weights = make_plan(Options(model=REPO)).weights
    assert weights.size_bytes == sum(map(len, without(files, "mmproj").values()))
    assert (weights.parameters, weights.revision) == (1_500_000, COMMIT)
    assert hub.bytes_sent == 3 * 2**16
    listed = client.find(hub.url, REPO, "main", "", "gguf", weights.file)[1]
    assert [file.path for file in listed] == list(files)[:3]


@pytest.mark.parametrize(
    ("model", "quant", "file"),
    [
        (REPO, "Q4_K_M", "m.Q4_K_M.gguf"),
        (f"{REPO}:q8_0", "Q8_0", "m_q8_0.gguf"),
        (f"hf.co/{REPO}:UD-IQ1_S", "UD-IQ1_S", "m-UD-IQ1_S.gguf"),
        (f"https://huggingface.co/{REPO}/", "Q4_K_M", "m.Q4_K_M.gguf"),
        (f"https://huggingface.co/{REPO}/blob/main/plain.gguf", "Q8_0", "plain.gguf"),
    ],
)
def test_ways_to_name_it(serve, model, quant, file):
    serve({"m-UD-IQ1_S.gguf": GGUF, "m_q8_0.gguf": GGUF, "plain.gguf": GGUF})
    serve({"m.Q4_K_M.gguf": ggufs.made(file_type=15)})
    plan = make_plan(Options(model=model, local=True))
    assert (plan.model, plan.serving.quant, plan.weights.file) == (REPO, quant, file)


def test_the_journals_key_follows_the_files_and_not_the_commit(serve):
    ids = []
    for files in ({"m-Q8_0.gguf": GGUF}, {"README.md": b"new"}, {"m-Q8_0.gguf": GGUF + b"\0"}):
        serve(files)
        ids.append(make_plan(Options(model=REPO)).serving.weights_id)
    assert ids[0] == ids[1] != ids[2]


def test_the_ranking_says_why_a_quantisation_is_left_out(serve, cli):
    split = ggufs.parts("m-Q6_K", 2) | without(ggufs.parts("m-Q5_0", 3), "00002-of")
    serve({"m-Q8_0.gguf": GGUF, "m-Q4_0_4_8.gguf": GGUF, "m-Q2_K.gguf": GGUF, **split})
    found = cli("plan", "--model", REPO, "--instance-type", "c8g.large", "--offline", "--json").json
    assert {(o["engine"], o["quant"]) for o in found["options"]} == {
        *(("llama.cpp", "Q8_0"), ("llama.cpp", "Q6_K"), ("ollama", "Q8_0"))
    }
    reasons = {(r["engine"], r["quant"]): r["reason"] for r in found["rejected"]}
    assert "under four bits" in reasons["llama.cpp", "Q2_K"]
    assert "cannot load the quantisation" in reasons["llama.cpp", "Q4_0_4_8"]
    assert "lacks m-Q5_0-00002-of-00003.gguf" in reasons["llama.cpp", "Q5_0"]
    assert "cannot load a split GGUF" in reasons["ollama", "Q6_K"]


FAULTY = {
    "web page": ({"m-Q8_0.gguf": b"\n<!DOCTYPE html>"}, "it is a web page"),
    "pointer": ({"m-Q8_0.gguf": b"version https://git-lfs.github.com/spec/v1"}, "Git LFS pointer"),
    "cut off": ({"m-Q8_0.gguf": ggufs.made(floats=9000)[:-5000]}, "it is cut off"),
    "misnamed": ({"m-Q4_K_M.gguf": GGUF}, "is named Q4_K_M, but holds Q8_0"),
    "gap": (without(ggufs.parts("m-Q8_0", 3), "00002-of"), "lacks m-Q8_0-00002-of-00003.gguf"),
    "one part": ({"m-Q8_0.gguf": ggufs.made(split__no=1, split__count=4)}, "part 2 of 4"),
    "old tensors": ({"m-Q8_0.gguf": ggufs.made(tensor_type=31)}, "cannot load the quantisation"),
    "a fork's": ({"m-Q8_0.gguf": ggufs.made(tensor_type=139)}, "cannot load the quantisation"),
    "unknown kind": ({"m-Q8_0.gguf": ggufs.made(kind="flux")}, "of the kind 'flux'"),
    "no weights": ({"pytorch_model.bin": b"x"}, "has no GGUF file"),
    "shard gap": (without(safetensors(), "00002-of"), "lacks model-00002-of-00002"),
    "encoder": (safetensors(architectures=["BertModel"]), "BertModel, not a model that chats"),
    "not JSON": (safetensors() | {"config.json": b"<html>"}, "config.json is not JSON"),
    "no layers": (safetensors(num_hidden_layers=None), "gives no usable num_hidden_layers"),
    "exl2": (safetensors(quantization_config={"quant_method": "exl2"}), "cannot load the quant"),
    "base model": (without(safetensors(), "tokenizer"), "has no chat template"),
}


@pytest.mark.parametrize(("files", "words"), FAULTY.values(), ids=FAULTY)
def test_each_fault_has_its_own_message_on_the_hub_and_on_disk(serve, files, words):
    serve(files)
    Path("folder").mkdir()
    for name, data in files.items():
        Path("folder", name).write_bytes(data)
    for options in (Options(model=REPO), Options(model="folder", weights="s3://bucket/a")):
        with pytest.raises(BadInput, match=words):
            make_plan(options)


@pytest.mark.parametrize(
    ("options", "token", "words"),
    [
        ({"model": "org/Modle-GGUF"}, "", "no repository org/Modle-GGUF.*Did you mean org/Model-"),
        ({"model": "Qwen/Qwen3-8b-GUFF"}, "hf_a", "cannot see it. Did you mean Qwen/Qwen3-8B-GGUF"),
        ({"revision": "absent"}, "", "no such revision"),
        ({}, "", "is gated, and there is no token"),
        ({}, "hf_wrong", "refuses the token"),
        ({}, "hf_unlicensed", "no accepted licence"),
        ({}, "hf_a b", "characters that no token has"),
        ({}, "hf_right\n", "a host would have no token"),
    ],
)
def test_each_refusal_by_the_hub_has_its_own_message(serve, monkeypatch, options, token, words):
    serve({"m-Q8_0.gguf": GGUF}).token = "hf_right"
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(BadInput, match=words) as refusal:
        make_plan(Options(**{"model": REPO, **options}))
    assert "hf_" not in str(refusal.value).replace("hf_token_secret", "")


def test_a_hub_that_does_not_answer_is_not_a_missing_repository(monkeypatch):
    monkeypatch.setattr(client, "PAUSES", ())
    with pytest.raises(BadInput, match="does not answer"):
        make_plan(Options(model=REPO))


def test_safetensors_are_planned_from_their_config(serve):
    serve(safetensors())
    plan = make_plan(Options(model=REPO, instance_type="g6e.48xlarge"))
    assert (plan.serving.engine, plan.serving.quant, plan.serving.copies) == ("vllm", "BF16", 8)
    assert (plan.weights.size_bytes, plan.weights.shape) == (
        1000,
        ModelShape(2, 4, 64, 4096, width=768),
    )
    assert plan.weights.reasoning == "deepseek_r1"


def test_r1s_own_config_gives_latent_attention_and_37_billion_active():
    r1 = {"num_hidden_layers": 61, "num_attention_heads": 128, "hidden_size": 7168}
    r1 |= {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "first_k_dense_replace": 3}
    r1 |= {"n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048}
    _, weights = transformers_config.describe(CONFIG | r1, 1342 * 10**9)
    assert weights.shape.cache_gib(1) * 2**20 == pytest.approx(68.6, abs=0.1)
    assert weights.parameters * weights.active_share == pytest.approx(37e9, rel=0.03)


def test_a_header_gives_latent_attention_and_experts():
    mla = {"attention__head_count_kv": 1, "attention__key_length": 576}
    mla |= {"attention__key_length_mla": 192, "attention__value_length": 512}
    tensors = {"blk.0.ffn_up_exps.weight": 800, "output.weight": 200}
    data = ggufs.made(kind="deepseek2", tensors=tensors, expert_count=8, expert_used_count=2, **mla)
    Path("m.gguf").write_bytes(data)
    weights = make_plan(Options(model="m.gguf", local=True)).weights
    assert weights.shape.cache_gib(1) * 2**30 == 2 * 576 * 2
    assert weights.active_share == pytest.approx(0.4)


def test_a_file_is_planned_from_its_header_whatever_its_name(cli):
    path = Path("my model, v2-Q4_0.gguf")
    path.write_bytes(ggufs.made(attention__head_count_kv=[2, 4]))
    plan = make_plan(Options(model=str(path), local=True))
    assert plan.weights.shape == ModelShape(
        layers=2, kv_heads=4, head_size=64, max_context=4096, width=512
    )
    assert (plan.model, plan.serving.quant) == ("my-model-v2-Q4_0", "Q8_0")
    assert (
        plan.serving.weights_id == f"{plan.model}:{path.stat().st_size}:{path.stat().st_mtime_ns}"
    )
    assert cli("plan", "--model", path, "--offline", "--json").json["options"]
    with pytest.raises(BadInput, match="Add local=True"):
        make_plan(Options(model=str(path)))


@given(data=st.data())
def test_a_damaged_header_is_read_or_refused(data):
    raw, header = bytearray(GGUF), gguf_header.read_header(io.BytesIO(GGUF))
    raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(ValueError):
        assert shape_of(gguf_header.read_header(io.BytesIO(raw)).metadata).layers > 0
    cut = data.draw(st.integers(0, header.least_bytes - 64 * 4 - 1))
    with pytest.raises(ValueError, match=r"GGUF|header"):
        gguf_header.read_header(io.BytesIO(GGUF[:cut]))


anything = st.none() | st.integers() | st.text(max_size=3) | st.lists(st.integers(), max_size=1)
keys = st.sampled_from([*CONFIG, "text_config", "quantization_config", "head_dim", "num_experts"])


@given(st.dictionaries(keys, anything, max_size=3))
def test_any_config_is_read_or_refused(changes):
    with contextlib.suppress(ValueError):
        weights = transformers_config.describe(CONFIG | changes, 1000)[1]
        assert weights.shape.cache_gib(1) > 0
        assert 0 < weights.active_share <= 1


@pytest.mark.parametrize("draft", ["eagle3-m", "mtp-m", "dflash-m", "dspark-m", "MTP/m"])
def test_a_draft_file_is_never_taken_for_the_model(serve, draft):
    serve({f"{draft}-Q8_0.gguf": GGUF, "the-whole-model-Q8_0.gguf": ggufs.made(floats=640)})
    assert make_plan(Options(model=REPO)).weights.file == "the-whole-model-Q8_0.gguf"
    listed = [
        client.HubFile(f"{name}-Q8_0.gguf", "", 1, "") for name in (draft, "the-model-itself")
    ]
    assert client.select_gguf(listed, "Q8_0") == listed[1:]


def test_each_engine_has_its_own_limits(serve):
    serve({"m-Q8_0.gguf": ggufs.made(kind="mistral4")})
    assert make_plan(Options(model=REPO)).serving.engine == "llama.cpp"
    with pytest.raises(BadInput, match="cannot load a mistral4 model"):
        make_plan(Options(model=REPO, engine="ollama"))
    hybrid = {"full_attention_interval": 2, "ssm__state_size": 16, "ssm__inner_size": 64}
    serve({"m-Q8_0.gguf": ggufs.made(kind="qwen35", **hybrid)})
    assert make_plan(Options(model=REPO, engine="ollama")).serving.parallel == 1


def test_vllm_refuses_a_quantisation_that_it_has_dropped(serve):
    serve(safetensors(quantization_config={"quant_method": "fbgemm_fp8"}))
    with pytest.raises(BadInput, match="cannot load the quantisation fbgemm_fp8"):
        make_plan(Options(model=REPO))


def test_an_embedding_model_is_offered_only_on_engines_that_embed(serve, cli):
    serve({"m-Q8_0.gguf": ggufs.made(kind="bert", pooling_type=1)})
    options = cli("plan", "--offline", "--json", "--model", REPO).json["options"]
    assert {option["engine"] for option in options} == {"llama.cpp"}
    assert "--embeddings" in make_plan(Options(model=REPO)).engine_args
