"""What an engine cannot do is refused before anything bills."""

import json
from pathlib import Path

import pytest

from infer_cli import BadInput, Options, make_plan
from infer_cli.api.deploy import capabilities
from infer_cli.engines import ollama
from infer_cli.engines.base import ModelFiles
from infer_cli.errors import StepError
from infer_cli.http import probe
from infer_cli.planning.plan import Serving
from tests.rig.hub import Hub
from tests.rig.serving import Server

TOOLS = {"tools": [{"type": "function", "function": {"name": "f"}}]}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
BUDGET = {"thinking_token_budget": 9}


def write_request(**fields):
    chat = {"messages": [{"role": "user", "content": "Hi"}]}
    route, body = ("embeddings", {}) if "input" in fields else ("chat/completions", chat)
    line = {"custom_id": "a", "method": "POST", "url": f"/v1/{route}", "body": body | fields}
    Path("in.jsonl").write_text(json.dumps(line))


@pytest.mark.parametrize("how", [(), ("--detach",), ("--dry-run",)])
@pytest.mark.parametrize(
    ("model", "engine", "fields", "said"),
    [
        *(("r1-distill-8b", e, TOOLS, "cannot call them") for e in ("vllm", "llama.cpp", "ollama")),
        ("qwen3-8b", "ollama", TOOLS | {"tool_choice": "required"}, "ignore the field tool_choice"),
        ("qwen3-8b", "ollama", {"n": 2}, "would ignore the field n"),
        ("qwen3-8b", "ollama", BUDGET, "would ignore --reasoning-budget"),
        ("llama-3.1-8b", "vllm", BUDGET, "does not reason"),
        ("smollm2-135m", "ollama", {"input": "Hi"}, "need llama.cpp or vLLM"),
        ("qwen3-8b", "ollama", {"messages": [{"role": "user", "content": [IMAGE]}]}, "only text"),
    ],
)
def test_a_batch_is_refused_and_nothing_is_created(cli, cloud, model, engine, fields, said, how):
    write_request(**fields)
    words = ("--model", model, "--engine", engine, "--yes", *how)
    assert said in cli("batch", "in.jsonl", "-o", "out.jsonl", *words, code=2).err
    assert cloud.everything() == []


@pytest.mark.parametrize(
    ("model", "engine", "features", "more"),
    [
        *(("qwen3-8b", engine, "tools", ()) for engine in ("vllm", "llama.cpp", "ollama")),
        ("qwen3-14b", "ollama", "tools", ()),
        ("gpt-oss-20b", "ollama", "tools", ()),
        ("r1-distill-8b", "vllm", "tools", ("--tool-call-parser", "hermes")),
        ("r1-distill-8b", "vllm", "thinking_token_budget", ()),
        ("gpt-oss-20b", "vllm", "thinking_token_budget", ()),
    ],
)
def test_what_works_is_not_refused(model, engine, features, more):
    plan = make_plan(Options(model=model, engine=engine, engine_arg=more))
    assert capabilities.check_plan(capabilities.Needs(features=frozenset([features])), plan) is None


def test_embeddings_need_a_deployment_that_was_started_for_them():
    serving = Serving("smollm2-135m", "Q8_0", "llama.cpp", 8192, 4, "id")
    capabilities.check(capabilities.Needs(embeddings=True), serving, ["--embeddings"])
    with pytest.raises(BadInput, match="not started for embeddings"):
        capabilities.check(capabilities.Needs(embeddings=True), serving, [])


def test_an_ollama_that_an_earlier_release_started_gets_no_batch():
    serving = Serving("qwen3-8b", "Q4_K_M", "ollama", 8192, 4, "qwen3-8b:Q4_K_M:c24be14f")
    with pytest.raises(BadInput, match="repeat penalty on"):
        capabilities.check(capabilities.Needs(), serving, [])


@pytest.mark.parametrize(("penalty", "changed"), [(1.05, True), (1.0, False), (1, False)])
def test_answers_that_a_models_own_penalty_changed_are_not_reused(monkeypatch, penalty, changed):
    config = {"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 2, "hidden_size": 64}
    config |= {"num_attention_heads": 2, "vocab_size": 9, "max_position_embeddings": 9000}
    files = {"config.json": config, "generation_config.json": {"repetition_penalty": penalty}}
    files |= {"model.safetensors": 0, "tokenizer_config.json": {"chat_template": "-"}}
    with Hub({name: json.dumps(value).encode() for name, value in files.items()}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        plan = make_plan(Options(model="example/model", engine="vllm"))
    assert plan.serving.weights_id.endswith(":no-penalty") == changed


def test_ollama_is_refused_a_file_whose_chat_template_it_would_drop():
    def reason(template):
        return ollama.ENGINE.cannot_load(ModelFiles("Q8_0", chat_template=template * 200))

    assert "cannot read this model's chat template" in reason("<|start|><|channel|>")
    assert reason("<|im_start|><|im_end|>") is None


class Tokenizer(Server):
    """vLLM's two routes, with the tokenizer that some releases of Transformers pick for R1."""

    def answer(self, request):
        asked = json.loads(request.body())
        if request.path == "/tokenize":
            return request.send(200, {"tokens": list(asked["prompt"].replace(" ", "").encode())})
        return request.send(200, {"prompt": bytes(asked["tokens"]).decode()})


def test_a_tokenizer_that_drops_spaces_fails_the_probe():
    with Tokenizer() as engine, pytest.raises(StepError, match="into 'theshipleftatnine'"):
        probe.check_tokenizer(engine.url, "key")
