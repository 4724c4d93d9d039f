"""Small made-up files through real llama.cpp."""

import json
from pathlib import Path

import openpyxl
import pytest
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion

from tests.rig.command import infer
from tests.rig.samples.adapters import peft
from tests.rig.samples.inputs import BEDROCK, CASES, embedding, message, request
from tests.rig.samples.models import SMALL

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fast")]
# Several threads would spin against each other on a busy machine.
TARGET = (*SMALL, "--engine-arg=--threads", "--engine-arg=1")
# As R1's does, it opens the reasoning itself. The small model never closes it unaided.
THINKING = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}\
<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
<think>{% endif %}"""


def bodies(*lines, flags=(), code=0):
    Path("in.jsonl").write_text("\n".join(lines))
    infer("batch", "in.jsonl", "-o", "out.jsonl", *TARGET, *flags, code=code)
    records = map(json.loads, Path("out.jsonl").read_text().splitlines())
    return [record["response"]["body"] for record in records]


def test_mail_to_a_workbook_with_a_schema():
    Path("mail").mkdir()
    Path("mail/a.eml").write_bytes(bytes(message("<p>I love it!</p>", subtype="html")))
    Path("mail/b.eml").write_bytes(bytes(message("No. " * 2000)))
    schema = {"properties": {"mood": {"enum": ["glad", "cross"]}}, "required": ["mood"]}
    schema |= {"type": "object", "additionalProperties": False}
    flags = ("--prompt", "Mood of: {{ text }}", "--schema", json.dumps(schema), "--context", "512")
    run = infer("batch", "mail", "-o", "out.xlsx", *flags, *TARGET, "--json", code=3)
    assert (run.json["too_long"], run.json["failures"]) == (1, {"http_400": 1})
    header, first, _ = openpyxl.load_workbook("out.xlsx").active.values
    row = dict(zip(header, first, strict=True))
    assert (row["file"], row["text"], row["error"]) == ("a.eml", "I love it!", None)
    assert row["mood"] in ("glad", "cross")


def test_the_openai_package_parses_chat_and_completions():
    chat, plain = bodies(
        json.dumps({"recordId": "a", "modelInput": BEDROCK["converse"]}),
        request("b", url="/v1/completions", body={"prompt": "1, 2, 3,"}),
        flags=("--max-tokens", "2", "--temperature", "0"),
        code=3,
    )
    assert ChatCompletion.model_validate(chat).usage.completion_tokens == 2
    assert "4" in Completion.model_validate(plain).choices[0].text


def test_embeddings_put_like_with_like():
    texts = ["My card has not arrived.", "My card has not come yet.", "def f(x): return x"]
    several, long = bodies(embedding("a", texts), embedding("b", "word " * 700))
    first, *others = (
        item.embedding for item in CreateEmbeddingResponse.model_validate(several).data
    )
    like, unlike = (sum(map(float.__mul__, first, other)) for other in others)
    assert like > unlike
    assert CreateEmbeddingResponse.model_validate(long).usage.prompt_tokens > 700


@pytest.mark.parametrize("build", ["native", "prebuilt"])
def test_the_reasoning_budget_ends_the_reasoning(build):
    template = Path("thinking.jinja").absolute()
    template.write_text(THINKING)
    body = {"messages": [{"role": "user", "content": "Tell a story."}], "ignore_eos": True}
    flags = ("--engine-arg=--chat-template-file", f"--engine-arg={template}", "--build", build)
    limits = ("--reasoning-budget", "5", "--max-tokens", "30", "--temperature", "0")
    (reply,) = bodies(request(body=body), flags=(*flags, *limits), code=3)
    said = reply["choices"][0]["message"]
    assert 0 < len(said["reasoning_content"].split()) <= 5
    assert len(said["content"].split()) > 5


def chat(custom_id, text):
    return request(
        custom_id, body={"messages": [{"role": "user", "content": text}], "ignore_eos": True}
    )


def test_each_document_is_read_once_and_every_row_is_answered_from_its_own():
    cities = ("Paris", "Tokyo", "Cairo")
    filler = "The weather was mild, and the trains ran on time. " * 14
    questions = [f"{n}. In which city does Anna live?" for n in range(6)]
    rows = [
        (city, f"Anna lives in {city}. {filler}{asked}") for asked in questions for city in cities
    ]
    lines = [chat(str(number), text) for number, (_, text) in enumerate(rows)]
    replies = bodies(*lines, flags=("--max-tokens", "9", "--temperature", "0"), code=3)
    for (city, _), reply in zip(rows, replies, strict=True):
        assert city in reply["choices"][0]["message"]["content"]
    cached = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies]
    assert sum(tokens < 150 for tokens in cached) == len(cities)


def test_an_adapter_changes_the_answer_and_an_empty_one_does_not():
    def answer(folder, size):
        flags = ("--max-tokens", "9", "--temperature", "0", "--lora", peft(Path(folder), size=size))
        (reply,) = bodies(chat("a", "What is the capital of France?"), flags=flags, code=3)
        return reply["choices"][0]["message"]["content"]

    assert "Paris" in answer("empty", 0)
    assert "Paris" not in answer("noise", 1)


def test_several_choices_and_probabilities_come_back():
    lines = (CASES / "n-and-logprobs.requests.jsonl").read_text().splitlines()
    flags = ("--parallel", 4, "--extra-body", '{"ignore_eos": true}')
    flags += ("--engine-arg=--chat-template", "--engine-arg=chatml")  # its own shows no tools
    several, with_tools = bodies(*lines, code=3, flags=flags)
    assert (len(several["choices"]), bool(with_tools["choices"][0]["logprobs"])) == (3, True)
