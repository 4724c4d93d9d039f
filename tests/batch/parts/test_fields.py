"""Schemas of other shapes, with the parts' replies given by hand."""

import json
import random
import re
from decimal import Decimal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from infer_cli.batch.parts import combine
from infer_cli.batch.parts.document import Document, Unanswered, cautious_count, marked, prompt_of
from infer_cli.batch.parts.inventions import BLANK_PART
from infer_cli.batch.parts.split import split
from infer_cli.batch.protocol.request import Request, schema_of
from infer_cli.http.replies import CHAT
from tests.rig.batches import reply
from tests.rig.reader import paragraphs


def joined(schema, *rounds, text="One. Two. Three.", spans=((0, 10), (5, 16))):
    """Each reply must suit the schema of its request, and there must be no other round.

    A blank part is the exception: this model makes nothing up for it.
    """
    asked = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    body = {"messages": [{"role": "user", "content": text}], "response_format": asked}
    asking = combine.answer(Document(marked(Request(None, CHAT, body), ["", ""], spans, 500, 500)))
    requests = next(asking)
    with pytest.raises(StopIteration) as ended:
        for answers in rounds:
            texts = [one if isinstance(one, str) else json.dumps(one) for one in answers]
            for request, one in zip(requests, texts, strict=True):
                jsonschema.validate(json.loads(one), schema_of(request.body))
            requests = asking.send(map(reply, texts))
            if list(map(prompt_of, requests)) == [BLANK_PART]:
                requests = asking.send([reply("null")])
    content = ended.value.value["choices"][0]["message"]["content"]
    jsonschema.validate(json.loads(content), schema)
    return json.loads(content, parse_float=Decimal)


class Party(BaseModel):
    name: str
    town: str | None
    parent: "Party | None" = None


class Contract(BaseModel):
    buyer: Party
    seller: Party | None
    terms: list[str] = Field(min_length=2)
    fees: dict[str, int]


def test_a_pydantic_class_with_references_a_map_and_recursion():
    one = {"buyer": {"name": "Ana", "town": None}, "seller": None, "terms": ["x"], "fees": {"a": 1}}
    two = {
        "buyer": {"name": None, "town": "Oslo"},
        "seller": None,
        "terms": ["y"],
        "fees": {"b": 2},
    }
    assert joined(Contract.model_json_schema(), [one, two]) == {
        "buyer": {"name": "Ana", "town": "Oslo"},
        "seller": None,
        "terms": ["x", "y"],
        "fees": {"a": 1, "b": 2},
    }


def test_a_reference_to_another_field_and_all_of():
    first = {"properties": {"a": {"type": "string"}}, "required": ["a"]}
    second = {"properties": {"b": {"items": {"$ref": "#/allOf/0/properties/a"}, "type": "array"}}}
    parts = [{"a": None, "b": ["x"]}, {"a": "y", "b": None}]
    assert joined({"allOf": [first, second]}, parts) == {"a": "y", "b": ["x"]}


def test_a_list_or_a_single_value_as_the_whole_answer():
    assert joined({"type": "array", "minItems": 3}, [["One", "Two"], ["Two", "Three"]]) == [
        "One",
        "Two",
        "Three",
    ]
    assert joined({"enum": [1, 2]}, [None, 2]) == 2
    assert joined({"enum": [1, 2]}, [1, 2], [1]) == 1


def test_no_digit_is_lost_and_false_and_zero_are_answers():
    schema = {
        "properties": {"a": {"type": "number"}, "b": {"type": "boolean"}, "c": {"type": "number"}}
    }
    parts = ['{"a": 12345678901234567.89, "c": 0}', '{"b": false, "c": 0.0}']
    assert joined(schema, parts) == {"a": Decimal("12345678901234567.89"), "b": False, "c": 0}


@pytest.mark.parametrize(("in_overlap", "whole"), [([2], [2]), ([], [2, 2])])
def test_the_overlap_is_asked_about_an_item_that_the_model_reworded(in_overlap, whole):
    assert joined({"type": "array"}, [[2], [2]], [in_overlap]) == whole


def by_rule(schema, text, rule, size=300):
    """Answer each request with `rule`. Return the answer, and the text of the last request."""
    asked = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    body = {"messages": [{"role": "user", "content": text}], "response_format": asked}
    spans = split(text, size, cautious_count)
    asking = combine.answer(
        Document(marked(Request(None, CHAT, body), ["", ""], spans, size, size * 2))
    )
    requests = next(asking)
    while True:
        texts = [prompt_of(request) for request in requests]
        assert max(map(cautious_count, texts)) <= (size * 2 if "Passage" in texts[0] else size)
        try:
            requests = asking.send([reply(json.dumps(rule(one))) for one in texts])
        except StopIteration as ended:
            return json.loads(ended.value["choices"][0]["message"]["content"]), texts[-1]


def orders_in(text):
    found = re.findall(r"Order (\w+):((?:\s+- item .*)*)", text)
    return [{"order": name, "items": re.findall(r"item (\w+)", rest)} for name, rest in found]


def orders(lines, gap="\n"):
    return gap.join(
        line
        for n, count in enumerate(lines)
        for line in (f"Order A{n}:", *(f"- item p{n}x{k}, a steel bracket" for k in range(count)))
    )


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
@pytest.mark.parametrize("seed", range(8))
def test_an_item_that_a_border_cuts_is_read_whole(gap, seed):
    text = orders(random.Random(seed).choices(range(1, 9), k=40), gap)
    assert by_rule({"type": "array"}, text, orders_in, 400)[0] == orders_in(text)


def test_an_item_that_is_longer_than_a_part_fails_its_row():
    with pytest.raises(Unanswered, match="too long for its parts"):
        by_rule({"type": "array"}, orders([2, 60, 2]), orders_in)


def with_facts(facts, seed=0):
    found = paragraphs(random.Random(seed), 60)
    return "\n\n".join(f"{words} {facts.get(n, '')}" for n, words in enumerate(found))


def last(pattern, text):
    return (re.findall(pattern, text) or [None])[-1]


def test_passages_are_shown_in_the_documents_order():
    text = with_facts({2: "Rent is 100.", 30: "Rent is 200.", 55: "Rent is 100."})
    assert by_rule({"type": "string"}, text, lambda one: last(r"Rent is (\d+)", one))[0] == "100"


@pytest.mark.parametrize("at", range(20, 30))
def test_the_passage_of_a_reworded_value_is_found(at):
    days = {"Christmas": "12-25", "Easter": "03-28", "Whitsun": "05-16"}
    text = with_facts(
        {n: f"It ends at {day}." for n, day in zip((2, at, at + 30), days, strict=True)}
    )
    found, shown = by_rule({"type": "string"}, text, lambda x: days.get(last("|".join(days), x)))
    assert (found, "Easter" in shown, "Whitsun" in shown) == ("05-16", True, True)


def test_a_record_is_not_made_of_two_others():
    def rule(text):
        name, phone = last(r"Contact: (\w+)(?:, phone (\d+))?", text) or ("", "")
        return {"contact": {"name": name or None, "phone": phone or None}}

    fields = {"name": {"type": "string"}, "phone": {"type": ["string", "null"]}}
    schema = {"properties": {"contact": {"properties": fields, "required": [*fields]}}}
    text = with_facts({2: "Contact: Ann, phone 111.", 50: "Ann has left. Contact: Bob."})
    assert by_rule(schema, text, rule)[0] == {"contact": {"name": "Bob", "phone": None}}


@pytest.mark.parametrize("seed", range(5))
def test_a_choice_is_not_counted_by_its_own_word(seed):
    """The filler often has the word "bridge"."""
    places = random.Random(seed).sample(range(60), 25)
    text = with_facts(dict.fromkeys(places, "The parcel is late."), seed)
    schema = {"type": "array", "items": {"enum": ["bridge", "other"]}}
    assert by_rule(schema, text, lambda x: ["bridge"] * x.count("parcel"))[0] == ["bridge"] * 25


@pytest.mark.parametrize(
    ("kind", "first", "filler"),
    [
        ({"type": "boolean"}, True, False),
        ({"type": "number"}, 500, 0),
        ({"enum": ["GBP", "USD"]}, "GBP", "USD"),
        ({"type": "string", "format": "date"}, "2022-06-01", "2023-01-01"),
    ],
)
@pytest.mark.parametrize("is_amended", [False, True])
def test_an_amendment_counts_though_other_parts_give_its_value(kind, first, filler, is_amended):
    def rule(text):
        return {"term": first if last("Agreed|Revoked", text) == "Agreed" else filler}

    text = with_facts({5: "Agreed, at 500.", **({30: "Revoked."} if is_amended else {})})
    found, _ = by_rule({"properties": {"term": kind}}, text, rule, 600)
    assert found == {"term": filler if is_amended else first}


def risks_in(text):
    return [{"Burglary": "theft", "Arson": "fire"}[w] for w in re.findall("Burglary|Arson", text)]


@pytest.mark.parametrize("facts", [{20: "Burglary."}, {20: "Burglary.", 40: "Arson."}])
def test_a_list_keeps_the_models_filler_only_where_the_text_has_it(facts):
    schema, text = {"type": "array", "items": {"enum": ["fire", "theft"]}}, with_facts(facts)
    assert by_rule(schema, text, lambda x: risks_in(x) or ["fire"], 600)[0] == risks_in(text)


@pytest.mark.parametrize(
    ("kind", "given", "habit", "wanted"),
    [
        ({"type": "boolean"}, True, False, False),
        ({"type": "array"}, ["Agreed"], ["Jo"], ["Agreed"]),
    ],
)
def test_a_habit_is_found_though_a_blank_part_gets_null(kind, given, habit, wanted):
    def rule(text):
        found = given if last("Agreed|Revoked", text) == "Agreed" else habit
        return {"term": None if text == BLANK_PART else found}

    text = with_facts({5: "Agreed.", **({} if wanted else {30: "Revoked."})})
    assert by_rule({"properties": {"term": kind}}, text, rule, 600)[0] == {"term": wanted}


def test_a_number_in_a_whole_list_is_one_item_however_it_is_written():
    assert joined({"type": "array", "uniqueItems": True}, ["[2]", "[2.0]"]) == [2]


def test_a_reworded_item_that_is_also_the_filler_is_not_dropped_in_silence():
    def rule(text):
        found = re.findall("France|USA", text)
        return [name.replace("USA", "United States") for name in found] or ["United States"]

    assert by_rule({"type": "array"}, with_facts({5: "France."}), rule, 600)[0] == ["France"]
    with pytest.raises(Unanswered, match="may have made up"):
        by_rule({"type": "array"}, with_facts({5: "France.", 40: "USA."}), rule, 600)


def test_a_list_of_fillers_alone_fails_its_row():
    schema = {"type": "array", "items": {"enum": ["fire", "theft"]}}
    with pytest.raises(Unanswered, match="may have made up the answer"):
        by_rule(schema, with_facts({}), lambda _: ["fire"], 600)


@pytest.mark.parametrize("filler", ["N/A", "", {"name": "", "signed": False}])
@pytest.mark.parametrize("facts", [{}, {20: "Anna."}])
def test_an_item_that_stands_for_none_is_not_listed(filler, facts):
    text = with_facts(facts)
    found, _ = by_rule({"type": "array"}, text, lambda x: re.findall("Anna", x) or [filler], 600)
    assert found == re.findall("Anna", text)


@pytest.mark.parametrize(
    ("items", "other", "filler"),
    [
        ({"enum": ["resolved", "unresolved"]}, "resolved", "unresolved"),
        ({"enum": ["mild", "none"]}, "mild", "none"),
        ({"type": "object"}, {"signed": True}, {"signed": False}),
    ],
)
def test_a_real_item_that_looks_like_none_is_kept(items, other, filler):
    def rule(text):
        return [{"Yes": other, "Nay": filler}[w] for w in re.findall("Yes|Nay", text)] or [filler]

    text = with_facts({5: "Yes.", 40: "Nay."})
    assert by_rule({"type": "array", "items": items}, text, rule, 600)[0] == [other, filler]
