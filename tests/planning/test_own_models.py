"""--lora and --weights."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest

from infer_cli import BadInput, Options, make_plan
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.lookup import Registry
from infer_cli.catalog.safetensors import interleave, tensors
from infer_cli.engines.arguments import value_of
from infer_cli.planning.planner import plan_offline
from infer_cli.reporting import Reporter
from infer_cli.userdata.assets import host_asset
from infer_cli.userdata.files import units
from tests.rig.hub import Hub
from tests.rig.samples import ggufs
from tests.rig.samples.adapters import peft
from tests.rig.samples.models import MODEL, safetensors


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("INFER_CLI_CACHE", str(tmp_path / "cache"))


def test_vllm_answers_to_the_models_name_with_the_adapter():
    plan = make_plan(Options(model=MODEL, host="gpu", lora=peft(Path("tuned"))))
    words, shipped = units(plan)["engine"].words, host_asset(plan).contents
    names = [value_of(words, flag) for flag in ("--lora-modules", "--served-model-name")]
    assert names == [f"{MODEL}=/adapter", f"{MODEL}-base"]
    for file in Path("tuned").iterdir():
        assert shipped[f"opt/infer/adapter/{file.name}"] == file.read_bytes()


def test_llamacpp_gets_the_same_change_to_each_matrix():
    plan = make_plan(Options(model=MODEL, lora=peft(Path("tuned"), size=1)))
    ours = {
        t.name: t.data for t in gguf.GGUFReader(plan.weights.adapter.files["adapter.gguf"]).tensors
    }
    theirs = {
        name.partition("layers.")[2]: t
        for name, t in tensors(Path("tuned/adapter_model.safetensors"))
    }
    for matrix, heads in (("q", 9), ("k", 3)):
        b, a = (theirs[f"7.self_attn.{matrix}_proj.lora_{half}.weight"] for half in "BA")
        change = np.matmul(*(ours[f"blk.7.attn_{matrix}.weight.lora_{half}"] for half in "ba"))
        assert np.allclose(change, interleave(b @ a, heads), atol=1e-5)


def test_answers_are_kept_apart_by_the_adapters_contents():
    places = [None, peft(Path("a")), peft(Path("b"), size=1), peft(Path("c"))]
    none, a, b, c = (make_plan(Options(model=MODEL, lora=p)).serving.weights_id for p in places)
    assert len({none, a, b}) == 3
    assert a == c


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"width": 960}, "it is 960 wide, and the model is 576"),
        ({"keys": 64}, "its keys are 64 wide"),
        ({"layers": 32}, "it has a layer 31, and the model has 30"),
        ({"base_model_name_or_path": "Qwen/Qwen3-8B"}, "it was trained on Qwen/Qwen3-8B"),
        ({"use_dora": True}, "has use_dora"),
        ({"layers": 0}, "no LoRA layers"),
    ],
)
def test_an_adapter_is_checked_against_its_base(settings, words):
    with pytest.raises(BadInput, match=words):
        make_plan(Options(model=MODEL, lora=peft(Path("tuned"), **settings)))


def test_what_is_no_adapter_is_refused(cli):
    def refusal(place, *words):
        return cli("up", "--model", MODEL, "--lora", place, *words, "--dry-run", code=2).err

    assert "Use llama.cpp or vLLM" in refusal(peft(Path("tuned")), "--engine", "ollama")
    Path("m.gguf").write_bytes(ggufs.made())
    assert "GGUF file of another kind" in refusal("m.gguf")
    assert "does not exist" in refusal("./absent")
    file = Path("tuned/adapter_model.safetensors")
    file.write_bytes(file.read_bytes()[:-9])
    assert "not a usable LoRA adapter" in refusal("tuned")
    file.unlink()
    assert "has neither" in refusal("tuned")


def test_an_adapter_from_the_hub_or_s3_is_the_same_one(monkeypatch, cloud, cli):
    here = make_plan(Options(model=MODEL, lora=peft(Path("tuned")))).serving.weights_id
    files = {file.name: file.read_bytes() for file in Path("tuned").iterdir()}
    with Hub(files) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert make_plan(Options(model=MODEL, lora="org/tuned")).serving.weights_id == here
    stored(cloud, files)
    assert cli("plan", "--model", MODEL, "--lora", "s3://mine/tuned", "--json").json["options"]
    assert make_plan(Options(model=MODEL, lora="s3://mine/tuned")).serving.weights_id == here


def stored(cloud, files, folder="tuned"):
    cloud.aws.s3.create_bucket(Bucket="mine")
    for name, data in files.items():
        cloud.aws.s3.put_object(Bucket="mine", Key=f"{folder}/{name}", Body=data)


@pytest.mark.parametrize(
    ("folder", "files", "name", "expected"),
    [
        ("a", {"ours.gguf": ggufs.made(file_type=18)}, "", ("llama.cpp", "Q6_K", "ours.gguf")),
        (
            "b",
            {"x.gguf": ggufs.made(), "y.gguf": ggufs.made()},
            "/y.gguf",
            ("llama.cpp", "Q8_0", "y.gguf"),
        ),
        (
            "c",
            safetensors(quantization_config={"quant_method": "gptq"}),
            "",
            ("vllm", "GPTQ", "GPTQ"),
        ),
    ],
)
def test_a_fine_tune_is_planned_from_its_own_files(cloud, cli, folder, files, name, expected):
    stored(cloud, files, folder)
    url = f"s3://mine/{folder}{name}"
    found = cli("doctor", "--model", "qwen3-8b", "--weights", url, "--json")
    assert f"Confirmed s3://mine/{folder}" in found.out
    account = AccountContext(Registry(Reporter()), "full")
    plan = plan_offline(account.look_up(Options(model="qwen3-8b", weights=url)))
    on_host = json.loads(host_asset(plan).contents["etc/infer/config.json"])
    assert (plan.serving.engine, plan.serving.quant, on_host["quant"]) == expected
