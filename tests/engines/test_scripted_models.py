"""Reasoning, tools and grammars on every engine. tests/rig/vllm_cpu has the models' scripts."""

import json

import jsonschema
import openai
import pytest

from infer_cli.http import probe
from tests.engines.proxy import BehindTheProxy
from tests.engines.schemas import AWKWARD, USUAL, holding
from tests.rig.proxy import KEY
from tests.rig.served import on, scripted
from tests.rig.serving import until

pytestmark = pytest.mark.slow
THOUGHT = "Well now let me see"
WEATHER, CLOCK = (
    {"type": "function", "function": {"name": name, "description": name, "parameters": takes}}
    for name, takes in (
        ("weather", holding(city={"type": "string"})),
        ("clock", holding(zone={"type": "string", "enum": ["UTC"]})),
    )
)
STRICT_CLOCK = CLOCK | {"function": CLOCK["function"] | {"strict": True}}
THE_CLOCK = {"type": "function", "function": {"name": "clock"}}
ANALYSIS = "35644"  # the token that names gpt-oss's channel for reasoning
MANY = ["positive", "negative", *"ABCDEFGHIJKLMNOPQRSUVWXYZ"]
LABELS = ("--labels", "negative,positive")


def call_in(message):
    (call,) = message["tool_calls"]
    return call["function"]["name"], json.loads(call["function"]["arguments"])


class Labeller:
    def test_a_label_comes_without_reasoning(self, user):
        (message,) = user.requests({}, flags=LABELS)
        assert message == {"role": "assistant", "content": "positive"}

    @pytest.mark.parametrize(
        ("labels", "share"),
        [
            (MANY[:2], 0.3 / (0.3 + 0.1)),
            (MANY, 0.3 / (0.3 + 0.1 + 25 * 0.004)),
            (["\u0416", "\u0402", "\u0462"], 0.03 / (0.03 + 0.01) * 0.6 / (0.6 + 0.2)),
        ],
        ids=["two", "many", "two tokens a letter"],
    )
    def test_a_confidence_is_true_or_on_ollama_empty(self, user, labels, share):
        (row,) = user.rows(["Hi"], "--labels", ",".join(labels))
        assert row["label"] == labels[0]
        if row["confidence"] or user.engine != "ollama":
            assert float(row["confidence"]) == pytest.approx(share, abs=0.01)


class EveryModel(Labeller):
    @pytest.mark.parametrize("name", USUAL | AWKWARD)
    def test_a_batch_holds_the_reply_to_a_schema(self, user, name):
        schema = (USUAL | AWKWARD)[name]
        (message,) = user.requests({}, flags=("--schema", json.dumps(schema), "--max-tokens", 200))
        jsonschema.validate(json.loads(message["content"]), schema)


class Reasoner(EveryModel):
    def test_a_label_follows_reasoning_that_is_asked_for(self, user):
        (message,) = user.requests({}, flags=(*LABELS, "--thinking", "on"))
        assert message["content"] == "positive"
        assert message["reasoning_content"].strip() == THOUGHT

    def test_a_budget_ends_the_reasoning_or_is_refused(self, user):
        flags = (*LABELS, "--reasoning-budget", 2)
        if user.engine == "ollama":
            assert "would ignore --reasoning-budget" in user.requests({}, flags=flags, code=2)
            return
        (message,) = user.requests({}, flags=flags)
        assert message["content"] == "positive"
        assert message["reasoning_content"].strip() in ("Well", "Well now", "Well now let")


class Caller:
    def test_a_required_or_named_tool_is_called_or_the_batch_is_refused(self, user):
        forced = (
            {"tools": [CLOCK], "tool_choice": "required"},
            {"tools": [STRICT_CLOCK], "tool_choice": "required"},
            {"tools": [WEATHER, CLOCK], "tool_choice": THE_CLOCK},
        )
        if user.engine == "ollama":
            assert "would ignore the field tool_choice" in user.requests(*forced, code=2)
            with pytest.raises(openai.BadRequestError, match="would ignore"):
                user.chat(**forced[0])
            return
        flags = ("--max-tokens", 200)
        if user.engine == "llama.cpp":  # its grammar would let the script call without end
            flags += ("--extra-body", '{"parallel_tool_calls": false}')
        for message in user.requests(*forced, flags=flags):
            assert call_in(message) == ("clock", {"zone": "UTC"})


class Qwen3(Reasoner, Caller):
    @staticmethod
    def model(parts):
        return scripted(parts, "qwen3-8b", "qwen3")

    def test_it_calls_a_tool_after_reasoning_or_without(self, user):
        for thinking, thought in (("on", THOUGHT), ("off", "")):
            (message,) = user.requests({"tools": [WEATHER]}, flags=("--thinking", thinking))
            assert call_in(message) == ("weather", {"city": "Paris"})
            assert message.get("reasoning_content", "").strip() == thought


@on("llama.cpp", "ollama")
class TestQwen3(Qwen3):
    pass


@on("prebuilt")
class TestLlamaCppWithoutOurChanges(Labeller):
    model = staticmethod(TestQwen3.model)

    @pytest.fixture
    def user(self, user, served, monkeypatch):
        """No proxy stands before it, as with --local."""
        user.url = f"http://127.0.0.1:{served.port}/v1"
        monkeypatch.setenv("OPENAI_API_KEY", served.engine_key)
        return user

    def test_a_confidence_after_reasoning_is_true(self, user):
        (row,) = user.rows(["Hi"], "--labels", ",".join(MANY), "--thinking", "on")
        assert float(row["confidence"]) == pytest.approx(0.3 / (0.4 + 25 * 0.004), abs=0.01)


@on("vllm")
class TestQwen3AndOwnClientsOfVllm(Qwen3):
    def test_its_metrics_show_the_watchdog_when_it_works(self, user, served):
        def activity():
            with probe.call(f"{served.proxy.plain_url}/metrics", KEY, None, 60) as reply:
                return probe.activity(reply.read().decode())

        _, before = activity()
        with user.chat(stream=True, max_tokens=900, extra_body={"ignore_eos": True}):
            until(lambda: activity()[0])
        until(lambda: not activity()[0])
        assert activity()[1] != before

    @pytest.mark.parametrize("schema", AWKWARD.values(), ids=AWKWARD)
    def test_a_schema_that_one_grammar_engine_lacks_goes_to_another(self, user, schema):
        shaped = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        reply = user.chat(response_format=shaped)
        jsonschema.validate(json.loads(reply.choices[0].message.content), schema)

    def test_a_named_tool_is_called(self, user):
        reply = user.chat(tools=[WEATHER, STRICT_CLOCK], tool_choice=THE_CLOCK)
        assert call_in(reply.choices[0].message.model_dump()) == ("clock", {"zone": "UTC"})


@on("llama.cpp", "vllm", "ollama")
class TestR1(Reasoner, BehindTheProxy):
    @staticmethod
    def model(parts):
        return scripted(parts, "r1-distill-8b", "r1")

    def test_reasoning_stays_out_of_the_answer(self, user):
        (message,) = user.requests({})
        assert message["content"].strip() == "positive"
        assert message["reasoning_content"].strip() == THOUGHT
        (row,) = user.rows(["Hi"], "--max-tokens", 3, code=3)
        assert row["error"].startswith("cut_short: reasoning used up the reply")


@on("llama.cpp", "vllm")
class TestAnAdapter:
    @staticmethod
    def model(parts):
        return scripted(parts, "example/r1", "r1", adapter=parts.scripted / "adapter")

    def test_the_models_name_means_the_model_with_its_adapter(self, user):
        (row,) = user.rows(["Hi"])
        assert row["answer"] == "negative"


@on("llama.cpp", "vllm")
class TestGptOss(EveryModel, Caller):
    @staticmethod
    def model(parts):
        as_gpt_oss = ("--hf-overrides", '{"model_type":"gpt_oss"}')
        return scripted(parts, "gpt-oss-20b", "gpt-oss", vllm_arguments=as_gpt_oss)

    def test_channels_stay_out_of_the_answer(self, user):
        (row,) = user.rows(["Hi"])
        assert row["answer"] == "positive"

    def test_a_budget_ends_the_reasoning(self, user):
        """The bias makes it reason without end. llama.cpp would let it begin again at once."""
        endless = {"logit_bias": {ANALYSIS: 20}} if user.engine == "vllm" else {}
        (message,) = user.requests(endless, flags=(*LABELS, "--reasoning-budget", 4))
        assert message["content"] == "positive"
        assert bool(message.get("reasoning_content")) == bool(endless)
