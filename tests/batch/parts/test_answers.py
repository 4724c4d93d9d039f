"""--chunk with a prompt, against the exact stand-in."""

import json
import random
import re
from pathlib import Path

import pytest

from infer_cli import Session
from infer_cli.batch.parts.combine import COMBINE, SETTLE
from infer_cli.batch.parts.inventions import BLANK_PART
from tests.rig.reader import count, paragraphs

AUTO = ("--chunk", "auto", "--json")
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def schema(**fields):
    return json.dumps({"type": "object", "properties": fields, "required": list(fields)})


def document(planted, seed=0, length=200):
    """About eight windows, with sentences planted by their paragraph's number."""
    found = paragraphs(random.Random(seed), length)
    for at, words in planted.items():
        found[at] += f" {words}"
    return "\n\n".join(found)


def test_facts_are_found_at_the_start_the_middle_and_the_end(batch, reader):
    text = "<buyer>=Ana; " + document({130: "<price>=7;", -1: "<town>=Oslo;"}, length=260)
    assert count(text) > 10 * reader.window
    batch.write(text, "<buyer>=Bo; <price>=1; <town>=Rome;")
    wanted = schema(buyer=TEXT, price=INTEGER, place=json.loads(schema(town=TEXT)))
    done = batch.run("--schema", wanted, "--flatten", *AUTO).json
    header, long, short = batch.rows()
    assert header == ["text", "buyer", "price", "place.town", "parts", "error"]
    assert (long[:4], short[1:]) == ([text, "Ana", "7", "Oslo"], ["Bo", "1", "Rome", "1", ""])
    assert int(long[4]) + 1 == done["parts"] == done["requests"] == len(reader.texts) > 10
    assert (done["rows"], done["sent"], done["reused"]) == (2, 2, 0)


def test_a_fact_across_every_border_is_found_once(batch):
    """Each fact spans a paragraph break, and those are where the cuts are."""
    found = paragraphs(random.Random(1), 200)
    batch.write("".join(f"{words} <item>\n\n=n{n}; " for n, words in enumerate(found)))
    batch.run("--schema", schema(item={"type": "array", "items": TEXT}), *AUTO)
    assert json.loads(batch.column("item")[0]) == [f"n{n}" for n in range(200)]


@pytest.mark.parametrize("names", [["bolt"], ["bolt", "nut"], ["BOLT!", "bolt!", "Nut", "Pin"]])
def test_items_that_the_document_repeats_are_kept_and_the_overlaps_are_not(batch, names):
    chance = random.Random(2)
    items = chance.choices(names, k=150)
    batch.write(
        " ".join(
            f"{words} <item>={item};"
            for words, item in zip(paragraphs(chance, 150), items, strict=True)
        )
    )
    batch.run("--schema", schema(item={"type": "array", "items": TEXT}), "--chunk", "300")
    assert json.loads(batch.column("item")[0]) == [item.lower() for item in items]


def test_a_set_has_each_item_once_and_the_model_shortens_a_list(batch, reader):
    planted = {n: f"<tag>=t{n % 3}; <top>=k{n};" for n in range(0, 60, 10)}
    batch.write(document(planted, length=60))
    tags, top = (
        {"type": "array", "items": TEXT, **x}
        for x in ({"uniqueItems": True, "minItems": 3}, {"maxItems": 2})
    )
    batch.run("--schema", schema(tag=tags, top=top), "--chunk", "200")
    assert json.loads(batch.column("tag")[0]) == ["t0", "t1", "t2"]
    assert len(json.loads(batch.column("top")[0])) == 2


@pytest.mark.parametrize("values", [2, 40])
def test_the_model_settles_a_disagreement_with_the_passages(batch, reader, values):
    planted = {n * 190 // values: f"Amended: <price>={1000 + n};" for n in range(values)}
    batch.write(document(planted | {199: "<buyer>=Ana;"}))
    batch.run("--schema", schema(price=INTEGER, buyer=TEXT), *AUTO)
    assert batch.rows()[1][1:3] == [str(999 + values), "Ana"]
    settling = [b for b in reader.bodies if SETTLE in b["messages"][0]["content"]]
    assert (len(settling) == 1) == (values == 2)
    assert settling[-1]["messages"][-1]["content"].count("Amended: <price>=") >= 2
    assert all("buyer" not in json.dumps(body["response_format"]) for body in settling)


def test_a_required_field_that_no_part_has_is_never_made_up(batch):
    batch.write(document({}, length=40))
    empty = {
        "note": {"type": ["string", "null"]},
        "item": {"type": "array"},
        "signed": {"type": "boolean"},
    }
    batch.run("--schema", schema(**empty), *AUTO)
    assert batch.rows()[1][1:4] == ["", "[]", "false"]
    batch.run("--schema", schema(buyer=TEXT), *AUTO, code=3, output="other.csv")
    assert "no part of the document has buyer" in Path("other.csv").read_text()


def test_what_a_model_makes_up_for_the_other_parts_does_not_win(batch, reader):
    def fills_every_field(answer, text):
        made_up = {"buyer": f"John Doe{len(text) % 3}", "price": 12345, "item": ["widget"]}
        return {name: value or made_up[name] for name, value in answer.items()}

    reader.rewrites = fills_every_field
    batch.write(document({20: "<buyer>=Ana;", 50: "<price>=7; <item>=bolt;"}, length=90))
    wanted = schema(buyer=TEXT, price=INTEGER, item={"type": "array", "items": TEXT})
    batch.run("--schema", wanted, *AUTO)
    assert batch.rows()[1][1:4] == ["Ana", "7", '["bolt"]']
    assert not any(SETTLE in body["messages"][0]["content"] for body in reader.bodies)


@pytest.mark.parametrize("for_a_blank", ["John Doe", "Jane Roe"])
def test_a_made_up_value_with_no_rival_in_the_text_fails_the_row(batch, reader, for_a_blank):
    reader.rewrites = lambda _, text: {"buyer": for_a_blank if text == BLANK_PART else "John Doe"}
    batch.write(document({}, length=40))
    batch.run("--schema", schema(buyer=TEXT), *AUTO, code=3)
    assert batch.column("buyer") == [""]
    assert "the model may have made up buyer" in batch.column("error")[0]


@pytest.mark.parametrize("kind", [TEXT, {"type": "array", "items": TEXT}])
def test_a_value_in_other_words_never_loses_in_silence(batch, reader, kind):
    def rewords_and_makes_up(answer, text):
        made_up = "England" if kind == TEXT else ["England"]
        return {"law": json.loads(json.dumps(answer["law"] or made_up).replace("bonn", "Germany"))}

    reader.rewrites = rewords_and_makes_up
    batch.write(document({5: "<law>=france;", 80: "<law>=bonn;"}, length=90))
    batch.run("--schema", schema(law=kind), *AUTO, code=3)
    assert batch.column("law") == [""]
    assert "the model may have made up law" in batch.column("error")[0]


@pytest.mark.parametrize("written", ["1,250,000", "1.250.000", "1 250 000", "1'250'000"])
def test_a_number_is_in_the_text_whatever_separates_its_thousands(batch, reader, written):
    reader.rewrites = lambda _, text: {"price": 1250000 if written in text else 12345}
    batch.write(document({20: f"It costs {written}."}, length=90))
    batch.run("--schema", schema(price=INTEGER), *AUTO)
    assert batch.column("price") == ["1250000"]


@pytest.mark.parametrize(
    "blank",
    [
        {"law": None, "currency": None},
        {"law": "N/A", "currency": "Not stated"},
        {"law": "England", "currency": None},
    ],
)
def test_a_value_in_other_words_counts_if_the_model_can_say_null(batch, reader, blank):
    def names_the_country(answer, text):
        if text == BLANK_PART:
            return blank
        return answer | ({"law": "Germany"} if answer["law"] == "Berlin" else {})

    reader.rewrites = names_the_country
    batch.write(document({5: "<law>=France; <currency>=EUR;", 80: "<law>=Berlin;"}, length=90))
    batch.run("--schema", schema(law=TEXT, currency=TEXT), *AUTO)
    assert batch.rows()[1][1:3] == ["Germany", "EUR"]
    assert reader.texts.count(BLANK_PART) == 1


def test_the_joined_answer_is_checked_against_the_whole_schema(batch):
    batch.write(document({1: "<item>=a;", 30: "<item>=b;"}, length=40))
    batch.run("--schema", schema(item={"type": "array", "minItems": 3}), *AUTO, code=3)
    assert re.match(r"schema: at \$.item, \['a', 'b'\] is too short", batch.column("error")[0])


def test_free_text_is_combined_in_as_many_rounds_as_it_needs(batch, reader):
    planted = {n: f"<f>={n};" for n in range(0, 400, 8)}
    batch.write(document(planted, length=400))
    batch.run("--chunk", "200", output="out.jsonl")
    line = json.loads(Path("out.jsonl").read_text())
    answer = line["response"]["body"]["choices"][0]["message"]["content"]
    assert list(dict.fromkeys(answer.split()[1:])) == list(planted.values())
    combining = [b for b in reader.bodies if COMBINE in b["messages"][0]["content"]]
    assert len(combining) == len(reader.bodies) - line["parts"] > 2
    assert line["response"]["body"]["usage"]["completion_tokens"] == 2 * len(reader.bodies)


def test_a_label_is_not_a_vote(batch):
    batch.write(document({150: "It is urgent: <fire>."}), document({}, 1))
    batch.run("--labels", "calm,urgent", *AUTO)
    assert batch.column("label") == ["urgent", "calm"]


def test_a_retry_sends_only_the_failed_part(batch, reader):
    batch.write(document({5: "<a>=1;", 90: "Poison <b>=2; " + "So. " * 60}))
    words = ("--schema", schema(a=INTEGER, b=INTEGER), *AUTO)
    reader.refuses = lambda text: "Poison" in text
    assert batch.run(*words, code=3).json["failures"] == {"http_400": 1}
    assert re.match(r"http_400: in part \d+ of \d+", batch.column("error")[0])
    assert (batch.column("a"), len(reader.texts) > 10) == ([""], True)
    reader.refuses = lambda text: False
    batch.run(*words, code=3)
    assert batch.run(*words, "--retry-failed").json["requests"] == 1
    assert ["Poison" in text for text in reader.texts] == [True]
    assert batch.rows()[1][1:3] == ["1", "2"]


def test_an_edit_sends_only_the_parts_near_it(batch, reader):
    words = ("--schema", schema(a=INTEGER), "--chunk", "200", "--json")
    batch.write(document({5: "<a>=1;"}))
    parts = batch.run(*words).json["parts"]
    batch.write(document({5: "A longer sentence now says that <a>=2;"}))
    reader.bodies.clear()
    quoted = batch.run(*words, "--dry-run").json["requests"]
    assert batch.run(*words).json["requests"] == len(reader.texts) <= 4
    assert (batch.column("a"), parts > 50, quoted < 15) == (["2"], True, True)
    assert batch.run(*words).json["reused"] == 1
    assert reader.texts == []


def test_a_row_that_fits_is_sent_as_without_the_flag(batch, reader):
    batch.write(document({}, length=5), document({}, 1, 30))
    done = batch.run("--system", "Be brief.", "--json", code=3)
    assert "--chunk" in batch.column("error")[1]
    assert done.json["failed"] == 1
    assert batch.run("--system", "Be brief.", *AUTO).json["reused"] == 1
    assert batch.column("error") == ["", ""]


@pytest.mark.parametrize(
    "prompt",
    ["Q: {{ question }}\n{{ text }}\nEnd", "{{ row }}", "{{ text | upper }} {{ question }}"],
)
def test_the_other_fields_go_with_each_part(reader, prompt):
    rows = [{"question": "Who pays?", "text": document({}, length=60)}]
    done = Session().batch(rows, prompt=prompt, chunk=300, endpoint=reader.url, model="m")
    texts = reader.texts
    assert done.records[0]["parts"] > 5
    assert all("Who pays?" in text and count(text) < 330 for text in texts[: done.parts])


def test_two_long_fields_fail_the_row_with_a_cure_that_works(reader):
    rows = [{"a": document({}, 1, 30), "b": document({}, 2, 25)}]
    where = {"chunk": "auto", "endpoint": reader.url, "model": "m"}
    assert (
        "{{ a ~ b }}"
        in Session().batch(rows, prompt="{{ a }} {{ b }}", **where).records[0]["error"]
    )
    assert Session().batch(rows, prompt="{{ a ~ b }}", **where).succeeded == 1


def test_a_server_that_tells_nothing_needs_a_number(batch, reader):
    reader.tells = False
    batch.write(document({3: "<a>=1;"}, length=40) + "合同" * 500 + "12345" * 200)
    assert "--chunk 2000" in batch.run(*AUTO, code=2).err
    assert "sized with caution" in batch.run("--chunk", "300").err
    assert max(map(count, reader.texts)) <= 300
    assert "<a>=1;" in batch.column("answer")[0]


@pytest.mark.parametrize(
    ("words", "prompt", "said"),
    [
        (["--chunk", "big"], "{{ text }}", "Give auto, or a number"),
        (["--chunk", "0"], "{{ text }}", "Give auto, or a number"),
        (["--chunk", "5000"], "{{ text }}", "window of 1,024"),
        (["--chunk", "auto"], None, "goes with --prompt or --embed"),
        (["--chunk", "auto", "--image", "text"], "{{ text }}", "not both"),
    ],
)
def test_refusals(batch, words, prompt, said):
    batch.write("Hello")
    assert said in batch.run(*words, prompt=prompt, code=2).err


def test_a_tunnels_new_port_is_checked_with_a_part(batch, cli):
    from tests.rig.batches import Bench
    from tests.rig.reader import Reader

    batch.write(document({3: "<a>=1;"}, length=40))
    batch.run("--schema", schema(a=INTEGER), *AUTO)
    with Reader() as moved:
        assert Bench(cli, moved).run("--schema", schema(a=INTEGER), *AUTO).json["reused"] == 1
        assert len(moved.texts) == 1


def test_bedrock_quotes_and_bills_the_parts(cli, bedrock, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    Path("in.jsonl").write_text(json.dumps({"text": document({}, length=40)}))
    words = ("batch", "in.jsonl", "-o", "out.csv", "--prompt", "{{ text }}", "--chunk", "500")
    words += ("--endpoint", "bedrock", "--model", "gpt-oss-20b", "--json", "--yes")
    quoted, done = cli(*words, "--dry-run").json, cli(*words).json
    assert quoted["requests"] >= done["requests"] > done["parts"] > 5
    assert 0 < done["usd"] <= quoted["budget_usd"]
    assert cli(*words).json["usd_total"] == pytest.approx(done["usd"])
