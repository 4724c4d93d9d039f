"""Schemas of other shapes, with the parts' replies given by hand."""

import json
from decimal import Decimal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from infer_cli.batch.parts import combine
from infer_cli.batch.parts.document import Document, marked
from infer_cli.batch.protocol.request import Request, schema_of
from infer_cli.http.replies import CHAT
from tests.rig.batches import reply


def joined(schema, *rounds, text="One. Two. Three.", spans=((0, 10), (5, 16))):
    """Each reply must suit the schema of its request, and there must be no other round."""
    asked = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    body = {"messages": [{"role": "user", "content": text}], "response_format": asked}
    asking = combine.answer(Document(marked(Request(None, CHAT, body), ["", ""], spans, 500)))
    requests = next(asking)
    with pytest.raises(StopIteration) as ended:
        for answers in rounds:
            texts = [one if isinstance(one, str) else json.dumps(one) for one in answers]
            for request, one in zip(requests, texts, strict=True):
                jsonschema.validate(json.loads(one), schema_of(request.body))
            requests = asking.send(map(reply, texts))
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


def test_an_item_that_a_border_cut_short_gives_way_to_the_whole_one():
    cut, whole = {"name": "Two", "next": None}, {"name": "Two", "next": "Three"}
    assert joined({"type": "array"}, [[cut], [whole]]) == [whole]
