"""What a batch does with real small models, on every engine, behind the hosts' nginx."""

import functools
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.engines.schemas import USUAL
from tests.rig.engines import CONTEXT, Model
from tests.rig.parts import EMBEDDER, VISION, Parts
from tests.rig.samples.inputs import CASES, case
from tests.rig.served import on

pytestmark = pytest.mark.slow
makers_vectors = functools.cache(Parts.makers_vectors)
ANNA = "Anna is 30 and a new customer in Paris. Her order is 1234."


@on("llama.cpp", "vllm", "ollama")
class TestAChatModel:
    @staticmethod
    def model(parts):
        return Model("smollm2-135m", parts.safetensors, parts.model)

    def test_values_are_copied_as_they_are(self, user):
        """A repeat penalty would steer the model away from the digits that it has just read."""
        orders = ["51770", "60342", "39904"]
        schema = {"type": "object", "required": ["order"], "additionalProperties": False}
        schema["properties"] = {"order": {"type": "string", "pattern": "^[0-9]{1,8}$"}}
        texts = [f"My order number is {n}. Give my order number as JSON." for n in orders]
        rows = user.rows(texts, "--schema", json.dumps(schema))
        assert [row["order"] for row in rows] == orders

    def test_schemas_hold(self, user):
        names = ("digit-class", "unanchored", "long-string", "wrapped")
        for schema in (*(case(f"{n}.schema.json") for n in names), json.dumps(USUAL["pydantic"])):
            (row,) = user.rows([ANNA], "--schema", schema, "--max-tokens", 150)
            assert row["error"] == ""

    def test_labels_are_right_and_may_hold_any_character(self, user):
        questions = [f"What is the capital of {land}?" for land in ("France", "Italy")]
        rows = user.rows(questions, "--labels", "Paris,Rome")
        assert [row["label"] for row in rows] == ["Paris", "Rome"]
        if user.engine != "ollama":
            assert all(0.3 < float(row["confidence"]) <= 1 for row in rows)
        (row,) = user.rows([ANNA], "--labels", 'Anna "the customer",réclamation')
        assert row["label"] in ('Anna "the customer"', "réclamation")

    def test_a_prompt_that_is_too_long_and_a_reply_that_is_cut_short_fail_their_rows(self, user):
        texts = ["word " * CONTEXT, "Tell a long story."]
        long, cut = user.rows(texts, "--max-tokens", 3, code=3)
        assert (long["error"][:9], long["answer"]) == ("http_400:", "")
        assert cut["error"].startswith("cut_short:")

    def test_an_image_is_never_passed_over(self, user):
        Image.new("RGB", (64, 64), "red").save("red.png")
        flags = ("--prompt", "What is this?", "--image", "photo", "--max-tokens", 40)
        user.batch([{"photo": "red.png"}], *flags, code=3, output="out.csv")
        assert "http_" in Path("out.csv").read_text()


@on("llama.cpp", "prebuilt", "vllm")
class TestAnEmbeddingModel:
    @staticmethod
    def model(parts):
        return Model(EMBEDDER, parts.embedder, None, context=256)

    def test_it_gives_its_makers_vectors_and_cuts_no_text(self, user, parts):
        lines = (CASES / "scripts-to-embed.jsonl").read_text("utf-8").split("\n")
        every = (json.loads(line)["text"] for line in lines if line)
        texts = tuple(text for text in every if text.strip() and len(text) < 400)
        records = [{"text": text} for text in (*texts, "word " * 300)]
        user.batch(records, "--embed", "{{ text }}", code=3, output="out.parquet")
        *good, long = pq.read_table("out.parquet").to_pylist()
        pairs = zip(good, makers_vectors(parts, texts), strict=True)
        assert [r["text"] for r, vector in pairs if np.dot(r["embedding"], vector) < 0.999] == []
        assert (long["embedding"], long["error"][:9]) == (None, "too_long:")
        if user.engine != "prebuilt":  # only a batch can make up for that one's tokenizer
            hindi = next(row for row in good if row["text"].startswith("\u092a"))
            (item,) = user.client.embeddings.create(model=user.model, input=hindi["text"]).data
            assert np.dot(item.embedding, hindi["embedding"]) > 0.999


@on("llama.cpp", "vllm")
class TestAVisionModel:
    @staticmethod
    def model(parts):
        folder = parts.vision
        return Model(VISION, folder / "safetensors", folder / "gguf", local_flags=("--vision",))

    def test_each_row_is_answered_from_its_own_image(self, user):
        words = ["HELLO", "PARIS"]
        for word in words:
            picture = Image.new("RGB", (512, 512), "white")
            ImageDraw.Draw(picture).text((60, 190), word, "black", ImageFont.load_default(120))
            picture.save(f"{word}.png")
        flags = ("--prompt", "Which word is written here?", "--image", "photo")
        flags += ("--temperature", 0, "--max-tokens", 30)
        user.batch([{"photo": f"{word}.png"} for word in words], *flags, output="out.parquet")
        for word, row in zip(words, pq.read_table("out.parquet").to_pylist(), strict=True):
            assert word in row["answer"].upper()
