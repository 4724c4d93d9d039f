"""Schemas as users' libraries write them, and shapes that some grammar engine lacks."""

import datetime
from typing import Annotated, Literal

import pydantic


class Address(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    since: datetime.date | None
    code: Annotated[str, pydantic.Field(pattern=r"^\w\d{2}$")]


class Customer(pydantic.BaseModel):
    address: Address
    tags: Annotated[set[Literal["new", "old"]], pydantic.Field(max_length=1)]
    age: Annotated[int, pydantic.Field(ge=18, le=99)]


def holding(**fields):
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


_SAFE_INTEGER = 2**53 - 1
_COLOUR = {"type": "string", "enum": ["red", "blue"]}
_DIGIT = {"type": "integer", "minimum": 1, "maximum": 9}
USUAL = {
    "pydantic": Customer.model_json_schema(),
    "zod 4": {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    | holding(
        count={"type": "integer", "minimum": -_SAFE_INTEGER, "maximum": _SAFE_INTEGER},
        kind={"type": "string", "const": "order"},
        colour={"anyOf": [_COLOUR, {"type": "null"}]},
        pair={"type": "array", "prefixItems": [_COLOUR, _DIGIT]},
        code={"type": "string", "pattern": "^[A-Z]{2}-\\d{2}$"},
    ),
    "zod 3": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$ref": "#/definitions/Order",
        "definitions": {
            "Order": holding(
                colour=_COLOUR,
                other={"$ref": "#/definitions/Order/properties/colour"},
                paid={"type": ["boolean", "null"]},
            )
        },
    },
}
AWKWARD = {
    "pattern and length": holding(a={"type": "string", "pattern": "^[a-c]{2}$", "maxLength": 5}),
    "format and length": holding(a={"type": "string", "format": "date", "maxLength": 10}),
    "allOf": {"allOf": [{"type": "object", "properties": {"a": _COLOUR}}, {"required": ["a"]}]},
    "patternProperties": holding(a=_COLOUR) | {"patternProperties": {"^x": _DIGIT}},
    "items as a list": {"$schema": "http://json-schema.org/draft-07/schema#"}
    | holding(a={"type": "array", "items": [_COLOUR, _DIGIT], "minItems": 2, "maxItems": 2}),
    "draft 4": {"$schema": "http://json-schema.org/draft-04/schema#"}
    | holding(a={"type": "integer", "minimum": 1, "exclusiveMinimum": True, "maximum": 3}),
}
